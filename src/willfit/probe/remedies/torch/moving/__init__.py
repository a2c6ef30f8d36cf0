"""Keeps tensors on the host while the card does not need them."""
