"""Dataclasses and named tuples to JSON values and back, checking every type on the way in."""

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from functools import cache, partial
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

from willfit.errors import UsageError

# Annotates a `Literal` to which a later release may add. Its readers must allow for that.
OR_ANY_TEXT = object()

# For the classes that are not saved field by field.
Decoders = Mapping[type, Callable[[dict[str, Any]], Any]]

_LARGEST_INTEGER = 2**63
_hints = cache(partial(get_type_hints, include_extras=True))


def encode(value: Any) -> dict[str, Any]:
    """The `default` of json.dumps. Unlike asdict, it copies no long list."""
    return {field.name: getattr(value, field.name) for field in fields(value)}


def require_format(version: object, known: int, name: str) -> None:
    if type(version) is int and version > known:
        raise UsageError(
            f"{name} was saved by a newer willfit (format {version}; this one reads up to "
            f"{known}). Upgrade willfit to open it."
        )
    if version != known:
        raise ValueError("its format is unknown")


def decode(expected: Any, value: Any, name: str, own: Decoders | None = None) -> Any:
    """Build `expected` from parsed JSON, or raise ValueError naming the field."""
    origin, arguments = get_origin(expected), get_args(expected)
    if origin is Annotated and OR_ANY_TEXT in arguments:
        return decode(str, value, name)
    if origin is UnionType:
        return (
            None
            if value is None and NoneType in arguments
            else decode(arguments[0], value, name, own)
        )
    if origin is Literal and value in arguments:
        return value
    if origin in (list, tuple) and type(value) is list:
        if origin is list or arguments[-1] is ...:
            if arguments[0] is int and _are_integers(value):  # the long columns, quickly
                return origin(value)
            if arguments[0] is str and set(map(type, value)) <= {str}:
                return origin(value)
            return origin(decode(arguments[0], item, name, own) for item in value)
        if len(value) == len(arguments):
            return tuple(
                decode(kind, item, name, own) for kind, item in zip(arguments, value, strict=True)
            )
    if origin is dict and type(value) is dict:
        return {key: decode(arguments[1], item, name, own) for key, item in value.items()}
    if type(value) is dict and (is_dataclass(expected) or hasattr(expected, "_fields")):
        return _decode_fields(expected, value, own)
    if expected is int and _are_integers([value]):
        return value
    if expected is float and (_are_integers([value]) or _is_finite_float(value)):
        return value
    if expected in (str, bool) and type(value) is expected:
        return value
    raise ValueError(f"`{name}` has a wrong value")


def _are_integers(values: list[Any]) -> bool:
    if not set(map(type, values)) <= {int}:
        return False
    return max(max(values, default=0), -min(values, default=0)) < _LARGEST_INTEGER


def _is_finite_float(value: Any) -> bool:
    return type(value) is float and math.isfinite(value)


@cache
def _required(kind: Any) -> list[str]:
    parameters = inspect.signature(kind).parameters.values()
    return [each.name for each in parameters if each.default is each.empty]


def _decode_fields(expected: Any, value: dict[str, Any], own: Decoders | None) -> Any:
    if own and expected in own:
        return own[expected](value)
    for name in _required(expected):
        if name not in value:
            raise ValueError(f"`{name}` is missing")
    hints = _hints(expected).items()
    return expected(
        **{name: decode(hint, value[name], name, own) for name, hint in hints if name in value}
    )
