"""Linked into the run's directory, which is first on PYTHONPATH. Any Python must parse this."""

import os
import sys


def _start_probe(run_directory):  # type: (str) -> None
    # Loaded as `_willfit`, by path: the script's environment need not have willfit or its
    # dependencies, and may have another version.
    package = type(sys)("_willfit")
    package.__path__ = [os.path.dirname(os.path.dirname(os.path.realpath(__file__)))]
    sys.modules["_willfit"] = package
    is_real = os.path.exists(os.path.join(run_directory, "RealRunSettings.json"))
    name = "real" if is_real else "start"
    __import__("_willfit.probe." + name, fromlist=["start"]).start(run_directory)


def _run_the_one_we_shadow():  # type: () -> None
    this = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if "sitecustomize" not in str(error):
            raise
    finally:
        sys.modules.setdefault("sitecustomize", this)


_directory = os.path.dirname(__file__)
sys.path[:] = [entry for entry in sys.path if entry != _directory]
try:
    if sys.hexversion >= 0x03070000:
        _start_probe(_directory)
finally:
    _run_the_one_we_shadow()
