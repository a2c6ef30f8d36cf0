"""Lets remedies run on the virtual card, and catches what would go wrong on a real one."""
