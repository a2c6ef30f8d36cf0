"""Reads what a process wrote while it ran. None of it is saved as it is."""
