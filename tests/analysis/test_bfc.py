"""The model of TensorFlow's and JAX's pool, and the reading of XLA's buffer assignment."""

import math
from dataclasses import replace

from conftest import GiB, MiB
from hypothesis import given
from hypothesis import strategies as st

import willfit
from willfit.analysis.allocators.bfc import BfcAllocator
from willfit.analysis.allocators.pool_limit import PoolLimit
from willfit.analysis.allocators.replay import Replay
from willfit.analysis.verdict import card_spec
from willfit.formats.capture import AllocatorSettings, BfcPool, Framework, Stage
from willfit.probe.record.bfc.assignment import buffers_at_peak, temporary_bytes

SIZES = st.integers(1, 1 << 21).map(lambda units: units * 256)
# A size allocates, and a small negative number frees the block with that index.
SCRIPTS = st.lists(SIZES | st.integers(-8, -1), min_size=1, max_size=40)


def settings(grows=False):
    return AllocatorSettings(bfc=BfcPool("tensorflow", grows, 0.0, 0))


def stage_of(script, grows):
    stage, live, most = Stage("job", allocator=settings(grows)), {}, 0
    rows = stage.allocations
    for action in script:
        if action > 0:
            for column, value in zip(vars(rows).values(), (action, action, 0, 0, -1, "")):  # noqa: B905
                column.append(value)
            live[len(rows.block)] = action
            stage.events.append(len(rows.block))
        elif live:
            event = list(live)[action % len(live)]
            stage.events.append(-event)
            del live[event]
        most = max(most, sum(live.values()))
    return stage, most


@given(SCRIPTS, st.booleans(), st.integers(1, 4 * GiB))
def test_chunks_are_large_enough_apart_and_within_the_limit(script, grows, limit):
    allocator, live = BfcAllocator(limit, settings(grows)), []
    for action in script:
        if action < 0 and live:
            allocator.free(live.pop(action % len(live)))
        elif action > 0 and (block := allocator.allocate(action, 0)):
            _, start, size = block
            assert action <= size < min(2 * action, action + 128 * MiB)
            assert all(start + size <= at or at + span <= start for _, at, span in live)
            live.append(block)
        assert sum(size for _, _, size in live) <= allocator.reserved <= limit


@given(SCRIPTS, st.booleans())
def test_the_least_safe_pool_succeeds_and_holds_what_is_alive(script, grows):
    stage, most_live = stage_of(script, grows)
    replay = Replay(stage)
    assert replay.under(replay.least_safe_limit).failed_at is None
    assert most_live <= replay.least_safe_limit <= 4 * sum(filter((0).__lt__, script)) + 4 * MiB


def test_a_growing_pool_doubles():
    allocator = BfcAllocator(math.inf, settings(grows=True))
    held = [allocator.allocate(size * MiB, 0) and allocator.reserved // MiB for size in (2, 3, 100)]
    assert held == [2, 2 + 4, 2 + 4 + 128]


@given(st.sampled_from(willfit.gpus()), st.sampled_from(["1.15.5", "2.22.0"]), SIZES, SIZES)
def test_the_free_memory_asked_for_gives_the_pool_and_so_does_more(card, version, size, more):
    card, pool = card_spec(card), size * 16
    unseen = BfcPool("tensorflow", False, 0.0, 0, GiB - 225 * MiB, GiB)
    limit = PoolLimit(unseen, Framework("tensorflow", version, "", ""), card)
    free = limit.free_for(pool, card, outside=0)
    assert pool - 1 <= limit.on(card, free, outside=0) <= pool + 1
    assert limit.on(card, free + more * 4, outside=0) >= pool - 1


def test_a_small_card_is_not_asked_for_a_larger_ones_reserve():
    large = card_spec(willfit.gpus("T4")[0])
    small = replace(large, capacity_bytes=2 * GiB)
    limit = PoolLimit(BfcPool("tensorflow", False, 0.0, 0, GiB - 225 * MiB, GiB), None, small)
    assert limit.free_for(1500 * MiB, small, outside=0) == (1500 + 225) * MiB
    assert limit.free_for(1500 * MiB, large, outside=0) == (1500 + 1050) * MiB
    assert limit.free_for(1900 * MiB, small, outside=0) == (1900 + 1050) * MiB


def test_a_reserve_unlike_the_rule_is_taken_as_seen():
    card = card_spec(willfit.gpus("T4")[0])
    usual = BfcPool("tensorflow", False, 0.0, 0, 8 * GiB - 1050 * MiB, 8 * GiB)
    assert PoolLimit(usual, None, card).on(card, 4 * GiB, 0) == 4 * GiB - 1050 * MiB
    other = replace(usual, limit_bytes=7 * GiB)
    assert PoolLimit(other, None, card).on(card, 4 * GiB, 0) == 3 * GiB


BUFFERS = st.lists(st.tuples(st.integers(1, 99), st.integers(0, 9), st.integers(0, 9)), max_size=12)


@given(BUFFERS)
def test_the_buffers_found_are_the_most_that_are_alive_together(buffers):
    spans = [(rows * 4096, min(a, b), max(a, b)) for rows, a, b in buffers]
    assignment = (
        "allocation 0: size 9, parameter 0:\n value: <0 p @0> (size=8192,offset=0): f32[]\n"
    )
    assignment += "allocation 1: size 777, page 0, preallocated-temp:\n"
    ranges, program = "  BufferLiveRange:\n    p{}:0-9\n", ""
    for n, (size, first, last) in enumerate(spans):
        shape = f"f32[{size // 4096},1024]{{1,0}}"
        assignment += f" value: <{n} v.{n}{{0}} @0> (size={size},offset={n << 20}): {shape}\n"
        ranges += f"    v.{n}{{0}}:{first}-{last}\n"
        program += f'  %v.{n} = {shape} fusion(%p), metadata={{op_name="net/layer{n}/dot"}}\n'
    found = buffers_at_peak(assignment, ranges, program)
    most = max(sum(size for size, a, b in spans if a <= moment <= b) for moment in range(10))
    assert temporary_bytes(assignment) == 777
    assert sum(buffer.size for buffer in found) == most
    for buffer in found:
        assert (buffer.dtype, math.prod(buffer.shape) * 4) == ("float32", buffer.size)
        assert spans[int(buffer.name.split("/")[1][5:])][0] == buffer.size


@given(st.text(), st.text())
def test_other_text_has_no_buffers(assignment, rest):
    assert (temporary_bytes(assignment), buffers_at_peak(assignment, rest, rest)) == (0, [])
