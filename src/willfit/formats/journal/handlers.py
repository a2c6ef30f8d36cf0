"""Leads each record to the method that reads it."""

from collections.abc import Callable
from inspect import isfunction
from typing import Any, NamedTuple, TypeVar, get_type_hints

Method = TypeVar("Method", bound=Callable[[Any, Any], None])
Handler = tuple[type[NamedTuple], Callable[[Any], None]]

_kinds: dict[object, type[NamedTuple]] = {}


def reads(method: Method) -> Method:
    """Marks the method that is given each record of the class with which `record` is annotated."""
    _kinds[method] = get_type_hints(method)["record"]
    return method


def handlers_of(*readers: object) -> dict[str, Handler]:
    """By the name of the record's class."""
    return {
        kind.__name__: (kind, getattr(reader, name))
        for reader in readers
        for name, member in vars(type(reader)).items()
        if isfunction(member) and (kind := _kinds.get(member))
    }
