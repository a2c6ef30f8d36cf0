"""What there is to say of a job on several GPUs: its gaps, findings and assumptions."""

from collections.abc import Iterator
from typing import get_args

from willfit.analysis.allocators import model_of
from willfit.analysis.measures.neighbours import copies_on_gpu
from willfit.analysis.measures.places import where
from willfit.analysis.result import Remark
from willfit.formats.capture import CardSpec, Run, Stage
from willfit.protocol.kinds import RankStop
from willfit.units import counted, size_text

_MORE_GPUS = ("a second GPU", "more GPUs")  # as the virtual card names what it refused
OWN_STOPS = get_args(RankStop)


def _may_span_gpus(stage: Stage) -> bool:
    return model_of(stage.allocator).is_modelled_on_several_gpus


def refused_gpus(stage: Stage) -> list[str]:
    """The calls that --gpus would let through."""
    calls = [note.detail for note in stage.noted("unsupported")]
    return [call for call in calls if call in _MORE_GPUS and _may_span_gpus(stage)]


def gpus_stood_for(stage: Stage, run: Run) -> int:
    is_own = not is_guest(stage, run) and copies_on_gpu(stage, run) == 1
    return stage.rank.stands_for if stage.rank and is_own else 1


def gpus_in_use(run: Run) -> int:
    counts: dict[int, int] = {}
    for stage in [stage for stage in run.stages if stage.used_card]:
        counts[stage.gpu] = max(counts.get(stage.gpu, 1), gpus_stood_for(stage, run))
    return sum(counts.values())


def is_guest(stage: Stage, run: Run) -> bool:
    """What a rank leaves on another's GPU counts in that one's need, with all that it holds."""
    if not (stage.rank and stage.is_aside and all(stage.allocations.block)):
        return False
    return any(
        host.is_peer_of(stage) and host.gpu == stage.gpu and host.used_card and not host.is_aside
        for host in run.stages
    )


def is_beyond_model(run: Run) -> bool:
    """Then not even "does not fit" can be said."""
    return run.gpus > 1 and not all(map(_may_span_gpus, run.stages))


def is_consequence(stage: Stage, run: Run) -> bool:
    """Whether this process failed only because a rank or its launcher had."""
    failed = [s for s in run.stages if s.exit_code != 0 and not s.is_aside and s.overlaps(stage)]
    if not any(other.rank and other.rank.world > 1 for other in failed):
        return False
    # A rank that is killed says nothing of why, and neither does one whose parent takes its error.
    with_errors = [each for each in failed if each.rank and each.error]
    launchers = [each for each in failed if not each.rank]
    first_to_end = min(with_errors or failed, key=lambda each: each.ended)
    return stage is not (launchers[-1] if launchers and not with_errors else first_to_end)


def rank_gaps(run: Run) -> Iterator[Remark]:
    if is_beyond_model(run):
        text = "TensorFlow and JAX are checked on one GPU only. Leave --gpus out."
        yield Remark("several-gpus", text)
    notes = [(stage, note) for stage in run.stages for note in stage.notes]
    wanted = [note.detail for _, note in notes if note.kind == "too-few-gpus"]
    if wanted or any(map(refused_gpus, run.stages)) or gpus_in_use(run) > run.gpus:
        asks = f"starts {wanted[0]} ranks" if wanted else "asks for more GPUs"
        text = f"The job {asks}, and was given {counted(run.gpus, 'GPU')}. See --gpus."
        if run.gpus > 8 and not wanted:
            text += " A machine shows 8 of them, and only torchrun starts ranks on the others."
        yield Remark("too-few-gpus", text)
    for stage, note in [each for each in notes if each[1].kind == "shared-gpu"][:1]:
        text = (
            "Two ranks use the same GPU, which NCCL refuses on real cards too. Call "
            "torch.cuda.set_device(local_rank) first."
        )
        yield Remark("shared-gpu", text, where(stage, stage.sites[note.site]))
    unlike = [(stage, note) for stage, note in notes if note.kind == "unlike"]
    for stage, note in unlike[:1]:
        text = (
            f"Only ranks 0 and 1 were run, and the others may not be like them: {note.detail}. "
            "--ranks all runs every one, which takes as many times the RAM."
        )
        yield Remark("unlike-ranks", text, where(stage, stage.sites[note.site]))
    is_explained = unlike or any(
        stage.exit_code != 0 or stage.stopped not in ("", "stuck")
        for stage in run.stages
        if not stage.is_aside
    )
    for stage, note in [each for each in notes if each[1].kind == "stuck" and not is_explained][:1]:
        text = (
            f"{stage.name} {note.detail}. A real job would hang there, unless made-up values led "
            "the ranks apart."
        )
        yield Remark("ranks-stuck", text, where(stage, stage.sites[note.site]))
    if run.ending == "stalled" and not unlike:
        text = (
            "No process of the job did any work for half a minute, so it was ended. Its ranks may "
            "have been waiting for each other, or for ranks that this command does not start."
        )
        yield Remark("ranks-stuck", text)


def rank_findings(run: Run, card: CardSpec) -> Iterator[Remark]:
    homes = {stage.gpu for stage in run.stages if stage.rank and not stage.is_aside}
    strays = [stage for stage in run.stages if stage.rank and stage.is_aside and stage.use.held]
    if here := [stage for stage in strays if stage.gpu == min(homes, default=0)]:
        yield _crowding(here, run, card)
    if 0 < (used := gpus_in_use(run)) < run.gpus and all(s.exit_code == 0 for s in run.stages):
        text = (
            f"The job uses {used} of the {run.gpus} GPUs. --gpus gives it cards; its own command "
            "decides how many ranks there are."
        )
        yield Remark("idle-gpus", text)


def _crowding(strays: list[Stage], run: Run, card: CardSpec) -> Remark:
    count = sum(copies_on_gpu(stage, run) for stage in strays)
    held = sum(copies_on_gpu(each, run) * max(size for _, size in each.use.held) for each in strays)
    fullest = max(strays, key=lambda stage: stage.use.peak_reserved)
    rows, line, what = fullest.allocations, None, "a CUDA context"
    cure = "Call torch.cuda.set_device(local_rank) before anything else touches CUDA"
    if rows.block:
        site = fullest.sites[rows.site[rows.requested.index(max(rows.requested))]]
        is_loaded = any(fullest.frames[i].file.endswith("serialization.py") for i in site.frames)
        line = where(fullest, site)
        what += " and a checkpoint" if is_loaded else " and tensors"
        cure = 'Load it with map_location="cpu"' if is_loaded else cure
    text = (
        f"GPU {fullest.gpu} also holds {what} from {counted(count, 'other rank')}: "
        f"{size_text(held + count * card.context_bytes)} in all. {cure}."
    )
    return Remark("crowded-gpu", text, line)


def rank_assumptions(run: Run) -> Iterator[Remark]:
    for rank in {stage.rank for stage in run.stages if stage.rank and stage.rank.stands_for > 1}:
        text = f"Of {rank.world} ranks, 0 and 1 were run. The others are taken to be like rank 1."
        yield Remark("alike-ranks", text)
