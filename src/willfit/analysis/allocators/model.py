"""All that analysis asks of an allocator. A new kind implements this, and joins `model_of`."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

from willfit.formats.capture import AllocatorSettings

ENDLESS_CARD = 1 << 64  # with more addresses than any job asks for

Block = Any  # only the allocator that gave it out looks inside


class Allocator(Protocol):
    """One under a limit, part way through a replay."""

    limit: float
    reserved: int
    peak_reserved: int

    def allocate(self, size: int, stream: int) -> Block | None: ...

    def free(self, block: Block) -> None: ...

    def empty_cache(self) -> None: ...

    def hold_privately(self, size: int, may_empty_cache: bool) -> bool: ...

    def abandon(self, size: int) -> None: ...


@dataclass(frozen=True)
class AllocatorModel(ABC):
    settings: AllocatorSettings

    # A run goes the same way under every limit down to the most that it held.
    is_blind_to_limit: ClassVar[bool]
    can_expand_segments: ClassVar[bool]
    # Of the frameworks that use it:
    runs_traced_programs: ClassVar[bool]
    times_every_convolution: ClassVar[bool]
    is_modelled_on_several_gpus: ClassVar[bool]

    @abstractmethod
    def rounded_size(self, requested: int) -> int: ...

    @abstractmethod
    def start(self, limit: float, capacity: int = ENDLESS_CARD) -> Allocator:
        """With nothing allocated. The card's capacity matters only to expandable segments."""
