"""The network in which real trackers are tested has no way out. Every listener is the test's."""

import os
import socket
import subprocess
import sys

import pytest
from conftest import ROOT
from mock_server import Trap
from own_network import LOOPBACK_ONLY

KNOCK = """
import socket, sys
socket.socket().connect_ex(("127.0.0.1", int(sys.argv[1])))
socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", ("127.0.0.1", int(sys.argv[2])))
"""


def test_a_listener_outside_is_out_of_reach():
    traps = Trap(), Trap(kind=socket.SOCK_DGRAM)
    knock = [sys.executable, "-c", KNOCK, *(str(trap.address[1]) for trap in traps)]
    subprocess.run(knock, check=True)
    assert [trap.arrivals() for trap in traps] == [1, 1]
    subprocess.run([*LOOPBACK_ONLY, *knock], check=True)
    assert [trap.arrivals() for trap in traps] == [0, 0]


@pytest.mark.loopback_only
def test_a_marked_test_has_loopback_and_nothing_else():
    trap = Trap()
    socket.create_connection(trap.address).close()
    assert trap.arrivals() == 1
    with open("/proc/net/route") as routes:
        assert routes.readlines()[1:] == []
    assert os.listdir("/run") == []


def test_without_namespaces_a_marked_test_fails_and_says_why():
    # The limit is that of the test's own user namespace.
    forbid = 'echo 0 > /proc/sys/user/max_user_namespaces && exec "$@"'
    marked = f"{__file__}::{test_a_marked_test_has_loopback_and_nothing_else.__name__}"
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", marked]
    done = subprocess.run(
        ["unshare", "--map-root-user", "sh", "-c", forbid, "sh", *command],
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1, done.stdout + done.stderr
    assert "Not run: it needs user, network and mount namespaces" in done.stdout
