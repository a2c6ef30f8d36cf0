"""Turns a snapshot's stacks into sites. They are all it has to tell phases and kinds by."""

import re
from typing import Any

from willfit.formats.capture import STANDARD_LIBRARY, Frame, Site, Stage
from willfit.protocol.kinds import Phase
from willfit.protocol.packages import installed_package

_DEEPEST = 400
_LONGEST_NAME = 300
_STANDARD = re.compile(r"/lib/python[\d.]+/|/Lib/|^<(?!ipython|string|stdin)")
_SAVING = {"save", "save_pretrained", "save_checkpoint", "state_dict"}
_LOADING = {"load", "from_pretrained", "load_state_dict"}
_EVALUATING = {"eval", "evaluate", "evaluation", "validate", "validation", "predict", "generate"}


class Stacks:
    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._frames: dict[int, int | None] = {}  # by the id of the snapshot's own record
        self._frame_numbers: dict[Frame, int] = {}
        self._stacks: dict[int, tuple[int, ...]] = {}  # by the id of the snapshot's own list
        self._landmarks: dict[tuple[int, ...], tuple[Phase | None, str]] = {}
        self._sites: dict[Site, int] = {}
        self._phase: Phase = "load"

    def site(self, records: Any) -> int:
        """Call it in the order of the allocations: loose tensor code continues the phase before."""
        if type(records) is not list:
            return 0
        if id(records) not in self._stacks:
            numbers = map(self._frame, records[:_DEEPEST])
            self._stacks[id(records)] = tuple(number for number in numbers if number is not None)
        stack = self._stacks[id(records)]
        if stack not in self._landmarks:
            self._landmarks[stack] = _landmarks([self._stage.frames[index] for index in stack])
        phase, kind = self._landmarks[stack]
        if phase is None and all(self._stage.frames[i].package == "willfit" for i in stack):
            # Autograd's threads run no Python.
            phase = "backward" if self._phase in ("forward", "backward") else None
        self._phase = phase or ("load" if self._phase in ("backward", "optimizer") else self._phase)
        site = Site(stack, self._phase, kind=kind)
        if site not in self._sites:
            self._sites[site] = len(self._stage.sites)
            self._stage.sites.append(site)
        return self._sites[site]

    def _frame(self, record: Any) -> int | None:
        if id(record) not in self._frames:
            frame = _python_frame(record)
            if frame and frame not in self._frame_numbers:
                self._frame_numbers[frame] = len(self._stage.frames)
                self._stage.frames.append(frame)
            self._frames[id(record)] = self._frame_numbers[frame] if frame else None
        return self._frames[id(record)]


def _python_frame(record: Any) -> Frame | None:
    """Its source is not read: a stranger's snapshot could name any file on this machine."""
    if type(record) is not dict:
        return None
    file, line, name = record.get("filename"), record.get("line"), record.get("name")
    if type(file) is not str or type(name) is not str or type(line) is not int:
        return None
    file = file[-_LONGEST_NAME:].replace("\\", "/")
    if not (file.endswith(".py") or file.startswith("<")) or not 0 <= line < 1 << 31:
        return None
    package = "willfit" if "/willfit/probe/" in file else installed_package(file)
    if not package and _STANDARD.search(file):
        package = STANDARD_LIBRARY
    return Frame(file, line, name[:_LONGEST_NAME], package)


def _landmarks(frames: list[Frame]) -> tuple[Phase | None, str]:
    """Frames come innermost first, and the innermost landmark wins."""
    words = {word for frame in frames for word in frame.function.split("_")}
    for frame in frames:
        if "torch/nn/modules/" in frame.file and frame.function in ("_apply", "__init__"):
            return "load", "weights"
        if frame.function == "_init_group":
            return "optimizer", "optimizer"
        if "torch/optim/" in frame.file:
            return "optimizer", ""
        if frame.function in ("backward", "_engine_run_backward"):
            return "backward", ""
        if frame.function in ("forward", "_call_impl"):
            return "evaluation" if words & _EVALUATING else "forward", ""
        if frame.function in _SAVING | _LOADING:
            return "save" if frame.function in _SAVING else "load", ""
    return None, ""
