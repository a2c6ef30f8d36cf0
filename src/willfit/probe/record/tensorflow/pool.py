"""Reads how the script has set TensorFlow's pool up, from whatever first makes a device."""

from __future__ import annotations

import os
from typing import Any, Callable

from ....protocol.records.process import FrameworkUsed
from ...runtime.patching import wrap
from ...runtime.session import Session
from ..bfc.allocator import describe_pool
from .release import Release


def watch_pool(session: Session, release: Release, before_start: Callable[[], None]) -> None:
    def configure(config: Any) -> None:
        before_start()
        if os.environ.get("TF_GPU_ALLOCATOR") in ("cuda_malloc", "cuda_malloc_async"):
            session.write(FrameworkUsed(*release.described, "allocator TF_GPU_ALLOCATOR"))
            session.leave(1)
        options = config.gpu_options if config is not None else None
        grows = bool(options and options.allow_growth)
        forced = os.environ.get("TF_FORCE_GPU_ALLOW_GROWTH")
        devices = options.experimental.virtual_devices if options else ()
        limits = [limit for device in devices for limit in device.memory_limit_mb]
        fraction = options.per_process_gpu_memory_fraction if options else 0.0
        if os.environ.get("TF_DEVICE_MIN_SYS_MEMORY_IN_MB", "").isdecimal() and not release.is_old:
            fraction = 0.0  # a reserve that is asked for overrides it
        describe_pool(
            session,
            "tensorflow",
            grows=forced == "true" if forced in ("true", "false") else grows,
            fraction=fraction,
            fixed_bytes=int(limits[0]) << 20 if limits else 0,
        )

    def start_context(original: Any, context: Any) -> Any:
        if context._context_handle is None:
            configure(context.config)
        return original(context)

    def start_session(
        original: Any, self: Any, target: str = "", graph: Any = None, config: Any = None
    ) -> None:
        configure(contexts.context().config if config is None else config)
        original(self, target, graph, config)

    def list_devices(original: Any, *arguments: Any, **keywords: Any) -> Any:
        configure(next(iter([*arguments, *keywords.values()]), None))
        return original(*arguments, **keywords)

    contexts = release.module("eager.context")
    wrap(contexts.Context, "ensure_initialized", start_context)
    wrap(release.module("client.session").BaseSession, "__init__", start_session)
    wrap(release.module("client.device_lib"), "list_local_devices", list_devices)
