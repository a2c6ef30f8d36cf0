"""Imports the heavy libraries once, and forks a copy of the interpreter for each trial.

This runs before the script is even opened, so a copy has only to return from here.
"""

from __future__ import annotations

import gc
import importlib
import os
import sys
from _thread import get_ident
from contextlib import suppress
from typing import Any, Callable, NamedTuple

from ..protocol.settings import DryRunSettings, load_settings
from .runtime.callers import package_of, script_frames
from .runtime.session import Session

_ASK_NVML = "PYTORCH_NVML_BASED_CUDA_CHECK"


def serve(session: Session, announce: Callable[[], None]) -> None:
    """Returns only in a copy. Each request is a line that asks for imports, or for a copy."""
    assert session.settings.warm
    fixed_words = session.settings.warm.words - len(sys.argv[1:])
    requests = os.fdopen(session.settings.warm.requests)
    offsets = _offsets()
    written = _import(session, session.settings.warm.modules)
    while True:
        _tell(session, "ready", 0)
        request = requests.readline()
        if not request:
            os._exit(0)
        session.settings = load_settings(session.directory, DryRunSettings)
        assert session.settings.warm
        if request.strip() == "import":
            written += _import(session, session.settings.warm.modules)
            continue
        child = os.fork()
        if not child:
            break
        _tell(session, "started", child)
        status = os.waitpid(child, 0)[1]
        _tell(session, "ended", -os.WTERMSIG(status) or os.WEXITSTATUS(status))
    requests.close()
    os.setsid()
    for descriptor, offset in offsets.items():  # an earlier copy has moved them
        os.lseek(descriptor, offset, os.SEEK_SET)
    if session.settings.steps is None:
        gc.unfreeze()  # a small heap is collected more often, which could hide tensors in cycles
    sys.argv[1:] = session.settings.warm.command[fixed_words:]
    _watch_environment(session, session.settings.warm.modules)
    announce()
    for record in written:
        session.write(record)


def _offsets() -> dict[int, int]:
    """Of the files that the user's shell opened for the job."""
    offsets = {}
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with suppress(OSError):
            if os.get_inheritable(descriptor):
                offsets[descriptor] = os.lseek(descriptor, 0, os.SEEK_CUR)
    return offsets


def _import(session: Session, modules: list[str]) -> list[NamedTuple]:
    """Returns what they wrote to the journal, which each copy must write to its own."""
    written: list[NamedTuple] = []
    vars(session)["write"] = written.append
    # Otherwise asking whether there is a card would bar every fork from using it.
    earlier = os.environ.get(_ASK_NVML)
    os.environ[_ASK_NVML] = "1"
    gc.disable()  # nearly all that an import makes stays
    for name in modules:
        with suppress(Exception):
            importlib.import_module(name)
    del os.environ[_ASK_NVML]
    os.environ.update({_ASK_NVML: earlier} if earlier else {})
    del vars(session)["write"]
    gc.freeze()
    gc.enable()
    return written


def _watch_environment(session: Session, modules: list[str]) -> None:
    """A variable that the program sets may be one that the libraries read as they were imported."""
    libraries = {name.partition(".")[0] for name in modules}

    def watched(change: Callable[..., None]) -> Callable[..., None]:
        def tell_and_change(*arguments: Any) -> None:
            packages = (package_of(frame.f_code.co_filename) for frame in script_frames())
            package = next((each for each in packages if each is not None), "")
            if package not in libraries and not session.is_trial:
                _tell(session, "unlike", 0)
            change(*arguments)

        return tell_and_change

    vars(os).update(putenv=watched(os.putenv), unsetenv=watched(os.unsetenv))


def _tell(session: Session, name: str, number: int) -> None:
    path = os.path.join(session.directory, name)
    partial = f"{path}.{os.getpid()}.{get_ident()}"
    with open(partial, "w") as file:
        file.write(str(number))
    os.rename(partial, path)
