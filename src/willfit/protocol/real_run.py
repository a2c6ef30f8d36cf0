"""What each process of a real job leaves in the run's directory, as JSON."""

from __future__ import annotations

from typing import NamedTuple

from .records.process import Process


class Peaks(NamedTuple):
    """The most that one process held, on its fullest GPU. A figure of 0 is not known."""

    allocated: int = 0
    reserved: int = 0
    free_without_pool: int = 0  # of the card as the process ended, had it reserved nothing


class OutOfMemory(NamedTuple):
    """PyTorch leaves a snapshot beside it, and the other frameworks only an `error`."""

    process: Process
    step: int = 0
    version: str = ""
    error: str = ""
