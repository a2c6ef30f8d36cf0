"""Keeps the Python extensions that Triton builds with a C compiler, to reach the driver."""

from __future__ import annotations

import os
import sysconfig
from typing import Any

from ..runtime.patching import wrap
from .store import Store, key_of


def keep_modules(build: Any, store: Store) -> None:
    """Triton's own key has the folder of libcuda in it, which is new in each run."""

    def build_once(
        original: Any, name: str, source: str, folder: str, folders: Any, *rest: Any, **more: Any
    ) -> Any:
        with open(source, "rb") as file:
            setting = build.__file__, os.stat(build.__file__).st_mtime_ns, os.environ.get("CC")
            key = key_of("triton-module", setting, name, file.read(), rest, more)
        kept = store.get(key)
        if kept is None:
            path = original(name, source, folder, folders, *rest, **more)
            with open(path, "rb") as file:
                store.offer(key, file.read())
            return path
        path = os.path.join(folder, name + sysconfig.get_config_var("EXT_SUFFIX"))
        with open(path, "wb") as copy:
            copy.write(kept)
        return path

    wrap(build, "_build", build_once)
