"""Keeps the probe's own work from torch.compile, and from the modes that a script has entered."""

from __future__ import annotations

from typing import Any

import torch

_native: Any = torch._C
_Key = _native.DispatchKey
_compiler = torch._C._dynamo.eval_frame
set_compiler = _compiler.set_eval_frame


def hide_from_compiler(function: Any) -> None:
    """Old releases hide only the function itself, which must then call `set_compiler(None)`."""
    if hasattr(_compiler, "set_code_exec_strategy"):
        skip = _compiler._FrameAction.SKIP
        strategy = _compiler._FrameExecStrategy(skip, skip)
        _compiler.set_code_exec_strategy(function.__code__, strategy)
    else:
        _compiler.skip_code(function.__code__)


_HOST_KEYS = _native.DispatchKeySet(_Key.BackendSelect)
_MODES = (
    "AutogradFunctionality AutogradOther AutocastCPU AutocastCUDA Python PythonTLSSnapshot "
    "PreDispatch Functionalize"
)
_NOT_ON_HOST = _native.DispatchKeySet(_Key.ADInplaceOrView)
for _name in _MODES.split():
    _NOT_ON_HOST = _NOT_ON_HOST | _native.DispatchKeySet(getattr(_Key, _name))


def plainly() -> Any:
    """A context for our own work on the host, outside whatever modes the script has entered."""
    return _native._ForceDispatchKeyGuard(_HOST_KEYS, _NOT_ON_HOST)
