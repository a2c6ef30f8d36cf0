"""Plans for TensorFlow and JAX: more of the card, and for Keras pieces or recomputation.

XLA lays each program out anew, so little can be foreseen. Each step up is a run of the whole job.
"""

import math
import os
import re
from dataclasses import replace

from willfit.analysis.allocators.caching import MiB
from willfit.analysis.measures.bfc_need import BfcStageNeed
from willfit.fixes.remedies.attempts import Attempt, Runner
from willfit.formats.capture import Framework
from willfit.formats.plan import Cost
from willfit.protocol.remedies import Remedies

# Beyond the context, for what cuDNN and cuBLAS take outside the pool. TensorFlow's own rule leaves
# up to 1,800 MiB. So little will do only if kernels are loaded as they are used, which these
# releases, on CUDA 12, can do.
_HEADROOM = 512 * MiB
_LOADS_LAZILY = {"tensorflow": (2, 15), "jax": (0, 4, 26)}
_JAX_FRACTION = 0.75
_MOST_PIECES, _MOST_DOUBLINGS = 64, 3
_SHARES = (0.5, 1.0)
_FORWARD_SHARE = 1 / 3  # of a step's FLOPs
_NOTABLE = 0.15  # of the peak less its state. TensorFlow's swapping alone can move it by 12%


class _Costed(Attempt):
    """Their FLOPs are not counted, so this is from the usual proportions."""

    is_costed = True

    @property
    def cost(self) -> Cost:
        peak, pieces = self.trial.result.peak, self.remedies.keras_batch_pieces
        flops = _FORWARD_SHARE * self.remedies.keras_recompute_share
        # Each piece reads the weights again, and adds its gradients to the sum.
        adding = peak.parts["weights"] / peak.allocated_bytes if peak and pieces else 0
        return Cost(round(flops, 4), estimated_slowdown=round(flops + adding, 3))


def plan_for_keras(run: Runner, plain: Attempt) -> Attempt | None:
    """The run that showed the job to have room."""

    def attempt(remedies: Remedies) -> Attempt:
        found = run(remedies, None, "")
        return _Costed(remedies, found.trial, found.op_traces)

    def with_room(latest: Attempt) -> Attempt | None:
        """The pool is widened only where that decides it, since headroom cannot be proved."""
        wider = None if latest.trial.has_room else _with_wider_pool(latest)
        latest = attempt(wider) if wider else latest
        return latest if latest.trial.has_room else None

    if plain.trial.problem or not _too_large(plain):
        return None
    if (found := with_room(plain)) or not all(_is_reducible(d, plain) for d in _too_large(plain)):
        return found
    best, pieces = plain, 1
    for _ in range(_MOST_DOUBLINGS):
        pieces = min(_MOST_PIECES, pieces * _pieces_wanted(best))
        if pieces == best.remedies.keras_batch_pieces:
            break
        latest = attempt(replace(plain.remedies, keras_batch_pieces=pieces))
        if not _is_lighter(latest, best):  # as when the model is not one that splits exactly
            break
        if found := with_room(best := latest):
            return found
    for share in [share for share in _SHARES if share == 1 or _pieces_wanted(best) == 2]:
        latest = attempt(replace(best.remedies, keras_recompute_share=share))
        if _is_lighter(latest, best) and (found := with_room(latest)):
            return found
    return None


def _too_large(attempt: Attempt) -> list[BfcStageNeed]:
    trial = attempt.trial
    stages = [stage for stage in trial.run.stages if stage.events and stage.allocator.bfc]
    stage_needs = [
        BfcStageNeed(stage, trial.run, trial.result.card.in_use_bytes) for stage in stages
    ]
    return [
        each for each in stage_needs if each.pool_range(trial.run.card)[1] > _limit(each, attempt)
    ]


def _limit(stage_need: BfcStageNeed, attempt: Attempt) -> int:
    card = attempt.trial.run.card
    larger_context = card.context_range_bytes[1] - card.context_bytes
    return stage_need.pool_limit(card, attempt.trial.result.card.in_use_bytes + larger_context)


def _widest(stage_need: BfcStageNeed, attempt: Attempt) -> int:
    """A cap that the user has set is left as it is."""
    pool, trial = stage_need.pool, attempt.trial
    usual = _JAX_FRACTION if pool.framework == "jax" else 0
    if not _loads_lazily(stage_need.stage.framework) or pool.fixed_bytes or pool.fraction != usual:
        return _limit(stage_need, attempt)
    outside = trial.run.card.context_range_bytes[1] + max(
        _HEADROOM, stage_need.stage.use.peak_direct
    )
    return max(_limit(stage_need, attempt), trial.room - outside)


def _loads_lazily(framework: Framework | None) -> bool:
    if not framework or framework.name not in _LOADS_LAZILY:
        return False
    release = tuple(map(int, re.findall(r"\d+", framework.version)[:3]))
    is_lazy = os.environ.get("CUDA_MODULE_LOADING", "LAZY") == "LAZY"
    return is_lazy and release >= _LOADS_LAZILY[framework.name]


def _with_wider_pool(attempt: Attempt) -> Remedies | None:
    """None unless that would be enough."""
    card, remedies = attempt.trial.run.card, attempt.remedies
    for stage_need in _too_large(attempt):
        widest = _widest(stage_need, attempt)
        if stage_need.pool_range(card)[1] > widest:
            return None
        if stage_need.pool.framework == "jax":
            fraction = math.floor(1000 * widest / card.capacity_bytes) / 1000
            remedies = replace(remedies, jax_fraction=fraction)
        else:
            remedies = replace(remedies, tensorflow_reserve_bytes=_HEADROOM)
    return None if remedies == attempt.remedies else remedies


def _state_cost(stage_need: BfcStageNeed, attempt: Attempt) -> float:
    """Its part of the top of the range."""
    high = stage_need.pool_range(attempt.trial.run.card)[1]
    return high * stage_need.usage.state_bytes / stage_need.usage.allocated_bytes


def _is_reducible(stage_need: BfcStageNeed, attempt: Attempt) -> bool:
    stage = stage_need.stage
    uses_keras = any(frame.package == "keras" for frame in stage.frames)
    trains = any(site.phase == "backward" for site in stage.sites)
    return uses_keras and trains and stage_need.usage.state_bytes < _widest(stage_need, attempt)


def _pieces_wanted(attempt: Attempt) -> int:
    """A power of two, which most batches divide by."""
    ratio = 2.0
    for stage_need in _too_large(attempt):
        state = _state_cost(stage_need, attempt)
        passing = stage_need.pool_range(attempt.trial.run.card)[1] - state
        ratio = max(ratio, passing / max(1, _limit(stage_need, attempt) - state))
    return min(_MOST_PIECES, 1 << math.ceil(math.log2(ratio)))


def _is_lighter(latest: Attempt, earlier: Attempt) -> bool:
    state = max((stage_need.usage.state_bytes for stage_need in _too_large(earlier)), default=0)
    passing = earlier.trial.allocated - state
    is_less = earlier.trial.allocated - latest.trial.allocated > _NOTABLE * passing
    return not latest.trial.problem and (is_less or latest.trial.has_room)
