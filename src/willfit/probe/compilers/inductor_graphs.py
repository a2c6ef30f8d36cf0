"""Keeps the graphs that torch.compile has compiled, for the next check of the same job.

A kept graph must leave the card as compiling it would. So none is kept from a run whose compiler
tried candidates on the card, and none has kernels or timings: those are tuned anew in each check.
"""

from __future__ import annotations

import itertools
import os
import pickle
import sys
import threading
from contextlib import suppress
from typing import Any

import torch

from ...protocol.cache import OFFERED_GRAPHS, UNPROVED
from ...protocol.packages import is_generated
from ..runtime.callers import package_of
from ..runtime.patching import wrap
from ..runtime.session import Session
from .store import Store, key_of

_COMPILE = "compile_fx", "_compile_fx_inner"
_OF_CACHE = "iterate_over_candidates", "_write_to_local_cache"
_READ_BY_COMPILERS = ("TORCH", "PYTORCH", "TRITON", "INDUCTOR", "AOT", "CUDA", "CUBLAS")
_COUNTS = "allocation.large_pool.allocated", "segment.all.allocated", "allocated_bytes.all.current"
_SMALL_BYTES = "allocated_bytes.small_pool.allocated"
_MOST_SMALL_BYTES = 1 << 18  # constants are folded in tensors of one element


class Graphs:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._store = Store(session.directory, session.settings.cache, OFFERED_GRAPHS)
        self._unproved = os.path.join(session.directory, UNPROVED)
        self._stamps: dict[str, object] = {}
        self._compilations = 0

    def watch_compiler(self, compile_fx: Any) -> None:
        """A backward graph is compiled later, by the inner function alone."""
        codecache = sys.modules.get("torch._inductor.codecache")
        autograd = sys.modules.get("torch._functorch._aot_autograd.autograd_cache")
        caches = getattr(codecache, "FxGraphCache", 0), getattr(autograd, "AOTAutogradCache", 0)
        needed = [*itertools.product(caches, _OF_CACHE), *itertools.product([compile_fx], _COMPILE)]
        if not all(hasattr(*each) for each in needed):
            return
        for name in _COMPILE:
            wrap(compile_fx, name, self._compile)
        for cache in caches:
            self._stand_behind(cache)

    def _compile(self, original: Any, *arguments: Any, **keywords: Any) -> Any:
        self._compilations += 1
        name = f"{os.getpid()}-{threading.get_ident()}-{self._compilations}"
        mark = os.path.join(self._unproved, name)
        os.makedirs(self._unproved, exist_ok=True)
        open(mark, "w").close()
        counts, small_bytes = _use_of_card()
        try:
            return original(*arguments, **keywords)
        finally:
            new_counts, new_small_bytes = _use_of_card()
            if new_counts == counts and new_small_bytes - small_bytes <= _MOST_SMALL_BYTES:
                os.remove(mark)

    def _stand_behind(self, cache: Any) -> None:
        search, write = cache.iterate_over_candidates, cache._write_to_local_cache

        def restore_and_search(local: bool, remote: Any, key: str) -> Any:
            with suppress(Exception):  # then it is compiled
                kept = self._kept(self._key(cache, key)) if local else None
                if kept:
                    write(key, kept)
            return search(local, remote, key)

        def write_and_offer(key: str, content: bytes) -> None:
            write(key, content)
            with suppress(Exception):
                self._offer(self._key(cache, key), pickle.loads(content))

        cache.iterate_over_candidates = staticmethod(restore_and_search)
        cache._write_to_local_cache = staticmethod(write_and_offer)

    def _key(self, cache: Any, key: str) -> str:
        """PyTorch's own key leaves out most of the card, and the code of custom operators."""
        directory, script = self._session.directory, str(sys.modules["__main__"].__file__)
        with open(os.path.join(directory, "CardSettings.json"), "rb") as file:
            card = file.read()
        variables = sorted(
            (name, value.replace(directory, ""))
            for name, value in os.environ.items()
            if name.startswith(_READ_BY_COMPILERS)
        )
        job = os.path.realpath(script), self._stamp(script), sys.argv, self._session.settings.plan
        return key_of("inductor", cache.__name__, key, card, variables, job)

    def _kept(self, key: str) -> bytes | None:
        entry = self._store.get(key)
        if entry is None:
            return None
        stamps, content = pickle.loads(entry)
        if any(self._stamp(file) != stamp for file, stamp in stamps.items()):
            return None
        return bytes(content)

    def _offer(self, key: str, graph: Any) -> None:
        if type(graph).__name__ == "CompiledFxGraph" and not graph.constants:
            graph._triton_bundle = None
        elif type(graph).__name__ != "AOTAutogradResult":  # which only names its two graphs
            return
        files = _loaded_files(self._session.directory)
        stamps = {file: self._stamp(file) for file in files}
        # Or what was loaded may not be what is there now.
        if all(os.stat(file).st_ctime < self._session.settings.began for file in files):
            self._store.offer(key, pickle.dumps((stamps, pickle.dumps(graph))))

    def _stamp(self, file: str) -> object:
        if file in self._stamps:
            return self._stamps[file]
        if package_of(file) == "" and file.endswith(".py"):
            with open(file, "rb") as source:
                self._stamps[file] = key_of(source.read())
        else:
            status = os.stat(file)
            self._stamps[file] = status.st_size, status.st_mtime_ns, status.st_ctime_ns
        return self._stamps[file]


def _loaded_files(run_directory: str) -> list[str]:
    names = (getattr(module, "__dict__", {}).get("__file__") for module in [*sys.modules.values()])
    files = [name for name in names if isinstance(name, str) and not name.startswith(run_directory)]
    return [file for file in files if os.path.isfile(file) and not is_generated(file)]


def _use_of_card() -> tuple[list[int], int]:
    """What a compiler must leave as it is, and the bytes of all small requests so far."""
    devices = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    statistics = [torch.cuda.memory_stats(device) for device in devices]
    *counts, small = (sum(each[name] for each in statistics) for name in (*_COUNTS, _SMALL_BYTES))
    return counts, small
