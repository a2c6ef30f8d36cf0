"""Gives early stopping endless patience, since the scores that it judges are made up."""

from __future__ import annotations

import gc
import re
from typing import Any

from ...protocol.records.places import Noted
from ..runtime.session import Session

_EARLY_STOPPER = re.compile(r"EarlyStop(ping|per)?(Callback|Hook|Monitor|Handler)?$")
_ENDLESS = 1 << 40


class _Patience:
    def __init__(self, session: Session, name: str) -> None:
        self._session, self._name = session, name
        self._noted = False

    def __get__(self, stopper: Any, kind: Any = None) -> int:
        if stopper is not None and not self._noted:
            self._noted = True
            self._session.write(Noted("patience", detail=type(stopper).__name__))
        return _ENDLESS

    def __set__(self, stopper: Any, value: object) -> None:
        vars(stopper)[self._name] = value


def disarm_stoppers(session: Session) -> None:
    pending, seen = [object], {id(object)}
    while pending:
        kinds: list[Any] = type.__subclasses__(pending.pop())
        kinds = [kind for kind in kinds if id(kind) not in seen]
        seen.update(map(id, kinds))
        pending += kinds
        for kind in kinds:
            if _EARLY_STOPPER.search(kind.__name__):
                _disarm(session, kind)


def _disarm(session: Session, kind: Any) -> None:
    constructors = [vars(base).get("__init__") for base in kind.__mro__]
    used = [n for f in constructors for n in getattr(getattr(f, "__code__", None), "co_names", ())]
    names = {name for name in used if name.endswith("patience")}
    if not names and any(type(user) is kind for user in gc.get_referrers(kind)):
        session.write(Noted("stops-early", detail=kind.__name__))
    for name in names:
        if not isinstance(vars(kind).get(name), _Patience) and kind.__dictoffset__:
            setattr(kind, name, _Patience(session, name))
