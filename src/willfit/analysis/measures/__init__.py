"""The figures of one stage: what it allocated, and what it needs of a card."""
