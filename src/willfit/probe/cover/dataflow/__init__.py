"""Reads the source of the code that is followed, to learn what each value follows from."""
