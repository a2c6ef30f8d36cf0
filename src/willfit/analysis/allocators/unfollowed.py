"""The settings of PyTorch's allocator that the model does not follow."""

from willfit.formats.capture import AllocatorSettings


def collects_garbage(settings: AllocatorSettings) -> bool:
    """The threshold is a share of the memory fraction's cap, and does nothing without one."""
    return settings.collects_above > 0 and settings.fraction < 1


def unfollowed_settings(settings: AllocatorSettings) -> list[str]:
    """A roomy run does not show these at work, so its agreement with the model proves nothing."""
    collecting = ["garbage_collection_threshold"] * collects_garbage(settings)
    return [*settings.unknown, *settings.unfollowed, *collecting]
