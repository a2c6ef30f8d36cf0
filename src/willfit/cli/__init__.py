"""The command line: one small file a verb, over `willfit.api`.

Until `main` runs, only the standard library is imported: a broken install must not exit with 1.
"""

import gc
import sys

from willfit.cli.faults import exit_code_of


def main() -> None:
    gc.set_threshold(50_000)  # a capture is millions of objects, and none of them garbage
    sys.exit(exit_code_of(_run_verb))


def _run_verb() -> int:
    from willfit.cli.verbs import run_verb

    return run_verb()
