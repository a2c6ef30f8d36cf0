"""Adds to a stage what only the job's source files can tell, while they are still at hand."""
