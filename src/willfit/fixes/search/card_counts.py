"""How many of these cards the job needs: it is checked again with twice or half as many."""

import re
from collections.abc import Iterator
from dataclasses import replace

from willfit.analysis import analyse_need
from willfit.analysis.remarks.ranks import gpus_in_use
from willfit.fixes.result import CardCount
from willfit.fixes.trials.runner import Trials
from willfit.fixes.trials.trial import CancelledError, Trial
from willfit.formats.capture import Capture
from willfit.launch import dry_run

_ON_MACHINE = 8
_MOST_GPUS = 4096
# By the launcher's name: its option for the ranks, whether those are of one machine or of all, and
# its option for the machines.
_LAUNCHERS = {
    r"torchrun|torch\.distributed\.(run|launch)": ("--nproc-per-node", True, "--nnodes"),
    r"accelerate(\.commands\.\w+|-launch)?": ("--num_processes", False, "--num_machines"),
    r"deepspeed": ("--num_gpus", True, ""),
}


def command_for(command: list[str], gpus: int) -> list[str] | None:
    """With its launcher set to so many ranks. None if it cannot start that many."""
    machines, is_spread = -(-gpus // _ON_MACHINE), gpus > _ON_MACHINE
    for index, word in enumerate(command):
        for name, (ranks, counts_each, machines_option) in _LAUNCHERS.items():
            if not re.fullmatch(name, word.rpartition("/")[2]):
                continue
            if is_spread and (gpus % _ON_MACHINE or not machines_option):
                return None
            start = index + 1 + (command[index + 1 : index + 2] == ["launch"])
            ours = [f"{ranks}={gpus // machines if counts_each else gpus}"]
            rest = _without(command[start:], ranks)
            if machines_option and (is_spread or _without(rest, machines_option) != rest):
                ours.append(f"{machines_option}={machines}")
                rest = _without(rest, machines_option)
            rest = [each for each in rest if each != "--standalone" or not is_spread]
            return [*command[:start], *ours, *rest]
    return None if is_spread else command  # it may count the cards itself


def _without(words: list[str], option: str) -> list[str]:
    """Its first use, if that comes before the script, whose options may have the same names."""
    for index, word in enumerate(words):
        name, has_value, _ = word.partition("=")
        if name.replace("_", "-") == option.replace("_", "-"):
            return words[:index] + words[index + (1 if has_value else 2) :]
        if word.endswith(".py") or word in ("-m", "--module"):
            break
    return words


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
    return 2 * gpus if 2 * gpus <= _ON_MACHINE else 1 << gpus.bit_length()


def _count(gpus: int, command: list[str], trial: Trial) -> CardCount:
    return CardCount(gpus, trial.result.verdict, trial.result.need_bytes, command)
