"""Keeps the bytecode of installed modules that have none, since a dry run's own is thrown away.

The user's own files are left out. They are few, and may hold secrets.
"""

from __future__ import annotations

import marshal
import sys
from importlib.machinery import SourceFileLoader
from typing import Any

from ..runtime.callers import package_of
from ..runtime.patching import wrap
from .store import Store, key_of


def keep_bytecode(store: Store, writes_are_lost: bool) -> None:
    options = sys.flags.optimize, sys._xoptions

    def compile_source(original: Any, loader: Any, source: Any, *rest: Any, **keywords: Any) -> Any:
        is_import = type(source) is bytes and len(rest) == 1 and not keywords
        if not (is_import and _is_installed(rest[0])):
            return original(loader, source, *rest, **keywords)
        key = key_of("bytecode", options, rest[0], source)
        kept = store.get(key)
        if kept is not None:
            return marshal.loads(kept)
        code = original(loader, source, *rest)
        store.offer(key, marshal.dumps(code))
        return code

    def write_beside_source(original: Any, loader: Any, path: Any, *rest: Any) -> None:
        if not (type(loader) is SourceFileLoader and _is_installed(path)):
            original(loader, path, *rest)

    wrap(SourceFileLoader, "source_to_code", compile_source)
    if writes_are_lost and hasattr(SourceFileLoader, "_cache_bytecode"):
        wrap(SourceFileLoader, "_cache_bytecode", write_beside_source)


def _is_installed(path: object) -> bool:
    return isinstance(path, str) and path.startswith("/") and package_of(path) != ""
