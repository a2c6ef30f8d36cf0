"""Runs a command in a new network, which has only loopback, or fails without running it.

python loopback_only.py COMMAND...
"""

import ctypes
import fcntl
import os
import socket
import struct
import sys
from pathlib import Path

NEW_USER, NEW_NETWORK, NEW_MOUNTS = 0x10000000, 0x40000000, 0x20000
SET_FLAGS, UP = 0x8914, 1


def require(status):
    if status:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def confine():
    libc, user, group = ctypes.CDLL(None, use_errno=True), os.geteuid(), os.getegid()
    # With a new user namespace, even root cannot go back to the old network.
    require(libc.unshare(NEW_USER | NEW_NETWORK | NEW_MOUNTS))
    maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
    for name, text in maps.items():
        Path("/proc/self", name).write_text(text)
    # Services listen on files there, and a resolver would pass look-ups on.
    require(libc.mount(b"none", b"/run", b"tmpfs", ctypes.c_ulong(0), None))
    with socket.socket() as control:
        fcntl.ioctl(control, SET_FLAGS, struct.pack("16sH22x", b"lo", UP))


try:
    confine()
except OSError as error:
    sys.exit(f"Not run: it needs user, network and mount namespaces of its own ({error}).")
os.environ["WILLFIT_TEST_NETWORK"] = os.readlink("/proc/self/ns/net")
os.execvp(sys.argv[1], sys.argv[1:])
