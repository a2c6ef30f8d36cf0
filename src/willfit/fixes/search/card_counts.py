"""How many of these cards the job needs: it is checked again with twice or half as many."""

from collections.abc import Iterator
from dataclasses import replace

from willfit.analysis import analyse_need
from willfit.analysis.remarks.ranks import gpus_in_use
from willfit.fixes.result import CardCount
from willfit.fixes.trials.launchers import ON_MACHINE, command_for
from willfit.fixes.trials.runner import Trials
from willfit.fixes.trials.trial import CancelledError, Trial
from willfit.formats.capture import Capture
from willfit.launch import dry_run

_MOST_GPUS = 4096


def count_cards(trials: Trials, baseline: Trial) -> Iterator[CardCount]:
    """Each count that was checked, from the job's own."""
    run, room = baseline.run, baseline.room
    last = _count(gpus_in_use(run), baseline.result.command, baseline)
    yield last
    is_enough = baseline.has_room
    while 1 <= (gpus := last.gpus // 2 if is_enough else _doubled(last.gpus)) <= _MOST_GPUS:
        command = command_for(trials.command, gpus)
        if command is None:
            return
        again, _ = dry_run(command, run.card, replace(trials.options, gpus=gpus))
        if again.ending == "interrupted":
            raise CancelledError
        trials.runs.append(({}, run.card))
        result = analyse_need(Capture(command, [run.card], trials.options.in_use, [again]))
        trial = replace(baseline, run=again, result=result)
        before, last = last, _count(gpus, command, trial)
        yield last
        # What is sharded halves each time, so the need tends to this. One rank has no buffers yet.
        limit = 2 * last.need_bytes - before.need_bytes
        is_hopeless = (limit > room and gpus > 2) or gpus_in_use(again) < gpus
        has_broken = any(gap.kind != "stopped-early" for gap in result.gaps)
        if trial.has_room != is_enough or has_broken or (is_hopeless and not is_enough):
            return


def _doubled(gpus: int) -> int:
    """Past one machine, in whole ones."""
    return 2 * gpus if 2 * gpus <= ON_MACHINE else 1 << gpus.bit_length()


def _count(gpus: int, command: list[str], trial: Trial) -> CardCount:
    return CardCount(gpus, trial.result.verdict, trial.result.need_bytes, command)
