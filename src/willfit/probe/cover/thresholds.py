"""Limits that several parts must agree on."""

NOTABLY = 1.02  # times as much: less is the noise between iterations or batches
HARMFULLY = 1.01  # times the job's peak: a side trial that goes higher is reported
HOPELESS_BYTES = 1 << 40  # no card has as many, so it is no use to find out how many more
