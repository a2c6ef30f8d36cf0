"""The sections that `fix` adds to the page."""

import shlex
from collections.abc import Iterator

from willfit.fixes.result import Fixes
from willfit.reports import fixes as wording
from willfit.reports.page.document import Section
from willfit.reports.wording import VERDICTS

_MOST_ROWS = 200


def fix_sections(fixes: Fixes) -> Iterator[Section]:
    check = fixes.check
    left_out = wording.ending(fixes) if fixes.unfinished else ""
    if outcome := f"{left_out} {wording.outcome(fixes)}".strip():
        plans = [
            (plan, wording.KINDS[plan.kind], _command(plan.command, check.command))
            for plan in fixes.plans
        ]
        yield Section("plans", "Plans", {"outcome": outcome, "plans": plans})
    if fixes.card_counts:
        answer, command = wording.how_many(fixes)
        counts = [(count, VERDICTS[count.verdict].lower()) for count in fixes.card_counts]
        shown = {"answer": answer, "command": _command(command, check.command), "rows": counts}
        yield Section("counts", "How many cards", shown)
    if fixes.largest_batches:
        rows = [(batch, wording.batch_text(batch)) for batch in fixes.largest_batches]
        yield Section("batches", "The largest batch", {"rows": rows})
    if fixes.settings or fixes.untried:
        values = {
            "settings": fixes.settings[:_MOST_ROWS],
            "untried": fixes.untried[:_MOST_ROWS],
            "room": check.card.capacity_bytes - check.card.in_use_bytes,
        }
        yield Section("settings", "Settings", values)


def _command(command: list[str], original: list[str]) -> str:
    return "" if command == original else shlex.join(command)
