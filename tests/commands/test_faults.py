"""A fault of willfit's own is told in one line, and never exits with 1: "does not fit"."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import ROOT, GiB, cli

from willfit.formats.plan import SavedPlan, dump_plan
from willfit.protocol.remedies import Remedies

PYTHON = sys.executable
WILLFIT = [PYTHON, "-m", "willfit"]
CAPTURE = str(ROOT / "tests/data/format-1.json")  # which fits
FULL = "is full. Make room in it, or set TMPDIR to another."

# The card alone needs no framework. Each turn adds to the journal.
ALLOCATE = """
    import ctypes, resource, subprocess, sys
    card, block = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    def work(turns):
        for _ in range(turns):
            card.willfit_journal(b'["CacheEmptied"]\\n')
    card.cudaMalloc(ctypes.byref(block), 1024)
"""


def start(command, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    return subprocess.run(command, text=True, timeout=120, **options)


def broken(function, fault):
    """Python that makes one of willfit's functions fail."""
    module, _, name = function.rpartition(".")
    return f"import click, {module}\ndef fail(*a, **k): raise {fault}\n{module}.{name} = fail\n"


def the_line(ended, code):
    assert ended.returncode == code, ended.stdout + ended.stderr
    (line,) = ended.stderr.strip().splitlines()
    return line


@pytest.mark.parametrize(
    ("arguments", "function", "fault", "code", "said"),
    [
        (["check", "true"], "api.check", "KeyError('a\\nb')", 3, "bug in willfit"),
        (["fix", "true"], "api.fix", "MemoryError", 3, "ran out of RAM"),
        (["run", "true"], "api.run", "OSError(24, 'Too many')", 3, "Too many"),
        (["report", CAPTURE], "api.report", "EOFError('short')", 3, "EOFError: short"),
        (["report", CAPTURE], "api.report", "SystemExit('gave up')", 3, "gave up"),
        (["explain", CAPTURE], "logs.explain_logs", "click.ClickException('odd')", 2, "odd"),
        (["gpus"], "api.gpus", "BrokenPipeError(32, 'Broken pipe')", 3, "Broken pipe"),
    ],
)
def test_a_fault_in_any_verb_is_one_line(arguments, function, fault, code, said):
    script = broken(f"willfit.{function}", fault) + "import willfit.__main__"
    assert said in the_line(start([PYTHON, "-c", script, *arguments]), code)


@pytest.mark.parametrize("fault", ["KeyboardInterrupt", "click.Abort"])
def test_an_interruption_could_not_tell(fault):
    script = broken("willfit.api.gpus", fault) + "import willfit.__main__"
    ended = start([PYTHON, "-c", script, "gpus"])
    assert (ended.returncode, ended.stderr.strip()) == (3, "")


@pytest.mark.parametrize("package", ["click", "rich"])
def test_a_broken_install_says_so(package, write, monkeypatch):
    write("import not_installed", f"packages/{package}.py")
    monkeypatch.setenv("PYTHONPATH", "packages", prepend=os.pathsep)
    assert "Install willfit again" in the_line(cli("gpus"), 3)


@pytest.mark.parametrize(
    "arguments",
    [["--help"], ["gpus", "--json", "-"], ["report", CAPTURE, "--json", "a.json"]],
)
def test_a_reader_that_has_left_changes_no_answer(arguments, write):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing) as pipe:
        ended = start([*WILLFIT, *arguments], stdout=pipe)
    assert (ended.returncode, ended.stderr) == (0, "")
    assert Path("a.json").exists() == ("a.json" in arguments)


@pytest.mark.parametrize(
    ("rest", "code", "said"),
    [
        ("--json - >&- 2>&-", 0, ""),
        ("--json - >a.json 2>/dev/full", 0, ""),
        (">/dev/full", 2, "willfit: Cannot write to standard output: No space left on device.\n"),
        ("--json /dev/full", 2, "willfit: Cannot write /dev/full: No space left on device.\n"),
        ("--colour 2>/dev/full", 2, ""),
    ],
)
def test_a_stream_that_is_closed_or_full(rest, code, said, write):
    ended = start(["sh", "-c", f'"$@" {rest}', "sh", *WILLFIT, "report", CAPTURE])
    assert (ended.returncode, ended.stderr) == (code, said)


@pytest.mark.parametrize("function", ["running.job.explain_logs", "cli.run.print_explanation"])
def test_a_fault_after_the_real_job_leaves_its_exit_code(function, write, machine):
    job = [PYTHON, "job.py"]
    write("""
        import json, os, sys
        from _willfit.probe.runtime.process import describe_process
        from _willfit.protocol.real_run import OutOfMemory
        failure = OutOfMemory(describe_process(False), error="ResourceExhaustedError: OOM")
        with open(os.environ["PYTHONPATH"].split(":")[0] + "/1.failure", "w") as file:
            json.dump(failure, file)
        sys.exit(7)
    """)
    plan = SavedPlan(job, {}, {}, "T4", (7, 5), 1, True, Remedies())
    Path("plan.json").write_bytes(dump_plan(plan))
    python, option, script, verb = machine(GiB)
    script = broken(f"willfit.{function}", "KeyError") + script
    ended = start([python, option, script, verb, "--plan", "plan.json", *job])
    assert "bug in willfit" in the_line(ended, 7)


@pytest.fixture
def on_small_disk(write, tmp_path):
    """Runs a shell script with TMPDIR on a disk of its own. "$@" is willfit."""
    folder = tmp_path / "small"
    folder.mkdir()

    def run(size, script='"$@"', *arguments):
        mount = f'mount -t tmpfs -o {size} none "$TMPDIR" && {script}'
        command = ["unshare", "-rm", "sh", "-c", mount, "sh", *WILLFIT, *arguments]
        variables = {"TMPDIR": str(folder), "PYTHONDONTWRITEBYTECODE": "1"}  # which would fill it
        return start(command, env=os.environ | variables)

    if not shutil.which("unshare") or run("size=4k", "true").returncode:
        pytest.skip("needs to mount a small disk in a namespace")
    return run


@pytest.mark.parametrize(
    ("verb", "size"),
    [
        *(("check", size) for size in ("size=8k", "size=128k", "nr_inodes=12")),
        *(("fix", size) for size in ("size=8k", "size=128k")),
    ],
)
def test_a_temporary_folder_that_is_full_from_the_start(verb, size, on_small_disk):
    ended = on_small_disk(size, '"$@"', verb, "--gpu", "T4", PYTHON, "-c", "pass")
    assert the_line(ended, 2).endswith(f"small {FULL}")
    assert not ended.stdout


@pytest.mark.parametrize(
    "job",
    [
        "work(100_000)",
        "subprocess.run([sys.executable, '-c', 'pass'])",
    ],
    ids=["its own journal", "a child's, which never begins"],
)
def test_a_journal_that_is_cut_short_gives_no_verdict(job, on_small_disk, write):
    write(ALLOCATE + f"    {job}")
    arguments = "check", "-v", "--gpu", "T4", "-o", "a.willfit", PYTHON, "job.py"
    ended = on_small_disk("size=480k", '"$@"', *arguments)  # one stretch of one journal
    assert the_line(ended, 2).endswith(FULL)
    assert not ended.stdout
    assert not Path("a.willfit").exists()


def test_a_journal_that_is_cut_short_by_a_limit_gives_no_verdict(write):
    write(ALLOCATE + "    resource.setrlimit(resource.RLIMIT_NOFILE, (0, 0)); work(100_000)")
    ended = cli("check", "--gpu", "T4", PYTHON, "job.py")
    assert "Too many open files. So there is no verdict." in the_line(ended, 2)


def test_a_job_that_fills_the_folder_and_carries_on_is_not_judged(on_small_disk, write):
    script = "head -c 9000000 /dev/urandom >data; true"
    ended = on_small_disk("size=4m", '"$@"', "check", "--json", "-", "sh", "-c", script)
    assert (ended.returncode, json.loads(ended.stdout)["gaps"][0]["kind"]) == (3, "disk-full")
    ended = on_small_disk("size=4m", '"$@"', "fix", "--gpu", "T4", "sh", "-c", script)
    assert the_line(ended, 2).endswith(FULL)


def test_no_temporary_folder_has_room():
    fault = "FileNotFoundError(2, 'No usable temporary directory')"  # after it has tried them all
    script = broken("tempfile.gettempdir", fault) + "import willfit.__main__"
    ended = start([PYTHON, "-c", script, "check", "--gpu", "T4", "true"])
    assert the_line(ended, 2).endswith("Set TMPDIR to one that has room.")


def test_a_report_that_cannot_be_saved_leaves_the_earlier_one(on_small_disk, write):
    earlier = write("<!doctype html><!-- willfit -->earlier", "a.html").read_text()
    script = 'cp a.html small; "$@" >/dev/null; code=$?; ls -A small; cat small/*; exit $code'
    ended = on_small_disk("size=64k", script, "report", CAPTURE, "--html", "small/a.html")
    assert the_line(ended, 2) == "willfit: Cannot write small/a.html: No space left on device."
    assert ended.stdout == f"a.html\n{earlier}"


def test_a_report_that_is_replaced_stays_private(write):
    write("", "a.json").chmod(0o600)
    assert cli("report", CAPTURE, "--json", "a.json").returncode == 0
    assert Path("a.json").stat().st_mode & 0o777 == 0o600
