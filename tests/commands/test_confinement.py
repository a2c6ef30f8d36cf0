"""A command that starts under the filter gets what `subprocess` alone would have given it."""

import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import willfit
from willfit.sandbox import confinement
from willfit.sandbox.confinement import Confinement

CONFINEMENT = Confinement(files=True, network=True, required=True)
# Python would add to it, coerce its locale, and refuse to pass on a variable with no name.
ENVIRONMENT = {"PATH": os.defpath, "LANG": "C", "PYTHONHOME": "/none", "": "x", "ODD": "\udcff\n"}


def output_of(command, environment=ENVIRONMENT):
    with CONFINEMENT.start(command, environment, stdout=subprocess.PIPE) as process:
        return process.stdout.read()


@pytest.fixture
def unusual_process():
    handlers = {n: signal.signal(n, signal.SIG_IGN) for n in (signal.SIGINT, signal.SIGHUP)}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    socket.setdefaulttimeout(0)
    yield
    socket.setdefaulttimeout(None)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    for number, handler in handlers.items():
        signal.signal(number, handler)


@pytest.mark.parametrize("is_unusual", [False, True])
@pytest.mark.parametrize(
    "command",
    [
        ["cat", "/proc/self/environ"],
        ["sh", "-c", "cat /proc/$$/cmdline; true", "", "\udcff", "long" * 30_000],
        ["grep", "-E", "^(Name|PPid|Umask|SigBlk|SigIgn)", "/proc/self/status"],
        ["ls", "/proc/self/fd"],
    ],
    ids=["environment", "arguments", "parent and signals", "descriptors"],
)
def test_the_command_inherits_the_same(command, is_unusual, request):
    if is_unusual:
        request.getfixturevalue("unusual_process")
    assert output_of(command) == subprocess.check_output(command, env=ENVIRONMENT)


def test_many_threads_each_get_the_filtered_command_as_their_child():
    def start(_):
        with CONFINEMENT.start(["cat", "/proc/self/status"], {}, stdout=subprocess.PIPE) as process:
            return process.pid, process.stdout.read().decode().splitlines()

    with ThreadPoolExecutor(8) as pool:
        for pid, status in pool.map(start, range(16)):
            assert {f"Pid:\t{pid}", "Seccomp:\t2", "NoNewPrivs:\t1"} <= set(status)


def test_it_starts_where_our_own_streams_are_closed():
    script = (
        "import os, subprocess as s; from willfit.sandbox.confinement import Confinement\n"
        "os.closerange(0, 3)\n"
        "streams = dict(stdin=s.DEVNULL, stdout=s.PIPE, stderr=s.STDOUT)\n"
        "job = Confinement(True, True, True).start(['sh', '-c', 'exit 7'], {}, **streams)\n"
        "os._exit(job.wait())"
    )
    assert subprocess.run([sys.executable, "-c", script], timeout=60).returncode == 7


@pytest.mark.parametrize(
    ("content", "said"), [("#!/missing", "No such file"), ("echo no first line", "Exec format")]
)
def test_a_command_that_cannot_start_says_why(content, said, write, tmp_path, monkeypatch):
    write(content, "job").chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    with pytest.raises(willfit.UsageError, match=f"Cannot start job: {said}"):
        willfit.check(["job"], gpu="T4")


def test_nothing_runs_if_the_script_that_confines_it_fails(write, monkeypatch):
    monkeypatch.setattr(confinement, "_SCRIPT", str(write("import not_installed")))
    with pytest.raises(willfit.UsageError, match=r"Nothing was run.*not_installed"):
        willfit.check(["touch", "ran"], gpu="T4")
    assert not Path("ran").exists()
