"""Reads a PyTorch memory snapshot into a capture."""

import os
from collections.abc import Sequence
from typing import BinaryIO

from willfit.analysis.verdict import card_spec
from willfit.cards import generic_card
from willfit.cards.choose import LARGEST_CARD
from willfit.errors import UsageError
from willfit.formats.capture import Capture, CardSpec, Framework, Note, Run, Stage, Tensor
from willfit.formats.capture.checks import MOST_BYTES
from willfit.snapshots.blocks import Blocks
from willfit.snapshots.stacks import Stacks
from willfit.snapshots.trace import Trace, read_trace
from willfit.snapshots.unpickling import HoldsCodeError, unpickle_data
from willfit.units import size_text

LARGEST_SNAPSHOT = 512 << 20
_HOW = "Make one with torch.cuda.memory._record_memory_history() and then _dump_snapshot()."


def load_snapshot(file: BinaryIO, name: str, cards: Sequence[CardSpec] = ()) -> Capture:
    """A snapshot does not name its card. Only a refusal shows how much room there was."""
    trace = load_trace(file, name)
    ran_on = cards[0] if cards else card_spec(generic_card(LARGEST_CARD, "roomy card"))
    if trace.refusal:
        room = sum(trace.refusal) + generic_card(0, "").context_bytes
        ran_on = card_spec(generic_card(room, "recorded card"))
    stage = stage_of(trace, os.path.basename(name))
    run = Run(ran_on, hard=False, ending="exited", exit_code=0, seconds=0, stages=[stage])
    return Capture([stage.name], list(cards) or [ran_on], 0, [run])


def load_trace(file: BinaryIO, name: str) -> Trace:
    data = file.read(LARGEST_SNAPSHOT + 1)
    if len(data) > LARGEST_SNAPSHOT:
        raise UsageError(
            f"{name} is over {LARGEST_SNAPSHOT >> 20} MiB. If it is a snapshot, record it with a "
            'lower max_entries, or with stacks="python".'
        )
    try:
        trace = read_trace(unpickle_data(data))
    except HoldsCodeError:
        raise UsageError(
            f"{name} is a pickle that would run code, as a checkpoint does and a memory snapshot "
            f"never does. Nothing in it was run. {_HOW}"
        ) from None
    except ValueError as error:
        raise UsageError(f"{name} is not a usable memory snapshot: {error}. {_HOW}") from None
    if all(entry.action.startswith("segment") for entry in trace.entries):
        raise UsageError(f"{name} is a snapshot with no allocations. Take it while the job runs.")
    return trace


def stage_of(trace: Trace, name: str) -> Stage:
    stage = Stage(name, exit_code=0, allocator=trace.settings)
    stage.framework = Framework("torch", "", "", "")
    rows, stacks, blocks = stage.allocations, Stacks(stage), Blocks(trace)
    live: dict[int, int] = {}
    streams: dict[int, int] = {}
    sizes: dict[int, int] = {}
    has_updated = False
    allocated = 0
    for entry in trace.entries:
        block = blocks.follow(entry)
        if entry.action in ("alloc", "free") and (freed := live.pop(entry.address, None)):
            stage.events.append(-freed)
            allocated -= rows.block[freed - 1]
        if entry.action not in ("alloc", "oom"):
            continue
        rows.site.append(stacks.site(entry.frames))
        site = stage.sites[rows.site[-1]]
        if has_updated and site.phase in ("load", "forward"):
            stage.steps.append((len(stage.events), len(stage.steps)))
        has_updated = site.phase == "optimizer"
        rows.requested.append(entry.requested)
        rows.block.append(block)
        rows.stream.append(streams.setdefault(entry.stream, len(streams)))
        rows.tensor.append(sizes.setdefault(entry.requested, len(sizes)))
        rows.seen_as.append(site.kind)
        stage.events.append(len(rows.site))
        if entry.action == "alloc":
            live[entry.address] = len(rows.site)
            allocated += block
        stage.use.peak_reserved = max(stage.use.peak_reserved, trace.peak_reserved, allocated)
    if sum(rows.block) >= MOST_BYTES:
        raise UsageError(f"{name} is not a usable memory snapshot: its sizes are impossible.")
    stage.tensors = [Tensor((size,), "bytes") for size in sizes]  # shapes are not recorded
    unplaced = sum(block for block, site in zip(rows.block, rows.site, strict=True) if not site)
    detail = f" {size_text(unplaced)} has no recorded stack, and counts as inputs or temporaries."
    stage.notes.append(Note("snapshot", detail=detail if unplaced else ""))
    return stage
