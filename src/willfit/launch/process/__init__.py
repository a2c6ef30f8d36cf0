"""The job's processes: how they start, what they print and how they end."""
