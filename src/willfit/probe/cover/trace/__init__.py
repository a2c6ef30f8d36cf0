"""Follows the script line by line, and hands what it meets to the other parts."""
