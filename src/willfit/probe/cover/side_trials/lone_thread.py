"""Only the thread that forks lives on in a trial, so a wait for any other would never end."""

from __future__ import annotations

import queue
import sys
import threading
from typing import Any, Callable

_LOG_WRITERS = ("tensorboard.",)  # their threads only write files, which a trial may not do


def do_without_other_threads(end_trial: Callable[[str], Any]) -> None:
    wait = threading.Condition.wait

    def wait_or_end(condition: Any, timeout: float | None = None) -> bool:
        if timeout is None and threading.active_count() == 1:
            end_trial("waited for another thread")
        return wait(condition, timeout)

    threading.Condition.wait = wait_or_end  # type: ignore[method-assign,assignment]
    for name in "put", "join":
        setattr(queue.Queue, name, _unless_logging(getattr(queue.Queue, name)))


def _unless_logging(method: Any) -> Any:
    def call(*arguments: Any, **keywords: Any) -> Any:
        is_log = sys._getframe(1).f_globals.get("__name__", "").startswith(_LOG_WRITERS)
        return None if is_log else method(*arguments, **keywords)

    return call
