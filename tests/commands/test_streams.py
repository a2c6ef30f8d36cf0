"""A job finds what the user's shell would give it, and can neither harm it nor wait on it."""

import fcntl
import json
import os
import socket
import struct
import subprocess
import sys
import termios
from pathlib import Path

import pytest
from conftest import cli

import willfit

PYTHON = sys.executable
CHECK = [PYTHON, "-m", "willfit", "check", "--gpu", "T4", "--timeout", "60", "--json", "out.json"]


def gaps():
    return {gap["kind"]: gap["text"] for gap in json.loads(Path("out.json").read_text())["gaps"]}


@pytest.fixture
def in_terminal():
    screen, terminal = os.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 31, 117, 0, 0))
    modes = termios.tcgetattr(terminal)

    def check(*command):
        os.write(screen, b"typed ahead\n")
        ended = subprocess.run(
            [*CHECK, "-v", "--", *command], stdin=terminal, stdout=terminal, stderr=subprocess.PIPE
        )
        assert termios.tcgetattr(terminal) == modes
        assert os.read(terminal, 100) == b"typed ahead\n"
        return ended.stderr.decode()

    yield check
    os.close(screen)
    os.close(terminal)


def test_a_job_has_a_terminal_like_the_users(in_terminal, write):
    write(
        """
        import os, select, sys, time, tty
        os.system("stty size; stty size < /dev/tty")
        print(*os.get_terminal_size())
        tty.setraw(0)
        print(select.select([0], [], [], 0)[0])
        if not os.fork():
            time.sleep(0.3)
            print("outlived it")
        """
    )
    assert in_terminal(PYTHON, "job.py") == "31 117\n31 117\n117 31\n[]\noutlived it\n"
    assert list(gaps()) == ["no-gpu-use"]


def test_a_wait_for_a_key_ends_and_is_a_gap(in_terminal, write):
    write("import os, tty; print(os.read(0, 9)); tty.setraw(0); print(os.read(0, 9))")
    assert in_terminal(PYTHON, "job.py") == "b''\nb'\\x04'\n"
    assert list(gaps()) == ["no-input"]


def test_descriptors_can_be_read_in_every_run_and_not_written(write):
    for name in "list", "log", "both":
        write(f"{name}\n", name)
    write('cat - <&3; cat - "$1"; echo lost >&4 && echo lost >&6; cat <&5; echo lost >&5', "job.sh")
    check = " ".join([*CHECK, "--gpu", "L4", "-v", "--", "bash", "-e", "job.sh"])
    shell = f"{check} <(echo piped) < list 3< list 4>> log 5<> both 6> >(cat > far) > /dev/null"
    ended = subprocess.run(["bash", "-c", shell], capture_output=True, text=True)
    assert ended.stderr == "list\nlist\npiped\nboth\n" * 2
    assert [Path(name).read_text() for name in ("log", "both", "far")] == ["log\n", "both\n", ""]


def test_a_socket_is_kept_from_the_job_and_blamed(write):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        write(f"import os; os.write({theirs.fileno()}, b'sent')")
        cli(*CHECK[3:], PYTHON, "job.py", pass_fds=[theirs.fileno()])
        assert f"it kept file descriptor {theirs.fileno()} from" in gaps()["script-failed"]
        with pytest.raises(BlockingIOError):
            ours.recv(9, socket.MSG_DONTWAIT)


def test_a_pipe_that_does_not_end_is_refused():
    reading, writing = os.pipe()
    ended = cli("check", "--timeout", "0.2", "cat", f"/dev/fd/{reading}", pass_fds=[reading])
    os.close(reading)
    os.close(writing)
    assert (ended.returncode, "did not end" in ended.stderr) == (2, True)


@pytest.mark.parametrize(
    ("source", "is_own"),
    [("import missing", True), ("import sys; sys.argv[1]", True), ("a, b = []", False)],
)
def test_willfit_clears_itself_only_on_evidence(source, is_own, write):
    write(source)
    (gap,) = willfit.check([PYTHON, "job.py"], gpu="T4").gaps
    assert ("probably not the cause" in gap.text) == is_own
