"""Checks the job with changed settings."""
