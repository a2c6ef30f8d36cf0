"""What touches CPython's memory, and what the probe imports, on each Python that a job may use."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import ROOT

VERSIONS = (ROOT / "tests/python-versions.txt").read_text().split()


@pytest.fixture(params=["own", *VERSIONS])
def run(request):
    """Without site-packages, since a job's Python need have nothing installed."""
    python = sys.executable
    if request.param != "own":
        if "WILLFIT_PYTHONS" not in os.environ:
            pytest.skip("set WILLFIT_PYTHONS to a folder that has VERSION/bin/python")
        python = Path(os.environ["WILLFIT_PYTHONS"], request.param, f"bin/python{request.param}")
    return lambda *arguments: subprocess.check_output(
        [python, "-BES", *arguments], cwd=ROOT / "tests/jobs", text=True
    )


def test_frames_are_read_rightly(run):
    assert run("frame_layouts.py") == "all found\n"


def test_the_card_reads_the_stack_rightly(run):
    assert run("stack_layouts.py") == "all found\n"


def test_a_monitor_hears_what_a_trace_function_would(run):
    events = run("trace_events.py", "quickest")
    assert events == run("trace_events.py", "settrace")
    assert {line.split()[-1] for line in events.splitlines()[:-1]} >= {"opcode", "exception"}


def test_iterators_are_moved_rightly(run):
    assert run("iterator_layouts.py") == "all found\n"


def test_the_protocol_can_be_imported(run):
    modules = list(ROOT.glob("src/willfit/protocol/**/*.py"))
    if not modules:
        pytest.skip("there is no protocol package")
    source = "from probe_modules import load_all; print(len(load_all('protocol')))"
    assert int(run("-c", source)) == len(modules)
