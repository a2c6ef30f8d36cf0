"""Notes the settings that a program leaves to a library: keys of a config, and keywords."""

from __future__ import annotations

import atexit
import inspect
import linecache
import os
import re
import sys
from contextlib import suppress
from functools import wraps
from types import ModuleType
from typing import Any, Iterator

from ...protocol.records.setting_sources import DefaultKey, DefaultKeyword
from ..runtime.callers import package_of
from ..runtime.imports import ImportWatcher
from ..runtime.session import Session

_WANTED = re.compile(r"batch|accum|checkpointing", re.I)
_OFF_IF_NONE = "gradient_checkpointing", "activation_checkpointing"  # not the saving of models
_CLASS_CALLED = re.compile(r"(?<![\w.])((?:\w+\.)*[A-Z]\w*)\(")
_MOST_CONFIGS, _DEEPEST = 20, 6
_MOST_BYTES = 64 << 10  # a larger file is data


class Defaults:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._configs: dict[str, dict[Any, Any]] = {}
        self._has_reported = False

    def watch(self, imports: ImportWatcher) -> None:
        for name in "yaml", "json":
            imports.watch(name, self._keep_loaded)
        self._session.on_first_step_ended = self._report
        atexit.register(self._report)

    def _keep_loaded(self, module: Any) -> None:
        """A library that fills in its defaults usually does so in the mapping that it has read."""
        original = getattr(module, "load", None)
        if original is None:  # a module of the user's with that name
            return

        @wraps(original)
        def load_and_keep(*arguments: Any, **keywords: Any) -> Any:
            loaded = original(*arguments, **keywords)
            with suppress(Exception):
                path = os.path.abspath(arguments[0].name)
                has_room = not self._has_reported and len(self._configs) < _MOST_CONFIGS
                is_config = type(loaded) is dict and os.path.getsize(path) <= _MOST_BYTES
                if has_room and is_config and package_of(path) == "":
                    self._configs[path] = loaded
            return loaded

        module.load = load_and_keep

    def _report(self) -> None:
        configs, self._configs = self._configs, {}
        if self._has_reported or self._session.is_trial:
            return
        self._has_reported = True
        for path, config in configs.items():
            with suppress(Exception):  # another thread may be changing it
                for keys, value in _entries(config, []):
                    self._session.write(DefaultKey(path, keys, value))
        for module in list(sys.modules.values()):
            with suppress(Exception):
                for keyword in _keywords(module) if type(module) is ModuleType else ():
                    self._session.write(keyword)


def _entries(config: dict[Any, Any], keys: list[str]) -> Iterator[tuple[list[str], int]]:
    for key, value in config.items():
        if type(key) is str and type(value) is dict and len(keys) < _DEEPEST:
            yield from _entries(value, [*keys, key])
        elif type(key) is str and type(value) in (bool, int) and _WANTED.search(key):
            yield [*keys, key], value


def _keywords(module: ModuleType) -> Iterator[DefaultKeyword]:
    """Of the libraries' classes that a module of the user's calls."""
    file = vars(module).get("__file__") or ""
    if not file.endswith(".py") or package_of(os.path.abspath(file)) != "":
        return
    for callee in sorted(set(_CLASS_CALLED.findall("".join(linecache.getlines(file))))):
        for place, parameter in enumerate(_parameters(module, callee)):
            name, value = parameter.name, parameter.default
            value = False if value is None and name in _OFF_IF_NONE else value
            if type(value) in (bool, int) and _WANTED.search(name):
                yield DefaultKeyword(os.path.abspath(file), callee, place, name, value)


def _parameters(module: ModuleType, callee: str) -> list[inspect.Parameter]:
    found: Any = module
    for name in callee.split("."):
        # Not `getattr`, with which a lazy module would import what the job never used.
        found = vars(found).get(name) if issubclass(type(found), ModuleType) else None
    with suppress(Exception):
        if issubclass(type(found), type) and package_of(inspect.getfile(found)):
            return list(inspect.signature(found).parameters.values())
    return []
