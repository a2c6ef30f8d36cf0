"""Calls back around the import of chosen modules, whenever the script gets to them."""

from __future__ import annotations

import sys
from types import ModuleType
from typing import Any, Callable


class ImportWatcher:
    """It wraps the search itself: trackers put finders of their own first in sys.meta_path."""

    def __init__(self) -> None:
        self._callbacks: dict[str, tuple[Callable[[Any], None], Callable[[], None] | None]] = {}
        machinery: Any = sys.modules["_frozen_importlib"]
        self._search = machinery._find_spec
        for module in machinery, sys.modules.get("importlib.util"):
            if hasattr(module, "_find_spec"):
                vars(module)["_find_spec"] = self._find_spec

    def watch(
        self, name: str, after: Callable[[Any], None], before: Callable[[], None] | None = None
    ) -> None:
        """Those who watch one module are called in the order in which they asked."""
        if name in self._callbacks:
            first, before = self._callbacks[name]

            def both(module: Any) -> None:
                first(module)
                after(module)

            self._callbacks[name] = both, before
        elif name in sys.modules:
            after(sys.modules[name])
        else:
            self._callbacks[name] = after, before

    def _find_spec(self, name: str, *arguments: Any) -> Any:
        spec = self._search(name, *arguments)
        if name not in self._callbacks or spec is None or not hasattr(spec.loader, "exec_module"):
            return spec
        execute = spec.loader.exec_module

        def execute_and_call_back(module: ModuleType) -> None:
            # Some loaders serve many modules, and a module may be searched for more than once.
            callbacks = self._callbacks.pop(name, None) if module.__name__ == name else None
            if callbacks is None:
                execute(module)
                return
            after, before = callbacks
            if before:
                before()
            try:
                execute(module)
            except BaseException:
                self._callbacks[name] = callbacks  # the script may try again
                raise
            spec.loader.exec_module = execute
            after(sys.modules.get(name, module))

        spec.loader.exec_module = execute_and_call_back
        return spec
