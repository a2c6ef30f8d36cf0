"""Notes the modules that a program loads, the configs that it reads and the caches it finds."""

from __future__ import annotations

import builtins
import io
import os
import pathlib
import re
from contextlib import suppress
from functools import wraps
from importlib.machinery import SourceFileLoader
from typing import Any, Callable

from ...protocol.records.setting_sources import CacheFound, ConfigRead, ModuleLoaded
from ..runtime.callers import package_of
from ..runtime.session import Session

_CONFIG = re.compile(r"\.(ya?ml|json[c5]?|toml|ini|cfg|conf(ig)?|gin|txt|env|properties|py)$", re.I)
_CACHE = re.compile(r"(cache|processed|tokenized)[^/]*(/[^/]*)?$|\.(hdf5|np[yz]|pkl|pickle)$", re.I)
_NOT_THE_PROGRAMS = re.compile(
    r"^/(proc|sys|dev|etc|usr)/|/\.(cache|config|local|keras)/|__pycache"
)
_MOST_FILES = 200


def watch_files(session: Session) -> None:
    noted: set[tuple[object, str]] = set()

    def note(kind: type[ConfigRead | CacheFound], file: Any, pattern: re.Pattern[str]) -> None:
        with suppress(Exception):
            path = os.path.abspath(os.fsdecode(file))
            if pattern.search(path) and len(noted) < _MOST_FILES and (kind, path) not in noted:
                is_ours = path.startswith(session.directory) or _NOT_THE_PROGRAMS.search(path)
                if not is_ours and package_of(path) == "":
                    noted.add((kind, path))
                    session.write(kind(path))

    def noting_configs(original: Callable[..., Any]) -> Any:
        @wraps(original)
        def open_and_note(file: Any, mode: str = "r", *arguments: Any, **keywords: Any) -> Any:
            opened = original(file, mode, *arguments, **keywords)
            if "r" in mode and not isinstance(file, int):
                note(ConfigRead, file, _CONFIG)
            return opened

        return _Unbound(open_and_note)

    def noting_caches(original: Callable[..., Any]) -> Any:
        @wraps(original)
        def look_and_note(path: Any, *arguments: Any, **keywords: Any) -> Any:
            exists = original(path, *arguments, **keywords)
            if exists:
                note(CacheFound, path, _CACHE)
            return exists

        return look_and_note

    get_code = SourceFileLoader.get_code

    def get_code_and_note(loader: Any, fullname: str) -> Any:
        if package_of(loader.path) is not None:
            session.write(ModuleLoaded(fullname, os.path.abspath(loader.path)))
        return get_code(loader, fullname)

    vars(builtins)["open"] = vars(io)["open"] = noting_configs(io.open)
    setattr(SourceFileLoader, "get_code", get_code_and_note)  # noqa: B010
    for owner, names in (os.path, "exists isfile isdir"), (pathlib.Path, "exists is_file is_dir"):
        for name in names.split():
            setattr(owner, name, noting_caches(getattr(owner, name)))
    accessor = getattr(pathlib, "_NormalAccessor", None)
    if accessor is not None and accessor.open is not os.open:  # Python 3.10 has kept the original
        accessor.open = io.open


class _Unbound:
    """Like a built-in, it does not become a method when a class holds it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        wraps(function)(self)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self._function(*arguments, **keywords)
