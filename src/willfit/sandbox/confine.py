"""A script that puts its own process under a seccomp filter, and then becomes the job.

`confinement.py` runs it. Each dry run waits for it, so it imports little, and nothing of willfit.
"""

import ctypes
import errno
import marshal
import os
import resource
import struct
import sys

FILTER_REFUSED, STARTING = b"!", b">"  # the latter is followed by an error's number if exec fails

_PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS, _MODE_FILTER = 22, 38, 2
# The kernel itself writes a core dump, over any real one. With a limit of one byte it writes none,
# and starts no crash reporter either.
_NO_CORE_DUMP = 1, 1
# Root keeps its rights over files, users and its own processes, and loses those over the machine:
# its clock, name, network, modules, swap and power.
_KEPT_CAPABILITIES = {
    "CHOWN": 0, "DAC_OVERRIDE": 1, "DAC_READ_SEARCH": 2, "FOWNER": 3, "FSETID": 4, "KILL": 5,
    "SETGID": 6, "SETUID": 7, "NET_BIND_SERVICE": 10, "IPC_LOCK": 14, "SYS_NICE": 23,
    "SYS_RESOURCE": 24, "SETFCAP": 31,
}  # fmt: skip
_CAPABILITIES_VERSION = 0x20080522
_IGNORED_BY_PYTHON = {"SIGPIPE": 13, "SIGXFSZ": 25}  # the `signal` module is slow to import
_TIOCSCTTY, _SIGHUP, _SIG_IGN = 0x540E, 1, 1


def _main(channel: int) -> None:
    os.set_inheritable(channel, False)  # its closing says that the job has started
    with open(channel, "rb", closefd=False) as request:
        code, files, required, paths, words, variables, descriptors, terminal = marshal.loads(
            request.read()
        )
    libc = ctypes.CDLL(None, use_errno=True)
    if terminal is not None:
        _take_terminal(libc, terminal)
    for number, ours in descriptors.items():
        if number != ours:
            os.dup2(ours, number)
            os.close(ours)
    if not _confine(libc, code, files) and required:
        os.write(channel, FILTER_REFUSED)
        return
    os.write(channel, STARTING)  # which raises if willfit has gone meanwhile
    for number in _IGNORED_BY_PYTHON.values():
        libc.signal(number, None)
    os.write(channel, b"%d" % _execute(libc, paths, words, variables))


def _take_terminal(libc: ctypes.CDLL, terminal: int) -> None:
    """As /dev/tty. Unlike the user's shell, we may end before what we put in the background."""
    libc.signal(_SIGHUP, ctypes.c_void_p(_SIG_IGN))
    libc.ioctl(terminal, _TIOCSCTTY, 0)
    if terminal > 2:
        os.close(terminal)


def _confine(libc: ctypes.CDLL, code: bytes, files: bool) -> bool:
    if files and resource.getrlimit(resource.RLIMIT_CORE)[1]:
        resource.setrlimit(resource.RLIMIT_CORE, _NO_CORE_DUMP)
    instructions = ctypes.create_string_buffer(code)
    header = struct.pack("HP", len(code) // 8, ctypes.addressof(instructions))
    program = ctypes.create_string_buffer(header)
    libc.prctl.argtypes = [ctypes.c_int, *[ctypes.c_ulong] * 4]
    return not (
        libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
        or (files and not _drop_capabilities(libc))
        or libc.prctl(_PR_SET_SECCOMP, _MODE_FILTER, ctypes.addressof(program), 0, 0)
    )


def _drop_capabilities(libc: ctypes.CDLL) -> bool:
    """No program can regain them, since no_new_privs is set."""
    header, sets = (ctypes.c_uint32 * 2)(_CAPABILITIES_VERSION, 0), (ctypes.c_uint32 * 6)()
    if libc.capget(header, sets):
        return False
    kept = sum(1 << bit for bit in _KEPT_CAPABILITIES.values())
    fewer = (ctypes.c_uint32 * 6)(*(each & kept for each in sets[:3]))
    return list(fewer) == list(sets) or not libc.capset(header, fewer)


def _execute(
    libc: ctypes.CDLL, paths: list[bytes], words: list[bytes], variables: list[bytes]
) -> int:
    """Returns only an error: as in `subprocess`, the first from a path that exists.

    `os.execve` would refuse some environments that `subprocess` passes on.
    """
    arrays = [(ctypes.c_char_p * (len(each) + 1))(*each) for each in (words, variables)]
    errors = []
    for path in paths:
        libc.execve(path, *arrays)
        errors.append(ctypes.get_errno())
    return next((each for each in errors if each not in (errno.ENOENT, errno.ENOTDIR)), errors[-1])


if __name__ == "__main__":
    _main(int(sys.argv[1]))
    os._exit(1)  # the filter could stop what Python does on its way out
