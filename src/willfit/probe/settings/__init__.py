"""Tells `fix` where a program gets its settings from."""

from __future__ import annotations

from ..runtime.imports import ImportWatcher
from ..runtime.session import Session
from .defaults import Defaults
from .files import watch_files
from .images import watch_images
from .parsers import Parsers


def watch_settings(session: Session, imports: ImportWatcher) -> None:
    watch_images(session, imports)
    if session.settings.finds_settings:
        Parsers(session).watch(imports)
        Defaults(session).watch(imports)
        watch_files(session)
