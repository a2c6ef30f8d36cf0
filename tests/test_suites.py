"""`.ci/run` and `.ci/rest` run every test between them."""

import subprocess
import sys

from conftest import ROOT
from suites import FIRST


def collected(*options):
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "--collect-only", "-q"]
    done = subprocess.run([*command, *options], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr
    return {line for line in done.stdout.splitlines() if "::" in line}


def test_each_test_is_in_one_suite():
    files = {str(path.relative_to(ROOT)) for path in ROOT.glob("tests/**/test_*.py")}
    ci, rest = collected("--suite=ci"), collected("--suite=rest")
    assert not ci & rest
    assert ci | rest == collected("-m", "", *files)
    assert {name.partition("::")[0] for name in ci | rest} == files
    # Otherwise a renamed test would leave CI unnoticed.
    assert [start for start in FIRST if not any(name.startswith(start) for name in ci)] == []
