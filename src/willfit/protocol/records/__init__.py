"""The lines of a journal, which the virtual card and the probe write as a job runs.

Each is a JSON array: the name of a class in this package, and then its fields. A journal is private
to one run, so it has no version. Sites, stacks and frames go by the writer's own numbers.
"""

from __future__ import annotations

import json
import re
from typing import NamedTuple, TypeVar

Record = TypeVar("Record", bound="NamedTuple")


def line_of(record: NamedTuple) -> bytes:
    return json.dumps([type(record).__name__, *record]).encode() + b"\n"


def records_in(journal: bytes, kind: type[Record]) -> list[Record]:
    lines = re.findall(rb'^\["%s".*\n' % kind.__name__.encode(), journal, re.MULTILINE)
    return [kind._make(json.loads(line)[1:]) for line in lines]
