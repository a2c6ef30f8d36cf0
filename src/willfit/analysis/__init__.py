"""Pure functions from a capture to a result."""

from willfit.analysis.verdict import analyse, analyse_need

__all__ = ["analyse", "analyse_need"]
