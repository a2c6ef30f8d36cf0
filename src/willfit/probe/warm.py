"""Imports the heavy libraries once, and forks a copy of the interpreter for each trial.

This runs before the script is even opened, so a copy has only to return from here.
"""

from __future__ import annotations

import gc
import importlib
import os
import sys
from contextlib import suppress
from typing import Callable, NamedTuple

from ..protocol.settings import DryRunSettings, load_settings
from .runtime.session import Session

_ASK_NVML = "PYTORCH_NVML_BASED_CUDA_CHECK"


def serve(session: Session, announce: Callable[[], None]) -> None:
    """Returns only in a copy."""
    assert session.settings.warm
    written = _import(session, session.settings.warm.modules)
    fixed_words = session.settings.warm.words - len(sys.argv[1:])
    requests = os.fdopen(os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    while True:
        _tell(session, "ready", 0)
        if not requests.readline():
            os._exit(0)
        child = os.fork()
        if not child:
            break
        _tell(session, "started", child)
        status = os.waitpid(child, 0)[1]
        _tell(session, "ended", -os.WTERMSIG(status) or os.WEXITSTATUS(status))
    requests.close()
    os.setsid()
    session.settings = load_settings(session.directory, DryRunSettings)  # now those of this trial
    assert session.settings.warm
    sys.argv[1:] = session.settings.warm.command[fixed_words:]
    announce()
    for record in written:
        session.write(record)


def _import(session: Session, modules: list[str]) -> list[NamedTuple]:
    """Returns what they wrote to the journal, which each copy must write to its own."""
    written: list[NamedTuple] = []
    vars(session)["write"] = written.append
    # Otherwise asking whether there is a card would bar every fork from using it.
    earlier = os.environ.get(_ASK_NVML)
    os.environ[_ASK_NVML] = "1"
    for name in modules:
        with suppress(Exception):
            importlib.import_module(name)
    del os.environ[_ASK_NVML]
    os.environ.update({_ASK_NVML: earlier} if earlier else {})
    del vars(session)["write"]
    gc.freeze()
    return written


def _tell(session: Session, name: str, number: int) -> None:
    path = os.path.join(session.directory, name)
    with open(f"{path}.new", "w") as file:
        file.write(str(number))
    os.rename(f"{path}.new", path)
