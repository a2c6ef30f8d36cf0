"""A dry run signals, steers and talks to only its own processes, pipes and terminals."""

import ctypes
import os
import resource
import subprocess
import sys
import termios
from pathlib import Path

import pytest
from conftest import kinds

import willfit

PYTHON = sys.executable

EVERY_SIGNAL = """
import ctypes, fcntl, os, signal, struct, subprocess
libc = ctypes.CDLL(None)
QUEUED = struct.pack("iii116x", 15, 0, -1)

def by_readiness(pid):
    reader, writer = os.pipe()
    fcntl.fcntl(reader, fcntl.F_SETOWN, pid)
    fcntl.fcntl(reader, fcntl.F_SETSIG, 15)
    fcntl.fcntl(reader, fcntl.F_SETFL, os.O_ASYNC)
    os.write(writer, b"x")

WAYS = [
    lambda pid: os.kill(pid, 15),
    lambda pid: os.killpg(pid, 15),
    lambda pid: libc.syscall(62, pid, 15),
    lambda pid: libc.syscall(200, pid, 15),
    lambda pid: libc.syscall(234, pid, pid, 15),
    lambda pid: libc.sigqueue(pid, 15, 0),
    lambda pid: libc.syscall(297, pid, pid, 15, QUEUED),
    lambda pid: signal.pidfd_send_signal(os.pidfd_open(pid), 15),
    lambda pid: signal.pidfd_send_signal(os.open(f"/proc/{pid}", os.O_RDONLY), 15),
    lambda pid: os.system(f"kill {pid}"),
    by_readiness,
]
"""


@pytest.fixture
def stranger():
    with subprocess.Popen(["sleep", "600"], start_new_session=True) as process:
        yield process
        process.kill()


def run(write, source, **options):
    write(source)
    return willfit.check([PYTHON, "job.py"], gpu="T4", timeout=120, **options)


@pytest.mark.parametrize("unprotected", [False, True])
def test_signals_reach_the_jobs_own_processes_and_no_other(write, stranger, unprotected):
    source = f"""
for way in WAYS:
    way({stranger.pid})
    own = subprocess.Popen(["sleep", "600"], start_new_session=True, env={{}})
    way(own.pid)
    print(own.wait())
orphan = int(subprocess.check_output("sleep 600 >&- & echo $!", shell=True, start_new_session=True))
watched = os.pidfd_open(orphan)
os.kill(orphan, 9)
__import__("select").select([watched], [], [])
"""
    result = run(write, EVERY_SIGNAL + source, unprotected=unprotected)
    assert result.output.split() == ["-15"] * 11
    assert kinds(result.gaps) == ["no-gpu-use"]
    assert stranger.poll() is None
    assert [(item.kind, item.subject) for item in result.held_back] == [
        ("signal", f"sleep ({stranger.pid})")
    ]


def test_threads_are_still_signalled_and_pinned_and_a_crash_dumps_no_core(write):
    write(
        """
        #define _GNU_SOURCE
        #include <pthread.h>
        #include <signal.h>
        #include <stdio.h>
        #include <stdlib.h>
        #include <unistd.h>
        static _Atomic int count;
        static void tally(int signal) { count++; }
        static void *idle(void *nothing) { for (;;) pause(); }
        int main(void) {
            pthread_t thread; pthread_attr_t pinned; cpu_set_t cores;
            signal(SIGUSR1, tally);
            sched_getaffinity(0, sizeof cores, &cores);
            pthread_attr_init(&pinned);
            pthread_attr_setaffinity_np(&pinned, sizeof cores, &cores);
            if (pthread_create(&thread, &pinned, idle, NULL)) return 1;
            raise(SIGUSR1), pthread_kill(thread, SIGUSR1);
            while (count < 2) usleep(1000);
            setuid(getuid()), pthread_cancel(thread), pthread_join(thread, NULL);
            puts("two"), fflush(stdout), abort();
        }
        """,
        "threads.c",
    )
    subprocess.run(["cc", "-pthread", "-w", "threads.c", "-o", "threads"], check=True)
    write("an earlier crash", "core")
    result = willfit.check(
        ["sh", "-c", "ulimit -c unlimited; exec ./threads"], gpu="T4", timeout=60
    )
    assert result.output == "two\n"
    assert "signal 6" in result.gaps[0].text
    assert [path.read_bytes() for path in Path().glob("core*")] == [b"an earlier crash"]


def settings_of(pid):
    return (
        os.getpriority(os.PRIO_PROCESS, pid),
        resource.prlimit(pid, resource.RLIMIT_NOFILE),
        Path(f"/proc/{pid}/oom_score_adj").read_text(),
        os.sched_getaffinity(pid),
        os.sched_getscheduler(pid),
        ctypes.CDLL(None).syscall(252, 1, pid),  # ioprio_get
    )


def test_another_process_is_not_steered_or_traced(write, stranger):
    before = settings_of(stranger.pid)
    result = run(
        write,
        f"""
        import contextlib, ctypes, os, resource, subprocess
        libc, own = ctypes.CDLL(None), subprocess.Popen(["sleep", "600"], start_new_session=True)
        for pid in {stranger.pid}, own.pid:
            os.setpriority(os.PRIO_PROCESS, pid, 18)
            os.setpriority(os.PRIO_PGRP, pid, 19)
            resource.prlimit(pid, resource.RLIMIT_NOFILE, (9, 9))
            os.sched_setaffinity(pid, [min(os.sched_getaffinity(0))])
            os.sched_setscheduler(pid, os.SCHED_IDLE, os.sched_param(0))
            libc.syscall(251, 1, pid, 3 << 13)
            with contextlib.suppress(OSError), open(f"/proc/{{pid}}/oom_score_adj", "w") as file:
                file.write("999")
        print(os.getpriority(os.PRIO_PROCESS, pid), resource.prlimit(pid, resource.RLIMIT_NOFILE),
              len(os.sched_getaffinity(pid)), open(f"/proc/{{pid}}/oom_score_adj").read().strip())
        own.kill(), own.wait()
        print(libc.syscall(101, 16, {stranger.pid}, 0, 0), libc.syscall(311, {stranger.pid}, *[0] * 5))
        """,  # noqa: E501
    )
    assert result.output == "19 (9, 9) 1 999\n-1 -1\n"
    assert settings_of(stranger.pid) == before
    assert kinds(result.held_back) == ["process"]


def test_pipes_terminals_locks_and_queues_outside_are_left_alone(write, tmp_path):
    write("real", "data")
    os.mkfifo("pipe")
    pipe = os.open("pipe", os.O_RDWR | os.O_NONBLOCK)
    os.write(pipe, b"for another")
    screen, terminal = os.openpty()
    os.set_blocking(screen, False)
    modes, queues = termios.tcgetattr(terminal), Path("/proc/sysvipc/msg").read_text()
    result = run(
        write,
        f"""
        import ctypes, fcntl, os, pty, struct, termios, tty
        def attempt(action):
            try:
                action()
                print("yes")
            except (OSError, termios.error):
                print("no")
        for path in "pipe", "{os.ttyname(terminal)}":
            attempt(lambda: os.write(os.open(path, os.O_WRONLY), b"garbage"))
            attempt(lambda: os.read(os.open(path, os.O_RDONLY | os.O_NONBLOCK), 99))
        libc = ctypes.CDLL(None)
        attempt(lambda: tty.setraw(libc.syscall(2, path.encode(), os.O_NOCTTY)))
        attempt(lambda: fcntl.ioctl(open("data"), 0x40086602, struct.pack("l", 0x80040)))  # chattr
        print(libc.msgget(0, 0o1600))

        own, its_terminal = pty.openpty()
        attempt(lambda: tty.setraw(its_terminal))
        attempt(lambda: open(os.ttyname(its_terminal), "w").write("x"))
        attempt(lambda: open("/dev/null", "w").write(str(open("/dev/urandom", "rb").read(1))))
        first, second = open("data"), open("data")
        attempt(lambda: [fcntl.flock(f, fcntl.LOCK_EX | fcntl.LOCK_NB) for f in (first, second)])
        first, second = open("data"), open("data")
        fcntl.flock(first, fcntl.LOCK_SH), fcntl.lockf(second, fcntl.LOCK_SH)
        print("yes" if f":{{os.stat('data').st_ino}} " not in open("/proc/locks").read() else "no")
        first, second = open("new", "w"), open("new")
        attempt(lambda: [fcntl.flock(f, fcntl.LOCK_EX | fcntl.LOCK_NB) for f in (first, second)])
        """,
    )
    assert result.output.split() == ["no"] * 6 + ["-1"] + ["yes"] * 5 + ["no"]
    assert os.read(pipe, 99) == b"for another"
    with pytest.raises(BlockingIOError):
        os.read(screen, 1)
    assert (termios.tcgetattr(terminal), Path("/proc/sysvipc/msg").read_text()) == (modes, queues)
    assert [item.flag for item in result.held_back if item.kind == "refused"] == [
        f"--allow-write {tmp_path}/pipe",
        f"--allow-write {os.ttyname(terminal)}",
        "--unprotected",
    ]
    willfit.check(["sh", "-c", "printf allowed > pipe"], gpu="T4", allow_write=["pipe"])
    assert os.read(pipe, 99) == b"allowed"
    for descriptor in pipe, screen, terminal:
        os.close(descriptor)


def test_root_has_no_rights_over_the_machine():
    result = willfit.check(["grep", "CapPrm", "/proc/self/status"], gpu="T4")
    network, modules, administration, boot, clock = 12, 16, 21, 22, 25
    held = int(result.output.split()[1], 16)
    assert not [bit for bit in (network, modules, administration, boot, clock) if held >> bit & 1]


def test_shared_memory_without_a_key_works_and_is_the_jobs_alone(write):
    libc = ctypes.CDLL(None)
    foreign = libc.shmget(0, 4096, 0o1600)
    try:
        before = Path("/proc/sysvipc/shm").read_text()
        result = run(
            write,
            f"""
            import ctypes, os
            libc = ctypes.CDLL(None)
            libc.shmat.restype = ctypes.c_long
            segment = libc.shmget(0, 8192, 0o1600)
            here = libc.shmat(segment, None, 0)
            print(libc.shmctl(segment, 0, None))
            if not os.fork():
                ctypes.memmove(libc.shmat(segment, None, 0) + 5000, b"shared", 6)
                os._exit(0)
            os.wait()
            print(ctypes.string_at(here + 5000).decode(), libc.shmdt(ctypes.c_void_p(here)))
            print(libc.shmat({foreign}, None, 0), libc.shmctl({foreign}, 0, None))
            print(libc.shmget(1234, 4096, 0o1600))
            """,
        )
        assert result.output.split() == ["0", "shared", "0", "-1", "-1", "-1"]
        assert Path("/proc/sysvipc/shm").read_text() == before
    finally:
        libc.shmctl(foreign, 0, None)
