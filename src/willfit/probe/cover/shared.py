"""What a process has one of, however many frameworks it imports."""

from __future__ import annotations

from .clock import Clock, Sleepers
from .dataflow.history import StatementHistory


class SharedState:
    """Made before the script starts."""

    def __init__(self) -> None:
        self.clock, self.sleepers, self.history = Clock(), Sleepers(), StatementHistory()
