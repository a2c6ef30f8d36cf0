"""What follows from settings of PyTorch's allocator that the model does not follow."""

from collections.abc import Iterator

from willfit.analysis.result import Remark
from willfit.formats.capture import AllocatorSettings, Run, Stage


def collects_garbage(settings: AllocatorSettings) -> bool:
    """The threshold is a share of the memory fraction's cap, and does nothing without one."""
    return settings.collects_above > 0 and settings.fraction < 1


def unfollowed_settings(settings: AllocatorSettings) -> list[str]:
    """A roomy run does not show these at work, so its agreement with the model proves nothing."""
    collecting = ["garbage_collection_threshold"] * collects_garbage(settings)
    return [*settings.unknown, *settings.unfollowed, *collecting]


def unknown_setting_gaps(stage: Stage, run: Run) -> Iterator[Remark]:
    if stage.allocator.unknown and not run.hard:
        text = (
            f"{stage.name} gives PyTorch's allocator {', '.join(stage.allocator.unknown)}, which "
            "willfit does not know. --hard tries the real allocator at the card's size."
        )
        yield Remark("allocator-setting", text)
