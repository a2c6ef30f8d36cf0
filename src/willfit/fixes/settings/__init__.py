"""Finds a program's settings, and changes them in its command and files."""
