"""Reads catalogue.csv and fills in the figures that it leaves to be estimated."""

import csv
from dataclasses import dataclass
from functools import cache
from importlib import resources

from willfit.cards.card import ESTIMATED, Card
from willfit.cards.estimate import estimate_capacity, estimate_context
from willfit.cards.sizes import GIB, MIB


@dataclass(frozen=True)
class CatalogueEntry:
    """A card, with what is needed only to recognise it."""

    card: Card
    nominal_gb: int
    aliases: tuple[str, ...]


@cache
def entries() -> tuple[CatalogueEntry, ...]:
    """Every row of the catalogue, in the order of `catalogue()`."""
    text = resources.files("willfit.cards").joinpath("catalogue.csv").read_text(encoding="utf-8")
    found = map(_entry, csv.DictReader(text.splitlines()))
    return tuple(sorted(found, key=lambda entry: (entry.card.capacity_bytes, entry.card.name)))


@cache
def catalogue() -> tuple[Card, ...]:
    """Every known card, sorted by capacity and then by name."""
    return tuple(entry.card for entry in entries())


def _entry(row: dict[str, str]) -> CatalogueEntry:
    major, minor = map(int, row["compute_capability"].split("."))
    multiprocessors = int(row["multiprocessors"])
    nominal_gb = int(row["nominal_gb"])

    if row["capacity_source"] == ESTIMATED:
        capacity = estimate_capacity(nominal_gb * GIB, (major, minor), row["category"])
    else:
        capacity = int(row["capacity_mib"]) * MIB

    if row["context_source"] == ESTIMATED:
        typical, low, high = estimate_context((major, minor), multiprocessors)
    else:
        columns = ("context_mib", "context_low_mib", "context_high_mib")
        typical, low, high = (int(row[column]) * MIB for column in columns)

    card = Card(
        name=row["name"],
        capacity_bytes=capacity,
        compute_capability=(major, minor),
        multiprocessors=multiprocessors,
        context_bytes=typical,
        context_range_bytes=(low, high),
        category=row["category"],
        capacity_source=row["capacity_source"],
        architecture_source=row["architecture_source"],
        context_source=row["context_source"],
    )
    return CatalogueEntry(card, nominal_gb, tuple(filter(None, row["aliases"].split(";"))))
