"""Chooses the trials to make: which settings matter, and which values fit."""
