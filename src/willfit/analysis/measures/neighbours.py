"""The job's other processes that are on a stage's GPU at the same time."""

from dataclasses import dataclass

from willfit.formats.capture import Communicator, Run, Stage


@dataclass(frozen=True)
class Neighbours:
    count: int
    held_bytes: int
    communicators: tuple[Communicator, ...]


def neighbours_of(stage: Stage, run: Run) -> Neighbours:
    """Pressure in one process frees no cache in another, so each counts with all that it holds."""
    count = held = 0
    communicators: list[Communicator] = []
    for other in run.stages:
        size = _held_beside(stage, other) if other.gpu == stage.gpu and other.use.held else None
        if size is not None:
            copies = copies_on_gpu(other, run) - (other is stage)
            count, held = count + copies, held + copies * size
            communicators += other.use.communicators * copies
    return Neighbours(count, held, tuple(communicators))


def copies_on_gpu(stage: Stage, run: Run) -> int:
    """What a rank does on rank 0's GPU, those on its machine that it stands in for do there too."""
    rank = stage.rank
    if not rank or rank.stands_for == 1:
        return 1
    firsts = (s for s in run.stages if s.rank and not s.rank.number and s.is_peer_of(stage))
    is_shared = any(each.gpu == stage.gpu and not each.is_aside for each in firsts)
    return max(1, rank.on_machine - rank.number) if is_shared else 1


def _held_beside(stage: Stage, other: Stage) -> int | None:
    if other is stage or other.is_peer_of(stage):
        # Real ranks keep in step, wherever these happened to be.
        return max(size for _, size in other.use.held)
    # One that came and went while this one waited counts this one instead.
    waited = other.started > stage.started and not any(
        other.started <= time <= other.ended for time, _ in stage.use.held
    )
    if other.use.held[0][0] > stage.ended or other.ended <= stage.started:
        return None
    if waited and other.used_card:
        return None
    earlier = [size for time, size in other.use.held if time <= stage.started][-1:]
    during = [size for time, size in other.use.held if stage.started < time <= stage.ended]
    return max(earlier + during, default=0)
