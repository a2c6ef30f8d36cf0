"""Attaches the recorder to JAX, once the script has imported it.

Other frameworks import it by the way. So nothing is held against it until it trains.
"""

from __future__ import annotations

import ctypes
import glob
import importlib.util
import os
import re
from typing import TYPE_CHECKING, Any

import jax
from jax._src import hardware_utils, xla_bridge
from jax._src.interpreters import ad

from ....protocol.records.process import FrameworkImported, FrameworkUsed, TrainsOnHost
from ...runtime.patching import wrap
from ...runtime.session import Session
from ..bfc.allocator import describe_pool, watch_allocator
from ..bfc.symbols import Symbols
from ..bfc.xla import Programs

if TYPE_CHECKING:
    from .recorder import JaxRecorder

_OLDEST_RELEASE = (0, 6)
_OLDEST_CARD_OF_CUDA_13 = 75
_USUAL_FRACTION = 0.75
_ALLOCATOR = "XLA_PYTHON_CLIENT_ALLOCATOR"


def attach(session: Session) -> JaxRecorder | None:
    """None if this JAX cannot use the card."""
    plugin = _find_plugin()
    cuda = re.findall(r"xla_cuda(\d+)", plugin)[-1] if plugin else ""
    problem = "" if plugin else "no-cuda"
    if tuple(map(int, re.findall(r"\d+", jax.__version__)[:2])) < _OLDEST_RELEASE:
        problem = "too-old"
    programs, recorder = Programs(session), None
    if not problem:
        from .calls import watch_calls
        from .recorder import JaxRecorder

        recorder = JaxRecorder(session, programs)
        try:
            watch_calls(recorder)
        except AttributeError:
            problem, recorder = "unknown-build", None
    described = "jax", jax.__version__, cuda
    session.write(FrameworkImported(*described, problem, _architectures(cuda)))
    _stop_training_on_host(session)
    if recorder is None:
        return None

    def start_backends(original: Any) -> Any:
        if not xla_bridge._backends:
            programs.set_flags()
            trouble = _prepare_card(session, plugin)
            if trouble:
                session.write(FrameworkUsed(*described, trouble))
                session.leave(1)
        return original()

    recorder.start()
    session.library.willfit_serve_by_name(False)
    if hasattr(hardware_utils, "has_visible_nvidia_gpu"):  # it looks for the driver's files
        hardware_utils.has_visible_nvidia_gpu = lambda: True
    wrap(xla_bridge, "backends", start_backends)
    return recorder


def _architectures(cuda: str) -> str:
    """XLA compiles for any card that both JAX and its CUDA accept."""
    oldest = getattr(xla_bridge, "MIN_COMPUTE_CAPABILITY", 0)
    if int(cuda or 0) >= 13:
        oldest = max(oldest, _OLDEST_CARD_OF_CUDA_13)
    return f"compute_{oldest}" if cuda and oldest else ""


def _find_plugin() -> str:
    spec = importlib.util.find_spec("jax_plugins")
    folders = spec.submodule_search_locations or () if spec else ()
    found = [glob.glob(os.path.join(each, "xla_cuda*", "xla_cuda_plugin.so")) for each in folders]
    return max((path for paths in found for path in paths), default="")


def _prepare_card(session: Session, plugin: str) -> str:
    """Returns what stands in the way, if anything does."""
    variables = os.environ
    if variables.get(_ALLOCATOR, "default").lower() not in ("default", "bfc"):
        return f"allocator {_ALLOCATOR}"
    fraction = variables.get("XLA_CLIENT_MEM_FRACTION") or variables.get(
        "XLA_PYTHON_CLIENT_MEM_FRACTION"
    )
    grows = variables.get("XLA_PYTHON_CLIENT_PREALLOCATE") in ("false", "False", "0")
    describe_pool(session, "jax", grows, float(fraction or _USUAL_FRACTION))
    try:
        watch_allocator(session, Symbols(plugin), "jax")
    except (LookupError, OSError):
        return "unknown-build"
    return ""


def _stop_training_on_host(session: Session) -> None:
    """Rather than let the script train for real on the CPU."""
    peak = ctypes.c_size_t.in_dll(session.library, "willfit_peak_allocated")

    def backward(original: Any, *arguments: Any, **keywords: Any) -> Any:
        if not peak.value and jax.default_backend() == "cpu":
            session.write(TrainsOnHost("jax"))
            session.leave(1)
        return original(*arguments, **keywords)

    for name in [name for name in vars(ad) if re.fullmatch(r"backward_pass\d*", name)]:
        wrap(ad, name, backward)
