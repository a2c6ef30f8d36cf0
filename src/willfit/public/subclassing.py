"""Turns a plain result into its public subclass."""

from typing import Any, TypeVar

Subclass = TypeVar("Subclass")


def as_subclass(subclass: type[Subclass], plain: object, **parts: Any) -> Subclass:
    """`parts` take the place of the fields that hold results themselves."""
    return subclass(**vars(plain) | parts)
