"""Compiles a Triton kernel only as far as can change what the host does. Its code never runs.

What the host learns of a kernel is its metadata. The shared memory decides whether it can be
loaded, and so which candidates an autotuner tries, and its scratch is allocated at each launch.
"""

from __future__ import annotations

import json
import math
import os
import re
import sys
import threading
from functools import partial
from typing import Any, Callable

from ..runtime.patching import wrap
from .store import Store, key_of

_STAGES = ["ttir", "ttgir", "llir", "ptx", "cubin"]
_STAND_IN = b"willfit's stand-in for a kernel"
_NAME = re.compile(r"tt\.func public @(\w+)\(")

# Only the assembler can tell whether a card has these instructions.
_RISKY = re.compile(r"inline_asm|[<x ]f8E")
_RISKY_BEFORE_AMPERE = re.compile(r"bf16|tt\.dot")
_OLDEST_CARD, _AMPERE = 70, 80

# Inductor's loops over elements need no scratch, and far less shared memory than any card has.
_INDUCTORS_LOOP = re.compile(r"triton_($|(poi|red|per|for)_)")
_OPERATION = re.compile(r"(?<![\w!])tt\.(\w+)")
_SIMPLE_OPERATIONS = {
    *("func", "return", "divisibility", "get_program_id", "get_num_programs", "make_range"),
    *("splat", "broadcast", "expand_dims", "reshape", "addptr", "load", "store", "atomic_rmw"),
    *("reduce", "bitcast", "extern_elementwise", "assert", "mulhiui", "precise_divf"),
    *("precise_sqrt", "clampf"),
}
_SHAPE = re.compile(r"tensor<((?:\d+x)+)")
_MOST_ELEMENTS = 4096
_NEEDS_NOTHING = {
    **dict.fromkeys(["shared", "tmem_size", "global_scratch_size", "profile_scratch_size"], 0),
    **dict.fromkeys(["global_scratch_align", "profile_scratch_align"], 1),
    "tensordesc_meta": [],
    "cluster_dims": [1, 1, 1],
}

Stage = Callable[[Any, "dict[str, Any]"], Any]


class Kernels:
    def __init__(self, store: Store, capability: int) -> None:
        self.store, self.capability = store, capability
        # What the stages add to the metadata. One real kernel shows that, and that they work here.
        self.fields: set[str] | None = None
        self.this_thread = threading.local()

    def attach(self, backend: Any) -> None:
        wrap(backend, "add_stages", self._add_stages)
        wrap(sys.modules["triton._C.libtriton"].llvm, "optimize_module", self._optimize)

    def _add_stages(
        self, original: Any, backend: Any, stages: Any, *rest: Any, **keywords: Any
    ) -> None:
        original(backend, stages, *rest, **keywords)
        if list(stages) == _STAGES and os.environ.get("TRITON_ALWAYS_COMPILE", "0") == "0":
            kernel = _Kernel(self)
            stages.update({name: partial(kernel.run, name, run) for name, run in stages.items()})

    def _optimize(self, original: Any, *arguments: Any, **keywords: Any) -> None:
        if not getattr(self.this_thread, "wants_no_code", False):
            original(*arguments, **keywords)


class _Kernel:
    def __init__(self, kernels: Kernels) -> None:
        self._kernels = kernels
        self._stages = _STAGES  # those that are really run
        self._given: dict[str, Any] | None = None

    def run(self, name: str, stage: Stage, source: Any, metadata: dict[str, Any]) -> Any:
        result: Any = _STAND_IN if name == "cubin" else ""
        if name in self._stages:
            self._kernels.this_thread.wants_no_code = "ptx" not in self._stages
            try:
                result = stage(source, metadata)
            finally:
                self._kernels.this_thread.wants_no_code = False
        if name == "ttir":
            self._plan(str(result), metadata)
        elif name == "cubin" and self._given is not None:
            self._keep(self._given, metadata)
        return result

    def _plan(self, text: str, metadata: dict[str, Any]) -> None:
        kernels, name = self._kernels, _NAME.search(text)
        if not name or metadata.get("ir_override"):
            return
        fields = kernels.fields
        is_safe = fields is not None and not _is_risky(text, metadata, kernels.capability)
        if fields and is_safe and fields <= set(_NEEDS_NOTHING) and _is_simple(name[1], text):
            self._stages = []
            metadata.update({field: _NEEDS_NOTHING[field] for field in fields}, name=name[1])
            return
        for is_whole in (True, False) if is_safe else (True,):
            kept = kernels.store.get(_key(metadata, is_whole))
            if kept is not None:
                self._stages = []
                self._learn(json.loads(kept), is_whole)
                metadata.update(json.loads(kept))
                return
        self._given = dict(metadata)
        if is_safe:
            self._stages, metadata["name"] = ["ttgir", "llir"], name[1]

    def _keep(self, given: dict[str, Any], metadata: dict[str, Any]) -> None:
        added = {k: v for k, v in metadata.items() if k not in given or given[k] != v}
        is_whole = "cubin" in self._stages
        self._learn(added, is_whole)
        self._kernels.store.offer(_key(given, is_whole), json.dumps(added, default=vars).encode())

    def _learn(self, added: dict[str, Any], is_whole: bool) -> None:
        if is_whole and self._kernels.fields is None:
            self._kernels.fields = set(added) - {"name", "num_warps"}


def _key(metadata: dict[str, Any], is_whole: bool) -> str:
    """Triton's own hash covers its build, the card, the source, the arguments and the options."""
    return key_of("triton", metadata["hash"], is_whole)


def _is_risky(text: str, metadata: dict[str, Any], capability: int) -> bool:
    if capability < _OLDEST_CARD or metadata.get("maxnreg") or _RISKY.search(text):
        return True
    return capability < _AMPERE and bool(_RISKY_BEFORE_AMPERE.search(text))


def _is_simple(name: str, text: str) -> bool:
    if not _INDUCTORS_LOOP.match(name) or not set(_OPERATION.findall(text)) <= _SIMPLE_OPERATIONS:
        return False
    shapes = (map(int, sizes.split("x")[:-1]) for sizes in set(_SHAPE.findall(text)))
    return all(math.prod(shape) <= _MOST_ELEMENTS for shape in shapes)
