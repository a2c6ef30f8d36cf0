"""How a job hands its compilers' work to the launcher, which keeps it for later checks.

The job only reads the kept folder. It offers each entry as a file in the run's directory.
"""

OFFERED = "offered"
# These are kept only if no file is left in UNPROVED, which a compiler has while it works.
OFFERED_GRAPHS = "offered-graphs"
UNPROVED = "unproved-graphs"
