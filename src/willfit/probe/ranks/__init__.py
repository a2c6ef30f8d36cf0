"""Lets the ranks of a PyTorch job run together, with no network."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ..runtime.imports import ImportWatcher
from ..runtime.session import Session

if TYPE_CHECKING:
    from .link import Link


def watch_launcher(session: Session, imports: ImportWatcher) -> None:
    def replace_agent(api: Any) -> None:
        from .launcher import Launcher

        api.launch_agent = Launcher(session).launch

    imports.watch("torch.distributed.launcher.api", replace_agent)


def attach(session: Session, imports: ImportWatcher, contents: Any) -> Link:
    from .buckets import OldBuckets
    from .groups import Groups
    from .link import Link
    from .nccl import Nccl

    link = Link(session)
    Nccl(session, link, Groups(session, link, imports), contents).start()
    OldBuckets().start()
    return link
