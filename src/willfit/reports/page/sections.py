"""What each section of the page shows. Its template says how."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from willfit.analysis.comparison import Comparison
from willfit.analysis.measures.kinds import KINDS
from willfit.analysis.profile import Moment
from willfit.analysis.remarks.findings import tensor_text
from willfit.analysis.result import Peak, Result
from willfit.reports import comparison as changes
from willfit.reports import wording
from willfit.reports.held_back import held_back_counts
from willfit.reports.page.document import Section

_MOST_LINES = 40
_MOST_MODULES = 40  # inside one other
_SMALLEST_MODULE = 0.001  # of the peak
_DEEPEST_MODULE = 8
_MOST_ROWS = 100  # of any other list


@dataclass(frozen=True)
class ModuleShare:
    name: str
    parts: dict[str, int]
    children: list["ModuleShare"]


def verdict_section(result: Result) -> Section:
    values = {
        "result": result,
        "headline": wording.headline(result),
        "when": "\n".join([*wording.unsupported(result), wording.when(result)]).strip(),
        "command": shlex.join(result.command),
        "next_command": wording.next_command(result),
        "rest": {wording.OVERHEAD[name]: size for name, size in result.overhead.items() if size},
        "gaps": [*result.gaps, *wording.accepted(result)][:_MOST_ROWS],
        "steps": wording.coverage_text(result.coverage, always=not result.complete),
    }
    return Section("verdict", "Verdict", values)


def comparison_section(comparison: Comparison) -> Section:
    before, after = comparison.before, comparison.after
    groups = {
        title: [
            (changes.change_name(change), change, changes.difference_text(change))
            for change in comparison.changes
            if change.group == group
        ]
        for group, title in changes.GROUPS.items()
    }
    values = {
        "headline": changes.comparison_headline(comparison),
        "verdict": after.verdict,
        "facts": [
            ("Before", wording.headline(before)),
            ("After", wording.headline(after)),
            *changes.other_changes(comparison),
        ][:_MOST_ROWS],
        "groups": groups,
        "gaps": [*after.gaps, *wording.accepted(after)][:_MOST_ROWS],
    }
    return Section("comparison", "What changed", values)


def detail_sections(result: Result) -> Iterator[Section]:
    if result.findings:
        yield Section("findings", "Findings", {"remarks": result.findings[:_MOST_ROWS]})
    if result.peak:
        yield from _memory_sections(result, result.peak)
        yield Section("cards", "Cards", {"result": result, "verdicts": wording.VERDICTS})
    if result.assumptions or result.held_back:
        counts = held_back_counts(result.held_back)
        values = {"remarks": result.assumptions[:_MOST_ROWS], "held_back": counts}
        yield Section("assumptions", "Assumptions", values)


def _memory_sections(result: Result, peak: Peak) -> Iterator[Section]:
    profile, card = result._profile, result.card
    limits = {
        "card": card.capacity_bytes - card.in_use_bytes,
        "need": result.need_bytes,
        "range": result.need_range_bytes,
    }
    job = {"chart": _chart(profile.job) | limits, "stages": result.stages[:_MOST_ROWS]}
    yield Section("job", "The whole job", job)
    kinds = [kind for kind in KINDS if any(kind in each.parts for each in profile.peak_step)]
    step = {"chart": _chart(profile.peak_step) | {"kinds": kinds}, "kinds": kinds}
    yield Section("step", "The peak step", step | {"moment": wording.moment(peak, result)})
    lines = {
        "lines": profile.lines[:_MOST_LINES],
        "others": [sum(line.parts.values()) for line in profile.lines[_MOST_LINES:]],
        "tensors": [(tensor, tensor_text(tensor)) for tensor in peak.largest],
    }
    yield Section("lines", "The peak by line", lines | {"peak": peak})
    if any(profile.modules):
        paths = [
            (name.split(".", _DEEPEST_MODULE), parts) for name, parts in profile.modules.items()
        ]
        modules = _module_tree(paths, _SMALLEST_MODULE * peak.allocated_bytes, "outside any module")
        yield Section("modules", "The peak by module", {"modules": modules, "peak": peak})


def _chart(moments: list[Moment]) -> dict[str, Any]:
    """Texts are listed once, and moments hold their indices."""
    texts: dict[str, int] = {}

    def index(text: str | None) -> int:
        return texts.setdefault(text or "", len(texts))

    rows = [
        {
            "bytes": moment.allocated_bytes,
            "step": moment.step,
            "texts": [index(t) for t in (moment.stage, moment.phase, moment.where, moment.code)],
            "mark": moment.mark,
            "skipped": [moment.skipped_steps, moment.skipped_iterations],
            "parts": moment.parts,
        }
        for moment in moments
    ]
    return {"moments": rows, "texts": list(texts)}


def _module_tree(
    paths: list[tuple[list[str], dict[str, int]]], smallest: float, unnamed: str
) -> list[ModuleShare]:
    """Largest first. Small modules are put together, so that the tree's size is bounded."""
    groups = defaultdict(list)
    for path, parts in paths:
        groups[path[0] if path else ""].append((path[1:], parts))
    totals = {name: Counter[str]() for name in groups}
    for name, group in groups.items():
        for _, parts in group:
            totals[name].update(parts)
    ordered = sorted(groups, key=lambda name: -totals[name].total())
    shown = [name for name in ordered[:_MOST_MODULES] if totals[name].total() >= smallest]
    shares = []
    for name in shown:
        has_children = any(path for path, _ in groups[name])
        children = _module_tree(groups[name], smallest, "its own") if has_children else []
        shares.append(ModuleShare(name or f"({unnamed})", totals[name], children))
    if rest := ordered[len(shown) :]:
        total = sum((totals[name] for name in rest), Counter[str]())
        shares.append(ModuleShare(f"({len(rest):,} more)", total, []))
    return shares
