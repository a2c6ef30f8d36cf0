"""The probe on a real card: it applies the plan, and records the peaks and a lack of memory."""

from __future__ import annotations

import atexit
import json
import os
import re
import sys
from contextlib import suppress
from types import FrameType
from typing import Any

from ..protocol.real_run import OutOfMemory
from ..protocol.settings import RealRunSettings, load_settings
from .peaks import PeakLog
from .remedies import apply_plan
from .runtime.imports import ImportWatcher
from .runtime.process import describe_process, let_autograd_finish, uncaught_error

_OUT_OF_MEMORY = re.compile(r"out.?of.?memory|resource_?exhausted", re.I)


def start(directory: str) -> None:
    plan = load_settings(directory, RealRunSettings).plan
    imports = ImportWatcher()
    witness = _Witness(directory, PeakLog(directory, imports))
    imports.watch("torch", witness.watch)
    atexit.register(witness.finish)
    if plan:
        apply_plan(plan, imports, _real_card)


def _real_card() -> Any:
    from .remedies.torch.card import CardAccess

    return CardAccess()


class _Witness:
    """A refusal is written at once, since a worker ends without its exit handlers. It is taken
    back if the job goes on: scripts catch them, and so does PyTorch's search for a convolution."""

    def __init__(self, directory: str, peaks: PeakLog) -> None:
        self._directory, self._peaks = directory, peaks
        self._steps: dict[int, int] = {}  # of each optimizer
        self._has_written = False

    def watch(self, torch: Any) -> None:
        from torch.optim.optimizer import register_optimizer_step_post_hook

        def begin() -> None:
            atexit.register(let_autograd_finish)
            if torch.cuda.get_allocator_backend() == "native":
                torch.cuda.memory._record_memory_history("state", "state", "python")
                torch._C._cuda_attach_out_of_memory_observer(self._refused)

        def stepped(optimizer: Any, *arguments: object) -> None:
            if not torch.compiler.is_compiling():
                steps = self._steps[id(optimizer)] = self._steps.get(id(optimizer), 0) + 1
                self._take_back()
                if not steps & (steps - 1):  # ever more rarely, so that steps stay as fast
                    self._peaks.save_torch()

        torch.cuda._lazy_call(begin)  # starting CUDA now would bar forked workers from it
        register_optimizer_step_post_hook(stepped)

    def _refused(self, device: int, requested: int, limit: int, free: int) -> None:
        import pickle

        torch = sys.modules["torch"]
        snapshot = torch.cuda.memory._snapshot()
        refusal = {"action": "oom", "size": requested, "device_free": free, "frames": _stack()}
        snapshot["device_traces"] = [[]] * device + [[refusal]]
        self._write("snapshot", pickle.dumps(snapshot))
        self._describe(step=max(self._steps.values(), default=0), version=str(torch.__version__))

    def _describe(self, step: int = 0, version: str = "", error: str = "") -> None:
        failure = OutOfMemory(describe_process(forked=False), step, version, error)
        self._write("failure", json.dumps(failure).encode())

    def _path(self, kind: str) -> str:
        return os.path.join(self._directory, f"{os.getpid()}.{kind}")

    def _write(self, kind: str, data: bytes) -> None:
        with suppress(OSError), open(self._path(kind), "wb") as file:
            self._has_written = True
            file.write(data)

    def _take_back(self) -> None:
        if self._has_written:
            self._has_written = False
            with suppress(OSError):
                os.unlink(self._path("failure"))

    def finish(self) -> None:
        text = uncaught_error()
        if text and not _OUT_OF_MEMORY.search(text):
            self._take_back()
        elif text and not self._has_written:
            self._describe(error=text)


def _stack() -> list[dict[str, object]]:
    """Autograd's thread runs little Python, so the thread that waits for it is added."""
    tops: list[FrameType | None] = [sys._getframe(1).f_back]
    if sys.modules["torch"]._C._current_graph_task_id() != -1:
        waiting = list(sys._current_frames().values())
        tops += [top for top in waiting if top.f_code.co_name == "_engine_run_backward"][:1]
    frames: list[dict[str, object]] = []
    for frame in tops:
        while frame is not None:
            code = frame.f_code
            frames.append(
                {"filename": code.co_filename, "line": frame.f_lineno, "name": code.co_name}
            )
            frame = frame.f_back
    return frames
