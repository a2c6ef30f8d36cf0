"""Notes that the job asks what kind of card it has: on another kind, it might go another way."""

from __future__ import annotations

import sys
from types import FrameType
from typing import Any

import torch

from ....protocol.records.places import Noted
from ...runtime.session import Session
from ..only_shown import is_only_shown

_PASSING_ON = ("get_device_capability", "get_device_name", "is_bf16_supported")
# These ask only in order to warn, or to refuse a card that the wheel does not support.
_CHECKING = ("torch.cuda", "torch.backends.cudnn", "torch.amp.autocast_mode")


def watch_architecture(session: Session) -> None:
    noted: set[str] = set()

    def note_asker(frame: FrameType, name: str) -> None:
        detail = ""
        while frame.f_back and _is_passing_on(frame):
            name, frame = frame.f_code.co_name, frame.f_back
            detail = "bfloat16" * ("bf16" in name)
        is_check = frame.f_globals.get("__name__") in _CHECKING and not _is_query(frame)
        if not is_check and detail not in noted and not is_only_shown(session, frame, name):
            noted.add(detail)
            session.write(Noted("reads-architecture", detail=detail))

    def watched(field: Any, name: str) -> property:
        def read(properties: object) -> object:
            note_asker(sys._getframe(1), name)
            return field.__get__(properties)

        return property(read)

    kind = torch._C._CudaDeviceProperties
    for name in "major", "minor", "name":
        setattr(kind, name, watched(getattr(kind, name), name))


def _is_passing_on(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__") == "torch.cuda" and frame.f_code.co_name in _PASSING_ON


def _is_query(frame: FrameType) -> bool:
    return frame.f_code.co_name.startswith(("is_", "get_"))
