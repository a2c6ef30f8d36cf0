"""Says what each allocation is, from where it was made, how it was used and how long it lived."""

import math
from collections.abc import Sequence

from willfit.analysis.allocators import model_of
from willfit.formats.capture import Site, Stage

KINDS = (
    "weights",
    "gradients",
    "optimizer",
    "activations",
    "inputs",
    "temporaries",
    "communication",
    "workspaces",
    "scratch",
)
STATE = ("weights", "gradients", "optimizer")


def classify(stage: Stage) -> list[str]:
    is_traced = model_of(stage.allocator).runs_traced_programs
    return _classify_traced(stage) if is_traced else _classify_eager(stage)


def weight_shapes(stage: Stage) -> set[tuple[int, ...]]:
    """Sorted, since kernels transpose them."""
    rows = stage.allocations
    weights = {t for t, kind in zip(rows.tensor, rows.seen_as, strict=True) if kind == "weights"}
    return {_sorted_shape(stage, tensor) for tensor in weights if tensor >= 0}


def _sorted_shape(stage: Stage, tensor: int) -> tuple[int, ...]:
    return tuple(sorted(size for size in stage.tensors[tensor].shape if size != 1))


def kind_by_phase(stage: Stage, site: Site, tensor: int, shapes: set[tuple[int, ...]]) -> str:
    """In a graph the phases interleave, so lifetimes say little."""
    if tensor < 0:
        return "temporaries"
    shape = _sorted_shape(stage, tensor)
    if site.phase == "backward" and shape in shapes:
        return "gradients"
    if shape in shapes and len(shape) > 1 and len(stage.tensors[tensor].shape) > 3:
        return "temporaries"  # a convolution's weights in cuDNN's layout
    by_phase = {"forward": "activations", "evaluation": "activations", "load": "inputs"}
    return by_phase.get(site.phase, "temporaries")


def _classify_traced(stage: Stage) -> list[str]:
    rows, shapes = stage.allocations, weight_shapes(stage)
    pairs = list(zip(rows.site, rows.tensor, strict=True))
    kinds = {pair: kind_by_phase(stage, stage.sites[pair[0]], pair[1], shapes) for pair in {*pairs}}
    return [seen_as or kinds[pair] for seen_as, pair in zip(rows.seen_as, pairs, strict=True)]


def _classify_eager(stage: Stage) -> list[str]:
    rows = stage.allocations
    count = len(rows.site)
    sites = [stage.sites[site] for site in rows.site]
    made_before_free = _made_before_free(stage)
    left_site = _ends_of_runs(rows.site)
    left_phase = _ends_of_runs([site.phase for site in sites])
    elements = [math.prod(tensor.shape) for tensor in stage.tensors]
    weight_sizes = {
        elements[tensor]
        for tensor, seen_as, site in zip(rows.tensor, rows.seen_as, sites, strict=True)
        if tensor >= 0 and "weights" in (seen_as, site.kind)
    }
    # A gradient outlives its backward pass. If nothing is allocated before it is cleared, that
    # looks like the last temporaries, so those count too unless an optimizer showed which is which.
    grace = int("gradients" in rows.seen_as)
    kinds = []
    for row, site in enumerate(sites):
        tensor, seen_as, freed = rows.tensor[row], rows.seen_as[row], made_before_free[row]
        outlives_line = freed > left_site[row]
        if site.kind == "gathered":  # whole weights, for a moment: the shards are the state
            kind = "communication"
        elif seen_as in (*STATE, "scratch", "activations"):
            kind = seen_as
        elif site.kind == "communication" and tensor >= 0:
            kind = site.kind
        elif site.kind == "weights":
            kind = "weights"
        elif tensor < 0 and site.frames:
            kind = "workspaces" if freed > count else "temporaries"
        elif site.phase == "backward" and site.kind != "activations":
            lasts = freed >= left_phase[row] + grace and tensor >= 0
            kind = "gradients" if lasts and elements[tensor] in weight_sizes else "temporaries"
        elif seen_as == "inputs":
            kind = "inputs"
        elif site.phase in ("optimizer", "save") or not outlives_line:
            kind = "temporaries"
        else:
            kind = "inputs" if site.phase == "load" else "activations"
        kinds.append(kind)
    return kinds


def _made_before_free(stage: Stage) -> list[int]:
    """For each row, how many rows existed when it was freed; more than all, if it never was."""
    count = len(stage.allocations.site)
    freed, made = [count + 1] * count, 0
    for event in stage.events:
        if event > 0:
            made = event
        elif event < 0:
            freed[-event - 1] = made
    return freed


def _ends_of_runs(values: Sequence[object]) -> list[int]:
    """For each index, where the run of equal values that it is in ends."""
    ends = [len(values)] * len(values)
    for index in range(len(values) - 2, -1, -1):
        ends[index] = ends[index + 1] if values[index] == values[index + 1] else index + 1
    return ends
