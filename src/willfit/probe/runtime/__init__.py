"""What every part of the probe needs of the interpreter, and its link to the run."""
