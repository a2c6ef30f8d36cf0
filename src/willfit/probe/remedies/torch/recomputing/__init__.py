"""Drops what a module saves for backward, and calls the module again."""
