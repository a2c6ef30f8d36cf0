"""What is decided about ranks outside the job: votes, likeness and launchers' options."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from captures import MiB, capture_of, training
from conftest import kinds

from willfit.analysis import analyse
from willfit.fixes.trials.launchers import command_for
from willfit.formats.capture import Dataset, Rank
from willfit.launch.ranks.process_groups import ProcessGroup
from willfit.sources.rank_tests import note_rank_tests


@pytest.fixture
def group():
    group = ProcessGroup("", 2)
    assert [group.admit(rank, os.getpid()) for rank in (0, 1, 1)] == [True, True, False]
    return group


def test_votes_end_however_the_ranks_differ(group):
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(group.vote, 0, [5, 0], "jump", [90, 1])
        assert group.vote(1, [5, 0], "jump", [40, 3]) == first.result() == [40, 1]
        first = pool.submit(group.vote, 0, [6, 0], "jump", [90])
        assert group.vote(1, [6, 0], "jump", [0]) == first.result() == []

        def vote_then_send():
            return group.vote(0, [7, 0], "jump", [90]), group.exchange(0, [["key", 1, 1]], [])

        first = pool.submit(vote_then_send)
        assert group.exchange(1, [], ["key"]) == [1]
        assert first.result() == ([], [])
        assert group.vote(1, [7, 0], "jump", [90]) == []  # too late to jump alone


def judged(*stages, world=64):
    capture = capture_of(*stages, gpu="H100")
    capture.runs[0].gpus = world
    note_rank_tests(capture.runs[0].stages)
    return analyse(capture)


def rank(number, **options):
    stage = training(skipped=0, **options)
    use = replace(stage.use, held=[(0, 900 * MiB)])
    return replace(stage, gpu=number, rank=Rank(number, 64, 2, 8), ended=1, use=use)


@pytest.mark.parametrize(
    ("source", "is_alike"),
    [
        ("if rank == 0: print(x)", True),
        ("if args.local_rank in (-1, 0) and dist.get_rank() % 8 != 0: print(x)", True),
        ("assert rank < world_size; shard = data[rank::world_size]", True),
        ("if lora_rank > 16 or frank == 2: pass", True),
        ("if dist.get_rank() == dist.get_world_size() - 1: big = True", False),
        ("size = 64 if int(os.environ['RANK']) >= 32 else 8", False),
        ("size = sizes[rank]", False),
        ("if dp_rank != 0:\n\n  extra = torch.zeros(9).cuda()", False),
    ],
)
def test_a_script_that_tells_ranks_apart(source, is_alike, write):
    write(source, "train.py")
    result = judged(rank(0), rank(1))
    assert kinds(result.gaps) == ([] if is_alike else ["unlike-ranks"])
    assert result.verdict == ("fits" if is_alike else "unknown")


def test_ranks_whose_tensors_differ(write):
    varied = rank(1)
    varied.covering.datasets = [Dataset("Texts", 9, 0, varies=True)]
    for stages in [rank(0), rank(1, batch=3)], [rank(0), varied], [rank(0)]:
        assert kinds(judged(*stages).gaps) == ["unlike-ranks"]


def test_what_rank_1_leaves_on_gpu_0_counts_for_its_whole_machine(write):
    context = replace(rank(1, layers=0, steps=0), gpu=0, is_aside=True)
    context.use.held = [(0, 0)]
    result = judged(rank(0), rank(1), context)
    first, others = result.devices
    assert first.need_bytes == others.need_bytes + 7 * first.overhead["context"]
    assert "a CUDA context from 7 other ranks" in result.findings[0].text


@pytest.mark.parametrize(
    ("command", "gpus", "expected"),
    [
        ("torchrun --nproc_per_node 2 a.py", 4, "torchrun --nproc-per-node=4 a.py"),
        ("torchrun --standalone a.py", 32, "torchrun --nproc-per-node=8 --nnodes=4 a.py"),
        (
            "torchrun --nnodes=4 a.py --nnodes 4",
            4,
            "torchrun --nproc-per-node=4 --nnodes=1 a.py --nnodes 4",
        ),
        (
            "accelerate launch a.py",
            16,
            "accelerate launch --num_processes=16 --num_machines=2 a.py",
        ),
        ("deepspeed --num_gpus=2 a.py", 16, None),
        ("python a.py", 8, "python a.py"),
        ("python a.py", 16, None),
    ],
)
def test_a_launcher_is_given_another_count(command, gpus, expected):
    assert command_for(command.split(), gpus) == (expected and expected.split())
