"""Supplies the values that a script reads from the card. See docs/reference/values.md."""
