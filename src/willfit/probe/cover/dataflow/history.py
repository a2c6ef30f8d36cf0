"""What has happened to each statement in this run."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .syntax import Statement


class StatementHistory:
    def __init__(self) -> None:
        self.ran: set[Statement] = set()
        self.tried: set[Statement] = set()  # by a side trial
        self.model_loops: set[Statement] = set()  # the loops in which the model has been called
