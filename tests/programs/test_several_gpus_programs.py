"""Each engine and launcher on several GPUs. Needs the `programs` extra, and DeepSpeed for ZeRO."""

import importlib.util
import json
import re
import sys
from pathlib import Path

import pytest
from captures import states_in
from conftest import ROOT, GiB, MiB, cli, kinds, one_line, snapshot

import willfit
from willfit.launch.process.process_tree import is_running

JOBS = Path(__file__).with_name("several")
EXAMPLE = ROOT / "examples" / "several_gpus.py"
TORCHRUN = [sys.executable, "-m", "torch.distributed.run"]
ACCELERATE = [sys.executable, "-m", "accelerate.commands.launch"]


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("USE_HUB_KERNELS", "0")


def torchrun(world, *job, gpu="H100", **options):
    launcher = [*TORCHRUN, f"--nproc-per-node={min(world, 8)}", f"--nnodes={max(1, world // 8)}"]
    return willfit.check([*launcher, *job], gpu=gpu, gpus=world, offline=True, **options)


def assert_alike(shortcut, whole):
    assert (shortcut.verdict, whole.verdict) == ("fits", "fits"), shortcut.gaps + whole.gaps
    spread = [device for device in shortcut.devices for _ in range(device.count)]
    for taken, seen in zip(spread, whole.devices, strict=True):
        print(f"GPU {seen.gpu}: need {taken.need_bytes} for {seen.need_bytes}")
        assert taken.need_bytes == pytest.approx(seen.need_bytes, rel=0.01)
        assert taken.peak.allocated_bytes == pytest.approx(seen.peak.allocated_bytes, rel=0.01)


@pytest.mark.parametrize("world", [2, 4])
@pytest.mark.parametrize("engine", ["ddp", "fsdp1", "fsdp2", "tensor"])
def test_each_rank_holds_its_share(engine, world):
    whole = torchrun(world, EXAMPLE, f"--engine={engine}", ranks="all", save="job.willfit")
    states = states_in("job.willfit")
    share = 8 * GiB // (1 if engine == "ddp" else world)
    assert [device.count for device in whole.devices] == [1] * world
    for device in whole.devices:
        parts, state = device.peak.parts, states[device.gpu]
        gradients = state - parts["weights"] - parts["optimizer"]
        print(engine, world, share, parts["weights"], gradients, parts["optimizer"])
        assert parts["weights"] == share
        assert parts["optimizer"] == pytest.approx(2 * share, rel=1e-5)  # with the step counts
        assert gradients == pytest.approx(share, rel=1e-5)
    assert all(stage.steps_skipped > 950 for stage in whole.stages)
    if world > 2:  # of two, both are distinct
        assert_alike(torchrun(world, EXAMPLE, f"--engine={engine}", ranks="distinct"), whole)


def test_a_mesh_of_two_dimensions():
    job = JOBS / "mesh.py"
    whole = torchrun(4, job)
    assert_alike(torchrun(4, job, ranks="distinct"), whole)
    assert {device.peak.parts["weights"] for device in whole.devices} == {256 * MiB // 4}


def test_a_pipelines_ranks_are_not_taken_to_be_alike():
    job = JOBS / "mesh.py", "pipeline"
    result = torchrun(64, *job)
    assert (result.verdict, kinds(result.gaps)) == ("unknown", ["unlike-ranks"])
    result = torchrun(6, *job, gpu="T4")  # few enough to be run again in full
    assert (result.verdict, result.complete) == ("does-not-fit", True)
    sizes = [device.peak.allocated_bytes // GiB for device in result.devices]
    assert sizes == [1, 2, 4, 8, 16, 32]


@pytest.mark.parametrize(
    ("world", "options", "shards"),
    [
        (2, "--multi_gpu", 1),
        (16, "--num_machines=2 --machine_rank=0 --main_process_ip=127.0.0.1 "
         "--main_process_port=29500 --use_fsdp --fsdp_version=2 "
         "--fsdp_auto_wrap_policy=TRANSFORMER_BASED_WRAP", 16),
    ],
)  # fmt: skip
def test_the_trainer_under_accelerate(world, options, shards):
    command = [*ACCELERATE, f"--num_processes={world}", *options.split(), JOBS / "hf_trainer.py"]
    result = willfit.check(command, gpu="H100", gpus=world, offline=True)
    assert (result.verdict, result.output.count("trained for 2000")) == ("fits", 2), result.gaps
    weights = 4 * int(re.findall(r"parameters (\d+)", result.output)[0])
    for device in result.devices:
        assert device.peak.parts["weights"] == pytest.approx(weights / shards, rel=0.01)
    assert "no-fast-forward" not in kinds(result.assumptions)


def test_lightning():
    result = willfit.check([sys.executable, JOBS / "lightning_ddp.py"], gpu="T4", gpus=2)
    assert (result.verdict, result.output.count("trained for 2000")) == ("fits", 2), result.gaps
    assert [device.peak.parts["optimizer"] for device in result.devices] == [128 * MiB] * 2


def test_device_map():
    command = [sys.executable, JOBS / "device_map.py"]
    result = willfit.check(command, gpu="GTX 1650", gpus=2, offline=True)
    assert result.verdict == "fits", result.gaps
    weights = 4 * int(re.findall(r"parameters (\d+)", result.output)[0])
    for device in result.devices:
        assert device.peak.parts["weights"] == pytest.approx(weights / 2, rel=0.01)


@pytest.mark.skipif(not importlib.util.find_spec("deepspeed"), reason="needs DeepSpeed")
@pytest.mark.parametrize(("stage", "world"), [(1, 2), (2, 2), (3, 2), (3, 64)])
def test_zero(stage, world):
    result = torchrun(world, JOBS / "zero.py", f"--stage={stage}")
    assert (result.verdict, result.output.count("trained for 300")) == ("fits", 2), result.gaps
    for device in result.devices:  # Adam's two moments, in float32
        assert device.peak.parts["optimizer"] == pytest.approx(GiB / world, rel=0.01)


def test_spawned_ranks_on_gloo_skip_together(write):
    write(
        """
        import torch, torch.distributed as dist
        def main(rank):
            dist.init_process_group("gloo", "tcp://127.0.0.1:29500", rank=rank, world_size=2)
            model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 64).cuda(rank))
            optimizer = torch.optim.SGD(model.parameters())
            for step in range(100_000):
                model(torch.ones(8, 64, device=rank)).sum().backward()
                optimizer.step()
                if rank == 0 and step % 30_000 == 0:
                    print(step)
            dist.barrier()
            dist.destroy_process_group()
        if __name__ == "__main__":
            torch.multiprocessing.spawn(main, nprocs=2)
        """
    )
    result = willfit.check([sys.executable, "job.py"], gpu="T4", gpus=2)
    assert (result.verdict, len(result.devices)) == ("fits", 2), result.gaps
    assert all(stage.steps_skipped > 99_900 for stage in result.stages)


@pytest.mark.parametrize(
    ("crash", "said"),
    [
        ("1 / 0", "ZeroDivisionError"),
        ("os.kill(os.getpid(), 11)", "rank 1 was killed by signal 11"),
    ],
)
def test_a_crashed_rank_leaves_nothing(crash, said, write, tmp_path, tmp_path_factory, monkeypatch):
    scratch = tmp_path_factory.mktemp("scratch")
    monkeypatch.setenv("TMPDIR", str(scratch))
    write(
        f"""
        import os, torch, torch.distributed as dist
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        dist.init_process_group("nccl")
        torch.save(torch.ones(9, device="cuda"), f"{{dist.get_rank()}}.pt")
        os.write(1, b"pids %d %d\\n" % (os.getpid(), os.getppid()))
        dist.barrier()
        if dist.get_rank():
            {crash}
        dist.barrier()
        """
    )
    before = snapshot(tmp_path)
    ran = cli("check", "--gpus=2", "-v", "--", *TORCHRUN, "--nproc-per-node=2", "job.py")
    assert (ran.returncode, ran.stdout.count("[script-failed]")) == (3, 1)
    assert said in one_line(ran.stdout)
    pids = [int(pid) for pair in re.findall(r"pids (\d+) (\d+)", ran.stderr) for pid in pair]
    assert (len(pids), any(map(is_running, pids))) == (4, False)
    assert (snapshot(tmp_path), list(scratch.iterdir())) == (before, [])


def test_ranks_that_never_come(check):
    result = check(
        """
        torch.distributed.init_process_group("nccl", "tcp://127.0.0.1:29500", rank=1, world_size=2)
        torch.distributed.all_reduce(torch.ones(1, device="cuda"))
        """,
        gpus=2,
    )
    assert (result.verdict, kinds(result.gaps)) == ("unknown", ["ranks-stuck"])


def test_tensorflow_and_jax_are_not_judged(check_xla):
    result = check_xla("import jax; jax.numpy.ones(9).block_until_ready()", gpus=2)
    assert result.verdict == "unknown"
    assert "several-gpus" in kinds(result.gaps)


def test_fix_counts_the_cards():
    job = [*TORCHRUN, "--nproc-per-node", "2", EXAMPLE, "--layers=8"]
    options = "--gpu=T4", "--gpus=2", "--keep=*", "--json=-", "--html=fix.html"
    ran = cli("fix", *options, "--", *job)
    counts = json.loads(ran.stdout)["card_counts"]
    assert [(each["gpus"], each["verdict"]) for each in counts] == [
        (2, "does-not-fit"), (4, "does-not-fit"), (8, "does-not-fit"), (16, "fits")
    ]  # fmt: skip
    assert "16 x T4 is the fewest" in ran.stderr
    assert "--nproc-per-node=8 --nnodes=2" in Path("fix.html").read_text()
    assert not [plan for plan in json.loads(ran.stdout)["plans"] if plan["kind"] == "remedies"]


def test_the_longest_sample_is_found_in_any_ranks_share(write):
    write(
        """
        import os, torch, torch.distributed as dist
        rank = int(os.environ["LOCAL_RANK"])
        torch.cuda.set_device(rank)
        dist.init_process_group("nccl")
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 4096).cuda())
        optimizer, scaler = torch.optim.SGD(model.parameters()), torch.amp.GradScaler()
        lengths = [500_000 if index == 7001 else 1000 + index % 7 * 100 for index in range(10_000)]
        sampler = torch.utils.data.DistributedSampler(lengths, shuffle=False)
        pad = lambda batch: torch.zeros(max(batch), 1)
        for batch in torch.utils.data.DataLoader(lengths, sampler=sampler, collate_fn=pad):
            tokens = torch.tensor(len(batch), device="cuda")
            dist.all_reduce(tokens)
            scaler.scale(model(batch.cuda()).sum() / tokens.item()).backward()
            scaler.step(optimizer)
            scaler.update()
        """
    )
    result = torchrun(2, "job.py", gpu="RTX 2060", hard=True)
    assert (result.verdict, result.first_failure.stage) == ("does-not-fit", "job.py rank 1")
    assert result.first_failure.step == 3500
    assert result.devices[0].need_bytes < GiB
    assert "no-fast-forward" not in kinds(result.assumptions)
    assert kinds(torchrun(64, "job.py").gaps) == ["unlike-ranks"]


def test_compiled_ddp_with_expandable_segments(write, monkeypatch):
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True")
    write(
        """
        import os, torch, torch.nn as nn, torch.distributed as dist
        os.environ["CUDA_VISIBLE_DEVICES"] = os.environ["LOCAL_RANK"]
        dist.init_process_group("nccl")
        layers = nn.Sequential(nn.Linear(4096, 4096, bias=False), nn.GELU()).cuda()
        model = torch.nn.parallel.DistributedDataParallel(layers, find_unused_parameters=True)
        model, optimizer = torch.compile(model), torch.optim.AdamW(layers.parameters())
        for _ in range(1000):
            model(torch.ones(64, 4096, device="cuda")).sum().backward()
            optimizer.step()
        """
    )
    result = torchrun(2, "job.py")
    assert result.verdict == "fits", result.gaps
    assert [device.peak.parts["weights"] for device in result.devices] == [64 * MiB] * 2
    assert "allocator-model" not in kinds(result.assumptions)


def test_ranks_that_forget_to_choose_a_gpu(write):
    write(
        """
        import torch
        torch.distributed.init_process_group("nccl")
        torch.distributed.all_reduce(torch.ones(1).cuda())
        """
    )
    result = torchrun(8, "job.py")
    assert result.verdict == "unknown"
    if "Expected tensor on cuda:1" in result.output:  # from 2.16, PyTorch refuses it itself
        assert kinds(result.findings) == ["crowded-gpu"]
    else:
        assert kinds(result.gaps) == ["shared-gpu", "script-failed"]


def test_lists_are_gathered_and_scattered_among_absent_ranks(write):
    write(
        """
        import torch, torch.distributed as dist
        dist.init_process_group("nccl")
        rank = dist.get_rank()
        torch.cuda.set_device(rank)
        parts, own = [torch.tensor([0]).cuda() for _ in range(8)], 5 + rank
        dist.all_gather(parts, torch.tensor([own]).cuda())
        assert [part.item() for part in parts] == [5] + [6] * 7
        total = parts[0].clone()
        dist.reduce_scatter(total, parts)
        assert total.item() == 8 * own
        """
    )
    result = torchrun(8, "job.py", ranks="distinct")
    assert result.verdict == "fits", (result.gaps, result.output)
