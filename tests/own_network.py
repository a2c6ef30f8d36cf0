"""A test marked `loopback_only` runs in a network of its own, so it reaches only its own mocks.

A process with threads cannot enter one, so each such test is handed to a new pytest.
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

LOOPBACK_ONLY = [sys.executable, str(Path(__file__).with_name("jobs") / "loopback_only.py")]


def is_confined():
    network = os.environ.get("WILLFIT_TEST_NETWORK")
    return network is not None and network == os.readlink("/proc/self/ns/net")


class ConfinedTest(pytest.Item):
    def runtest(self):
        with tempfile.TemporaryDirectory() as folder:
            options = ["-m", "", "-p", "no:cacheprovider", f"--basetemp={folder}"]
            done = subprocess.run(
                [*LOOPBACK_ONLY, sys.executable, "-m", "pytest", *options, self.nodeid],
                cwd=self.config.rootpath,
                env=os.environ | {"PYTEST_ADDOPTS": "--color=no"},
                capture_output=True,
                text=True,
            )
        if done.returncode or not re.search(r"\b1 passed\b.*\n\Z", done.stdout):
            pytest.fail(done.stdout + done.stderr, pytrace=False)

    def reportinfo(self):
        return self.path, 0, self.name


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    for index, item in enumerate(items):
        if item.get_closest_marker("loopback_only") and not is_confined():
            items[index] = ConfinedTest.from_parent(item.parent, name=item.name)
