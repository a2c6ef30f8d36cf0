"""Holds back what a dry run would publish, in a way that lets the script go on."""

from __future__ import annotations

import traceback
from functools import partial
from typing import Any, Callable

from ...protocol.records.places import Noted
from ..runtime.imports import ImportWatcher
from ..runtime.session import Session
from . import downloads, huggingface, requests, trackers
from .guard import Guard


def hold_back(session: Session, imports: ImportWatcher) -> None:
    guard = Guard(session)
    for name, guarding in [*requests.PATCHES.items(), *downloads.PATCHES.items()]:
        imports.watch(name, partial(_apply, partial(guarding, guard), session))
    for name, patch in [*huggingface.PATCHES.items(), *trackers.PATCHES.items()]:
        imports.watch(name, partial(_apply, partial(patch, session), session))


def _apply(patch: Callable[[Any], None], session: Session, module: Any) -> None:
    try:
        patch(module)
    except (AttributeError, ImportError):
        # A release that we do not know, or the user's own module of that name. Its requests are
        # still held back, though less gently.
        session.write(Noted("probe-error", detail=traceback.format_exc()))
