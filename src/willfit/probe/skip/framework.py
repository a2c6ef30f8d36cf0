"""What fast-forwarding needs to know of a framework."""

from __future__ import annotations

from abc import ABC, abstractmethod
from types import CodeType
from typing import Any, Callable, ContextManager, Hashable, Sequence

from .data import Datasets
from .feeds import Feed
from .peers import Peers


class Ballast(ABC):
    """Stands in on the card for what the skipped iterations would have kept."""

    @abstractmethod
    def census(self) -> Any:
        """The blocks that are alive now."""

    @abstractmethod
    def kept_since(self, earlier: Any, later: Any) -> dict[int, int]:
        """Sizes by address, of blocks that were made between two censuses and are still alive."""

    @abstractmethod
    def add(self, size: int, kept: dict[int, int]) -> None:
        """Allocate this much, in blocks like those."""

    @abstractmethod
    def release(self) -> None:
        """Free what stands in for blocks that the script has let go of."""


class Counts(ABC):
    """Those that the script keeps in tensors. Neither method allocates on the card."""

    @abstractmethod
    def read(self, value: Any) -> float | None:
        """None unless it is a tensor of one whole number, which is really known."""

    @abstractmethod
    def write(self, tensor: Any, count: int) -> None: ...


class Framework(ABC):
    model_calls: tuple[CodeType, ...]  # a loop around one of these might be skipped
    ballast: Ballast
    datasets: Datasets
    peers = Peers()
    counts: Counts | None = None  # TensorFlow's and JAX's move on by themselves

    def watch_selections(self, listener: Callable[[Sequence[int], int], None]) -> None:  # noqa: B027
        """Has it told of each mask on the card, if that is known: its shape, and its count."""

    @abstractmethod
    def may_start(self) -> bool:
        """Whether this thread is the one that runs the script's loop."""

    @abstractmethod
    def hide(self, function: Callable[..., Any]) -> None:
        """Keep a function of ours from the framework's compiler."""

    @abstractmethod
    def unseen(self) -> ContextManager[None]:
        """For our own work, outside whatever modes the script has entered."""

    @abstractmethod
    def loaders(self) -> dict[Hashable, Feed]:
        """The live ones, by a name that lasts from epoch to epoch."""

    @abstractmethod
    def is_loader(self, iterator: Any) -> bool: ...

    @abstractmethod
    def is_scalar_tensor(self, value: Any) -> bool: ...

    @abstractmethod
    def holds_card_memory(self, value: Any) -> bool: ...
