"""How far the peak may be off, where sizes that depend on values were guessed."""

from collections import defaultdict
from dataclasses import dataclass

from willfit.analysis.measures.kinds import STATE
from willfit.analysis.measures.places import step_at
from willfit.analysis.measures.usage import Usage
from willfit.protocol.records.marks import Guess

# For what a typical size leads to but no longer shows in its shape, as after a concatenation.
_UNTRACED_MARGIN = 0.1

Placed = tuple[int, Guess]  # with its position


@dataclass(frozen=True)
class GuessMargin:
    below: int = 0
    above: int = 0


def guess_margin(usage: Usage) -> GuessMargin:
    guesses = usage.stage.marked(Guess)
    if not guesses:
        return GuessMargin()
    typical = [(at, guess) for at, guess in guesses if guess.size < guess.most]
    bounds = [(at, guess) for at, guess in guesses if guess.size >= guess.most]
    untraced = int(_UNTRACED_MARGIN * _resting_on(typical, usage))
    return GuessMargin(
        max(_resting_on(bounds, usage), untraced), max(_one_at_its_most(typical, usage), untraced)
    )


def _resting_on(guesses: list[Placed], usage: Usage) -> int:
    """How much lower the peak is without all that the rest of each guess's pass allocates."""
    if not guesses:
        return 0
    stage, rows = usage.stage, usage.stage.allocations
    starts = {position for position, _ in guesses}
    ends = {position for position, _ in stage.steps}
    sizes, resting = list(rows.block), False
    independent: set[int] = set()  # sizes that came up with no guess before them, as gradients do
    for position, event in enumerate(stage.events):
        resting = position in starts or (resting and position not in ends)
        if event <= 0:
            continue
        row = event - 1
        if not resting:
            independent.add(rows.requested[row])
        elif rows.requested[row] not in independent:
            in_update = stage.sites[rows.site[row]].phase == "optimizer"
            sizes[row] *= in_update or usage.kinds[row] in STATE
    return usage.allocated_bytes - usage.lives.most_live(sizes)


def _one_at_its_most(guesses: list[Placed], usage: Usage) -> int:
    """The parts of a whole, such as each expert's tokens, cannot all grow. Any one of them can."""
    if not guesses:
        return 0
    stage, rows = usage.stage, usage.stage.allocations
    starting = {at: (at, guess) for at, guess in guesses if guess.size}
    totals = usage.allocated_after.tolist()
    extra: dict[Placed, int] = defaultdict(int)
    owners: dict[int, tuple[Placed, int]] = {}
    latest, highest, largest = None, 0, 0
    for position, event in enumerate(stage.events):
        latest = starting.get(position, latest)
        if event > 0 and latest and rows.tensor[event - 1] >= 0:
            guessed_at, (_, size, most) = latest
            leading = stage.tensors[rows.tensor[event - 1]].shape[:1]
            same_step = step_at(stage, position) == step_at(stage, guessed_at)
            if leading == (size,) and same_step and usage.kinds[event - 1] not in STATE:
                more = rows.block[event - 1] * (most - size) // size
                owners[event] = latest, more
                extra[latest] += more
                largest = max(largest, extra[latest])
        elif -event in owners:
            guess, more = owners.pop(-event)
            was_largest = extra[guess] == largest
            extra[guess] -= more
            if not extra[guess]:
                del extra[guess]
            if was_largest:
                largest = max(extra.values(), default=0)
        highest = max(highest, totals[position] + largest)
    return highest - usage.allocated_bytes
