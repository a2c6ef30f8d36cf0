"""The capture: what a job did on the card, with no conclusions drawn.

Saved captures must open in every later release. A new field needs a default; any other change
needs a new FORMAT and a migration in `capture_file`.
"""

from dataclasses import dataclass, field
from typing import Literal

FORMAT = 1

Phase = Literal["load", "forward", "backward", "optimizer", "evaluation", "save"]
Ending = Literal["exited", "timeout", "interrupted", "disk-full", "stalled"]

EMPTY_CACHE = 0
LARGE_SEGMENT = 20 << 20
STANDARD_LIBRARY = "<python>"
FRAMEWORK_TITLES = {"torch": "PyTorch", "tensorflow": "TensorFlow", "jax": "JAX"}
FRAMEWORK_PACKAGES = (
    *FRAMEWORK_TITLES,
    *("tensorflow_core", "tensorflow_estimator", "keras", "tf_keras", "flax", "optax"),
)
# What tensorflow/core/grappler/optimizers/memory_optimizer.cc adds to a graph on a short card.
_ADDED_TO_FIT = ("_CopyFromHostToGpu", "TemporaryVariable")


@dataclass(frozen=True)
class Frame:
    file: str
    line: int
    function: str
    package: str = ""  # the installed package that it belongs to; empty for the user's own code
    code: str = ""
    catches_out_of_memory: bool = False


@dataclass(frozen=True)
class Site:
    frames: tuple[int, ...] = ()  # innermost first
    phase: Phase = "load"
    module: str = ""
    operation: str = ""
    kind: str = ""  # where the stack alone tells what is allocated


@dataclass(frozen=True)
class Skip:
    """Iterations that only repeated others, and are not in the events."""

    position: int  # in the stage's events
    iterations: int
    steps: int
    is_scouted: bool = False  # the script's own code ran in them; otherwise they were jumped over


@dataclass(frozen=True)
class Uncovered:
    """A line at which the job may do something that was neither run nor tried."""

    kind: str
    where: str
    code: str
    why: str


@dataclass(frozen=True)
class LoopTime:
    where: str
    code: str
    iterations: int
    seconds: float


@dataclass(frozen=True)
class Cause:
    """A condition that turned out a new way, in the iteration that made these allocations."""

    first_row: int
    end_row: int
    condition: str
    where: str


@dataclass(frozen=True)
class Dataset:
    name: str
    seen: int  # batches
    unseen: int
    varies: bool
    is_capped: bool = False


@dataclass(frozen=True)
class Tensor:
    shape: tuple[int, ...]
    dtype: str


@dataclass
class Allocations:
    """One column a property, one row an allocation."""

    requested: list[int] = field(default_factory=list)
    block: list[int] = field(default_factory=list)  # 0: the allocator refused
    stream: list[int] = field(default_factory=list)
    site: list[int] = field(default_factory=list)
    tensor: list[int] = field(default_factory=list)  # -1: not a tensor
    seen_as: list[str] = field(default_factory=list)  # the kind, where the probe saw it in use


@dataclass(frozen=True)
class Note:
    """Something that the job did and that bears on how far the figures can be trusted."""

    kind: str
    site: int = 0
    detail: str = ""


@dataclass(frozen=True)
class Guess:
    """A size that depends on values which the virtual card does not compute."""

    position: int  # in the stage's events
    site: int
    size: int
    most: int  # the largest that it could have been


@dataclass(frozen=True)
class Convolution:
    """One of cuDNN's three passes over a layer. Shapes are channels first, whatever the layout."""

    computes: Literal["output", "input-gradient", "weight-gradient"]
    element_bytes: int
    channels_last: bool
    input: tuple[int, ...]
    weight: tuple[int, ...]
    output: tuple[int, ...]
    stride: tuple[int, ...]


@dataclass(frozen=True)
class PrivateBlock:
    """An allocation in a pool that is kept apart from the cache, as a CUDA graph's is."""

    row: int
    pool: int
    segment: int
    growth: int  # what the segment took from the driver for it
    captured: bool


@dataclass(frozen=True)
class Framework:
    name: str
    version: str
    cuda: str
    problem: str


@dataclass(frozen=True)
class BfcPool:
    """TensorFlow's or JAX's. With no fraction or fixed size, it is all but a reserve."""

    framework: Literal["tensorflow", "jax"]
    grows: bool
    fraction: float
    fixed_bytes: int
    limit_bytes: int = 0  # as it was on the run's card,
    free_bytes: int = 0  # of which this much was free


@dataclass(frozen=True)
class Piece:
    bytes: int
    site: int
    tensor: int  # -1: not a tensor


@dataclass(frozen=True)
class Packed:
    """The block in which XLA lays a program's buffers out, with those alive when it is fullest."""

    bytes: int
    pieces: tuple[Piece, ...]


@dataclass(frozen=True)
class AllocatorSettings:
    expandable: bool = False
    max_split_bytes: int = -1
    divisions: tuple[int, ...] = ()  # roundup_power2_divisions, by doubling size from 1 MiB
    fraction: float = 1.0
    driver_pool: bool = False  # backend:cudaMallocAsync
    empties_for_pools: bool = False  # whether the cache makes room for one outside a capture
    bfc: BfcPool | None = None  # in place of all the others
    segment_bytes: int = LARGE_SEGMENT  # large_segment_size_mb
    rounding_bytes: int = LARGE_SEGMENT  # max_non_split_rounding_mb
    collects_above: float = 0.0  # garbage_collection_threshold
    unfollowed: tuple[str, ...] = ()  # settings with which all that was reserved is enough
    unknown: tuple[str, ...] = ()


@dataclass(frozen=True)
class Rank:
    number: int
    world: int
    running: int  # the first so many were run, and the last of those stands in for the rest
    on_machine: int

    @property
    def stands_for(self) -> int:
        return self.world - self.number if self.number == self.running - 1 else 1


@dataclass(frozen=True)
class Communicator:
    """One of NCCL's, whose own buffers the virtual card does not see."""

    size: int
    peers: int  # those with which it exchanges messages one to one


@dataclass
class Stage:
    """One process, on one GPU. Times are seconds since the run began."""

    name: str
    python: str = ""  # empty: the probe did not run in it
    started: float = 0.0
    ended: float = 0.0
    exit_code: int | None = None  # None: killed
    stopped: str = (
        ""  # why the probe did: "outgrown", "steps", "size", "strayed", "stuck", "unlike"
    )
    error: str = ""
    framework: Framework | None = None
    allocator: AllocatorSettings = AllocatorSettings()
    frames: list[Frame] = field(default_factory=list)
    sites: list[Site] = field(default_factory=lambda: [Site()])
    tensors: list[Tensor] = field(default_factory=list)
    allocations: Allocations = field(default_factory=Allocations)
    # n allocates row n - 1, -n frees it, and 0 is EMPTY_CACHE.
    events: list[int] = field(default_factory=list)
    # Each of these pairs starts with a position in `events`.
    steps: list[tuple[int, int]] = field(default_factory=lambda: [(0, 0)])
    scratch: list[tuple[int, int]] = field(default_factory=list)
    recurrent: list[tuple[int, int]] = field(default_factory=list)
    held: list[tuple[float, int]] = field(default_factory=list)  # bytes taken from the driver
    skips: list[Skip] = field(default_factory=list)
    causes: list[Cause] = field(default_factory=list)
    datasets: list[Dataset] = field(default_factory=list)  # those that a jump passed over
    # A position in `events`, and the batch that was run there for being the largest.
    largest_batches: list[tuple[int, str]] = field(default_factory=list)
    peak_reserved: int = 0
    peak_direct: int = 0  # taken from CUDA by anything but the framework's allocator
    peak_managed: int = 0  # which the driver can move to the host
    private: list[PrivateBlock] = field(default_factory=list)
    pool_ends: list[tuple[int, int]] = field(default_factory=list)  # position, private pool
    notes: list[Note] = field(default_factory=list)
    guesses: list[Guess] = field(default_factory=list)
    convolutions: list[Convolution] = field(default_factory=list)
    # A position in `events`, and an index into `convolutions`. A benchmark's trials repeat a pair.
    convolved: list[tuple[int, int]] = field(default_factory=list)
    # A position in `events`, and the site that first read a size with no bound there.
    unbounded: list[tuple[int, int]] = field(default_factory=list)
    imported: list[Framework] = field(default_factory=list)  # but for PyTorch
    packed: list[Packed] = field(default_factory=list)
    gpu: int = 0
    is_aside: bool = False  # the process works on another GPU, whose stage says how it ended
    rank: Rank | None = None
    communicators: list[Communicator] = field(default_factory=list)  # the most at one time
    uncovered: list[Uncovered] = field(default_factory=list)
    tried: list[str] = field(default_factory=list)  # the file and line of each branch that was
    loops: list[LoopTime] = field(default_factory=list)  # those that ran for seconds
    # The position in `events` at which scouting first began, and the most reserved by then.
    before_scouting: tuple[int, int] | None = None
    # CUDA_VISIBLE_DEVICES and CUDA_DEVICE_ORDER, as they were when it started CUDA.
    gpu_choice: tuple[str | None, str] | None = None
    counts_gpus: bool = False  # so with more of them it might use others

    @property
    def used_card(self) -> bool:
        return bool(self.events or self.peak_direct)

    @property
    def was_rearranged(self) -> bool:
        """Whether TensorFlow rewrote a graph to fit this card, as by swapping tensors out."""
        return any(site.operation in _ADDED_TO_FIT for site in self.sites)

    def overlaps(self, other: "Stage") -> bool:
        return self.started <= other.ended and other.started <= self.ended

    def is_peer_of(self, other: "Stage") -> bool:
        """Whether both are ranks at the same time."""
        return bool(self.rank and other.rank and self.rank.world > 1) and self.overlaps(other)


@dataclass
class Trial:
    """A stage as it went in a fork that took the other side of a branch."""

    where: str
    code: str
    stage: Stage


@dataclass(frozen=True)
class Workspace:
    convolution: Convolution
    bytes: int


@dataclass(frozen=True)
class Calibration:
    """What `willfit calibrate` measured on one GPU. Field names are public."""

    card: str
    is_virtual: bool  # then it says nothing of any real card
    date: str
    driver: str
    libraries: str  # the versions of PyTorch, CUDA and cuDNN
    capacity_bytes: int
    multiprocessors: int
    context_bytes: int  # after a training step
    largest_context_bytes: int  # after all that was measured
    workspaces: tuple[Workspace, ...]
    # A second's FLOPs in 32 and 16 bits, bytes of the card's own memory, and bytes over PCIe.
    flops: float
    half_flops: float
    memory_rate: float
    link_rate: float


@dataclass(frozen=True)
class LocalGpu:
    """The GPU of the machine that ran willfit, as it was just before the run."""

    label: str
    free_bytes: int
    calibration: Calibration | None = None
    unused_calibration: str = ""  # why one that is there does not count


@dataclass(frozen=True)
class OtherGpu:
    """One that the real job may use, besides or in place of the run's card."""

    description: str
    room_bytes: int
    is_alike: bool  # in compute capability


@dataclass(frozen=True)
class CardSpec:
    name: str
    capacity_bytes: int
    compute_capability: tuple[int, int]
    multiprocessors: int
    context_bytes: int
    context_range_bytes: tuple[int, int]
    local: LocalGpu | None = None

    @property
    def calibration(self) -> Calibration | None:
        return self.local.calibration if self.local else None


@dataclass(frozen=True)
class HeldBack:
    """Something that the job did, and that the dry run kept from really happening."""

    kind: str
    subject: str
    flag: str = ""  # what would allow it


@dataclass
class Run:
    """One execution of the command, on virtual cards of one kind."""

    card: CardSpec
    hard: bool
    ending: Ending
    exit_code: int  # of the command; minus the signal's number if one killed it
    seconds: float
    stages: list[Stage]
    left_running: list[str] = field(default_factory=list)
    protected: bool = False
    skipping_failed: bool = False  # so this run is a second one, without it
    held_back: list[HeldBack] = field(default_factory=list)
    gpus: int = 1
    strayed_at: str = ""  # the condition that skipping upset in the first run, if it is known
    trials: list[Trial] = field(default_factory=list)  # those that went highest
    accepted: list[str] = field(default_factory=list)  # as given to --accept
    other_gpus: list[OtherGpu] = field(default_factory=list)

    @property
    def is_distributed(self) -> bool:
        """Even with one rank: on the real machine, the same command may start more."""
        return self.gpus > 1 or any(stage.rank for stage in self.stages)

    @property
    def was_refused(self) -> bool:
        return any(not all(stage.allocations.block) for stage in self.stages)

    @property
    def adapted_to_card(self) -> bool:
        """Whether the job might have gone another way on a card of another size."""
        notes = (note for stage in self.stages for note in stage.notes)
        read_size = any(note.kind == "reads-size" for note in notes)
        return self.was_refused or read_size or any(stage.was_rearranged for stage in self.stages)


@dataclass
class Capture:
    command: list[str]
    cards: list[CardSpec]  # those that the user asked about
    in_use_bytes: int
    runs: list[Run]
    remedies: list[str] = field(default_factory=list)  # those of a plan, in words
