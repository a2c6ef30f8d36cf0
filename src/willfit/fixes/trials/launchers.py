"""The commands that start a job's ranks, and how to ask them for another number."""

import re

from willfit.formats.capture import Run

ON_MACHINE = 8
# By the launcher's name: its option for the ranks, whether those are of one machine or of all, and
# its option for the machines.
_LAUNCHERS = {
    r"torchrun|torch\.distributed\.(run|launch)": ("--nproc-per-node", True, "--nnodes"),
    r"accelerate(\.commands\.\w+|-launch)?": ("--num_processes", False, "--num_machines"),
    r"deepspeed": ("--num_gpus", True, ""),
}


def may_use_more_cards(run: Run, command: list[str]) -> bool:
    """Not a process that makes a group of one by itself, with no launcher to start others."""
    has_launcher = command_for(command, 2) != command_for(command, 1)
    return run.is_distributed and (run.gpus > 1 or len(run.stages) > 1 or has_launcher)


def command_for(command: list[str], gpus: int) -> list[str] | None:
    """With its launcher set to so many ranks. None if it cannot start that many."""
    machines, is_spread = -(-gpus // ON_MACHINE), gpus > ON_MACHINE
    for index, word in enumerate(command):
        for name, (ranks, counts_each, machines_option) in _LAUNCHERS.items():
            if not re.fullmatch(name, word.rpartition("/")[2]):
                continue
            if is_spread and (gpus % ON_MACHINE or not machines_option):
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
