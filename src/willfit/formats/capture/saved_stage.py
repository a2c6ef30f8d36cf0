"""A stage as a capture saves it: one flat object, with each kind of mark under a key of its own."""

from dataclasses import fields
from typing import Any, NamedTuple

from willfit.formats.capture import Note, Stage
from willfit.formats.typed_json import decode, encode
from willfit.protocol.records.marks import MARKS

_GROUPS = ("use", "covering", "setup")


def encode_stage(stage: Stage) -> dict[str, Any]:
    saved = encode(stage)
    del saved["marks"]
    for group in _GROUPS:
        saved |= encode(saved.pop(group))
    for key, kind in MARKS.items():
        saved[key] = [
            [position, *mark] if len(mark) == 1 else {"position": position, **mark._asdict()}
            for position, mark in stage.marked(kind)
        ]
    return saved


def decode_stage(saved: dict[str, Any]) -> Stage:
    grouped: dict[str, Any] = saved | dict.fromkeys(_GROUPS, saved) | {"marks": []}
    stage: Stage = decode(Stage, grouped, "stages")
    for key, kind in MARKS.items():
        items = saved.get(key, [])
        if type(items) is not list:
            raise ValueError(f"`{key}` has a wrong value")
        stage.marks += _decode_marks(kind, items, key)
    owners = stage, *(getattr(stage, group) for group in _GROUPS)
    known = {*MARKS, *(field.name for owner in owners for field in fields(owner))}
    # A later release may have saved a warning there.
    stage.notes += [Note("unknown", detail=key) for key in saved if saved[key] and key not in known]
    return stage


def _decode_marks(
    kind: type[NamedTuple], items: list[Any], key: str
) -> list[tuple[int, NamedTuple]]:
    """There may be one for every few allocations. Those are pairs of integers, and repeat."""
    is_pairs = all(type(item) is list and len(item) == 2 for item in items)
    if not is_pairs or any(type(value) is not int for _, value in items):
        return [_decode_mark(kind, item, key) for item in items]
    positions = decode(list[int], [position for position, _ in items], key)
    marks = {value: _decode_mark(kind, [0, value], key)[1] for value in {v for _, v in items}}
    return [(at, marks[value]) for at, (_, value) in zip(positions, items, strict=True)]


def _decode_mark(kind: type[NamedTuple], item: object, key: str) -> tuple[int, NamedTuple]:
    if type(item) is list and len(item) == 2 and len(kind._fields) == 1:
        item = {"position": item[0], kind._fields[0]: item[1]}
    if type(item) is not dict:
        raise ValueError(f"`{key}` has a wrong value")
    return decode(int, item.get("position"), key), decode(kind, item, key)
