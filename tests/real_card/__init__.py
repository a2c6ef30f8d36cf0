"""All the tests that need a card: `pytest tests/real_card`. See docs/reference/cards.md."""
