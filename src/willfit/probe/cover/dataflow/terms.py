"""A graph of what each value in the script's own code follows from, and so whether it may change.

A value that has always been the same stays so unless a branch goes a new way, which is seen
elsewhere, or one of these sources changes it.
"""

from __future__ import annotations

from typing import Any, Callable, Iterable

COUNT = 1  # a straight line in a loop's count
OPAQUE = 2  # any other function of it
DATA = 4  # a loop's items, and the state of a library's object
OUTSIDE = 8  # chance, other threads
CLOCK = 16
MADE_UP = 32  # read from the card in place of what weights would give
SELECTED = 64  # a size that follows from such a value
FILES = 128
BY_STEP = COUNT | OPAQUE | DATA  # running every iteration settles these
ALL = 255


# What is asked of a value. Each ignores more of what it follows from than the one before.
VALUE, STRUCTURE, PRESENCE = range(3)


class Term:
    def __init__(self, parts: Iterable[Term] = (), sources: int = 0, is_linear: bool = False):
        self.parts, self.sources, self.is_linear = list(parts), sources, is_linear
        self.passes = ALL  # of its parts' sources
        self.asks = VALUE  # of its parts
        self.answers = PRESENCE  # the most that it may change: a tensor's structure does not
        self.selects = self.is_guard = self.is_holder = False
        self.switches: list[Term] = []  # while one of these is steady, it decides the whole
        self.loops: set[Any] | None = None  # of an assignment: those in which it has run
        self.only_in: set[Any] | None = None  # of a loop's variable: that loop
        # Of a comparison: its operands that do not move, if all its outcomes are predicted.
        self.unpredicted: Callable[[], list[Term] | None] | None = None


def sources_of(
    term: Term, loop: Any, is_test: bool, steady: Any = None, trusts_predictions: bool = True
) -> int:
    """What may change it within the loop. A test also heeds the branches that set its flags."""
    found, seen, steady = 0, set(), {} if steady is None else steady
    # With each: the sources that count, and what a count and a made-up value become.
    pending = [(term, ALL, OPAQUE if is_test else COUNT, MADE_UP, VALUE, is_test)]
    while pending:
        state = pending.pop()
        term, wanted, count_is, made_up_is, asked, heeds_guards = state
        if state in seen or (term.is_guard and not heeds_guards) or asked > term.answers:
            continue
        seen.add(state)
        for switch in [each for each in term.switches if each not in steady]:
            steady[switch] = True  # for the case that it follows from itself
            steady[switch] = not sources_of(switch, loop, True, steady, trusts_predictions)
        if any(steady[switch] for switch in term.switches):
            continue
        if term.loops is not None and loop not in term.loops:
            # What was settled before any loop stays as it is, unless it was made up.
            wanted &= ~BY_STEP if term.loops else MADE_UP | SELECTED
        own = term.sources if term.only_in is None or loop in term.only_in else 0
        own = own & ~COUNT | count_is if own & COUNT else own
        found |= (own | made_up_is if own & MADE_UP else own) & wanted
        wanted &= term.passes
        heeds_guards &= not term.is_holder
        if term.is_guard:
            count_is, asked = OPAQUE, VALUE
        still = term.unpredicted() if term.unpredicted and trusts_predictions else None
        if still is not None:
            pending += [(part, wanted, 0, made_up_is, VALUE, heeds_guards) for part in still]
            wanted &= ~BY_STEP
        count_is = count_is if term.is_linear else OPAQUE
        rest = made_up_is | SELECTED * term.selects, max(asked, term.asks), heeds_guards
        pending += [(part, wanted, count_is, *rest) for part in term.parts] if wanted else []
    return found


def holder(term: Term) -> Term:
    """Of a part, or of items. A branch that sets the whole is no flag."""
    outer = Term([term], is_linear=True)
    outer.is_holder = True
    return outer


def structure_of(term: Term, asked: int) -> Term:
    """Whether something is there, which does not change from one batch to the next."""
    outer = Term([term])
    outer.asks, outer.passes = asked, ALL & ~DATA
    return outer


def only_selections(term: Term) -> Term:
    outer = Term([term])
    outer.passes = SELECTED
    return outer


def reaches(terms: Iterable[Term], wanted: set[Term]) -> bool:
    pending, seen = list(terms), set()
    while pending:
        term = pending.pop()
        if term in wanted:
            return True
        if term not in seen and not term.is_guard and term.passes & OPAQUE:
            seen.add(term)
            pending += term.parts
    return False
