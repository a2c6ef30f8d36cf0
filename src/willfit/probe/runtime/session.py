"""This process's link to the run: the launcher's settings, and the journal."""

from __future__ import annotations

import ctypes
import json
import os
import sys
from contextlib import suppress
from typing import Any, Callable, NoReturn


class Session:
    def __init__(self, run_directory: str) -> None:
        with open(os.path.join(run_directory, "settings.json")) as file:
            settings = json.load(file)
        self.capacity: int = settings["capacity"]
        self.available: int = settings["available"]
        self.capability: int = settings["capability"]
        self.hard: bool = settings["hard"]
        self.gpus: int = settings["gpus"]
        self.ranks: str = settings["ranks"]
        self.steps: int | None = settings["steps"]
        self.skips: bool = settings["skips"]
        self.jumps: bool = settings["jumps"]
        self.patience: float = settings["patience"]
        self.timeout: float = settings["timeout"]
        self.allows_every_host: bool = settings["allows_every_host"]
        self.protected: bool = settings["protected"]
        self.finds_settings: bool = settings["finds_settings"]
        self.longest_side: int = settings["longest_side"]
        self.warm: dict[str, Any] | None = settings["warm"]
        self.plan: dict[str, Any] | None = settings["plan"]
        self.studies: str = settings["studies"]
        self.began: float = settings["began"]
        self.directory = run_directory
        self.is_trial = False
        self.on_made_up_value: list[Callable[[], None]] = []
        self.on_eager_work: Callable[[], None] = lambda: None
        self.on_leaving: Callable[[], None] = lambda: None
        # PyDLL keeps the GIL, so no other thread runs between a decision and its line.
        self.library = ctypes.PyDLL(os.path.join(run_directory, "libcuda.so.1"))

    def write(self, *fields: object) -> None:
        self.library.willfit_journal(json.dumps(fields).encode() + b"\n")

    def site(self) -> int:
        """The number by which the journal knows where the script is."""
        return int(self.library.willfit_site())

    def held_back(self, kind: str, subject: str) -> None:
        self.write("held-back", kind, subject)

    def leave(self, code: int) -> NoReturn:
        """End the process at once, so that no handler saves a half-trained model."""
        self.on_leaving()
        for stream in sys.stdout, sys.stderr:
            with suppress(Exception):
                stream.flush()
        os._exit(code)
