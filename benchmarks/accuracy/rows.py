"""Read the table of measurements."""

import csv
import re
from dataclasses import dataclass
from pathlib import Path

_INFERRED = re.compile(r"zero_grad=\w+\(inferred\)")


@dataclass(frozen=True)
class Row:
    """One figure that somebody measured on a real card. README.md describes the columns."""

    id: str
    source: str
    model: str
    task: str
    shape: list[str]
    batch: str
    precision: str
    optimizer: str
    gpu: str
    metric: str
    measured: int | None
    options: dict[str, str]
    peers: dict[str, int]
    notes: str

    @property
    def group(self) -> str:
        """The rows that are summarised together."""
        if not self.source.startswith("xmem"):
            return self.source
        return self.source + ("-cnn" if self.task == "image-classification" else "-transformer")


def read(path: Path, sources: list[str], zero_grad: str | None = None) -> list[Row]:
    """With `zero_grad`, only the rows that do not record its place, and with it in that one."""
    with path.open(newline="", encoding="utf-8") as file:
        table = [cells for cells in csv.DictReader(file) if cells["source"] in sources]
    if zero_grad:
        table = [
            cells | {"options": _INFERRED.sub(f"zero_grad={zero_grad}", cells["options"])}
            for cells in table
            if _INFERRED.search(cells["options"])
        ]
    return [_row(part) for cells in table for part in _runs_of(cells)]


def _runs_of(cells: dict[str, str]) -> list[dict[str, str]]:
    """A pair of bounds is two runs: one that finished and one that did not."""
    if cells["metric"] != "fit_bounds":
        return [cells]
    ran = cells | {"metric": "ran", "batch": cells["fit_batch"]}
    return [ran, cells | {"metric": "oom", "batch": cells["oom_batch"]}]


def _row(cells: dict[str, str]) -> Row:
    return Row(
        id=cells["id"],
        source=cells["source"],
        model=cells["model"],
        task=cells["task"],
        shape=cells["input_shape"].split("x"),
        batch=cells["batch"],
        precision=cells["precision"],
        optimizer=cells["optimizer"],
        gpu=cells["gpu"],
        metric=cells["metric"],
        measured=int(cells["bytes"]) if cells["bytes"] else None,
        options={
            name: value.removesuffix("(inferred)")
            for name, value in _pairs(cells["options"]).items()
        },
        peers={
            name: int(value)
            for name, value in _pairs(cells["peer_estimates"]).items()
            if not name.endswith("_seconds")
        },
        notes=cells["notes"],
    )


def _pairs(text: str) -> dict[str, str]:
    """Parse `a=1;b`, where a bare name has an empty value."""
    items = (item.partition("=") for item in text.split(";") if item)
    return {name: value for name, _, value in items}
