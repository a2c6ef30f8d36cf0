"""Ranks are forked where the launcher is not the subject: each import of PyTorch costs seconds."""

import json
import socket
import sys
import textwrap

import pytest
from captures import states_in
from conftest import ROOT, GiB, MiB, cli, kinds, needs_torch, one_line, snapshot

import willfit
from willfit.launch.process.process_tree import is_running

TORCHRUN = [sys.executable, "-m", "torch.distributed.run"]
EXAMPLE = ROOT / "examples" / "several_gpus.py"
SPAWNING = """
import torch.distributed as dist
def main(rank):
    dist.init_process_group("nccl", "tcp://127.0.0.1:29500", rank=rank, world_size={world})
{body}
torch.multiprocessing.start_processes(main, nprocs={world}, start_method="fork")
"""


@pytest.fixture
def check_ranks(check):
    def check_ranks(body, world=2, **options):
        body = textwrap.indent(textwrap.dedent(body).lstrip("\n"), "    ")
        return check(SPAWNING.format(world=world, body=body), **{"gpus": world} | options)

    return check_ranks


def tensors_of_floor(device):
    return device.floor_bytes - device.overhead["context"] - device.overhead["nccl"]


def test_small_collectives_carry_values():
    job = ROOT / "tests" / "jobs" / "collectives.py"
    result = willfit.check([sys.executable, job, "3"], gpu="T4", gpus=3)
    assert result.verdict == "fits", result.output
    first, second, third = (device.overhead["nccl"] for device in result.devices)
    assert first == third > second > 0  # the second is in one group fewer
    assert "nccl" in kinds(result.assumptions)


def test_ddp_ranks_skip_together_and_crowd_gpu_0(check_ranks, tmp_path):
    result = check_ranks(
        """
        torch.cuda.set_device(rank)
        model = nn.parallel.DistributedDataParallel(nn.Linear(8192, 8192, bias=False).cuda())
        if rank == 0:
            torch.save(model.state_dict(), "start.pt")
        dist.barrier()
        model.load_state_dict(torch.load("start.pt"))
        optimizer = torch.optim.AdamW(model.parameters(), fused=True)
        data = torch.utils.data.TensorDataset(torch.zeros(1, 8192).expand(80_000, -1))
        sampler, step = torch.utils.data.DistributedSampler(data), 0
        for (batch,) in torch.utils.data.DataLoader(data, 2, sampler=sampler):
            model(batch.cuda()).sum().backward()
            optimizer.step()
            step += 1
            if rank == 1 and step == 7000:
                torch.empty(15 << 30, dtype=torch.uint8, device="cuda")
            if step % 3000 == 0:
                if rank == 0:
                    for _ in range(5000):
                        model.module(batch.cuda())
                steps = [None, None]
                dist.all_gather_object(steps, step)
                assert steps == [step, step]
        print(f"ended at {step}")
        """,
        world=2,
        save="job.willfit",
    )
    assert result.output.count("ended at 20000") == 2, result.output
    assert "no-fast-forward" not in kinds(result.assumptions)
    assert [stage.steps_skipped > 19_900 for stage in result.stages if stage.steps] == [True, True]
    assert (result.verdict, result.complete, result.gpus) == ("does-not-fit", True, 2), result.gaps
    assert (result.first_failure.stage, result.first_failure.step) == ("job.py rank 1", 6999)

    first, second = result.devices
    assert first.first_failure is None
    assert result.need_bytes == second.need_bytes > 16 * GiB > 3 * GiB > first.need_bytes
    for device in first, second:
        # The weights, their gradients, Adam's two slots, and DDP's first and second buckets.
        assert tensors_of_floor(device) == pytest.approx(6 * 256 * MiB, rel=1e-4)
        assert device.need_bytes == device.peak.allocated_bytes + sum(device.overhead.values())
    assert second.peak.parts["communication"] == 256 * MiB  # DDP's bucket
    assert first.overhead["other_processes"] == 256 * MiB + first.overhead["context"]
    assert not second.overhead["other_processes"]
    crowding = next(each for each in result.findings if each.kind == "crowded-gpu")
    assert (crowding.where, "a checkpoint" in crowding.text) == ("job.py:10", True)
    assert not (tmp_path / "start.pt").exists()

    report = cli("report", "job.willfit", "--json", "-", "--html", "job.html")
    assert [each["gpu"] for each in json.loads(report.stdout)["devices"]] == [0, 1]
    assert "Does not fit on 2 x T4" in report.stderr
    assert "willfit fix --gpu T4 --gpus 2 --" in one_line(report.stderr)


@needs_torch("2.6")  # for FSDP 2
def test_512_ranks_are_two_processes_that_call_no_one(tmp_path):
    saved = str(tmp_path / "job.willfit")
    with socket.create_server(("127.0.0.1", 0)) as cluster:
        endpoint = f"--rdzv-endpoint=127.0.0.1:{cluster.getsockname()[1]}"
        launcher = [*TORCHRUN, "--nnodes=64", "--nproc-per-node=8", "--rdzv-backend=c10d", endpoint]
        result = willfit.check([*launcher, EXAMPLE, "--layers=2"], gpu="H100", gpus=512, save=saved)
        cluster.setblocking(False)
        with pytest.raises(BlockingIOError):
            cluster.accept()
    assert result.verdict == "fits", result.output
    assert [(device.gpu, device.count) for device in result.devices] == [(0, 1), (1, 511)]
    assert "alike-ranks" in kinds(result.assumptions)
    for device in result.devices:
        assert device.peak.parts["weights"] == 4 * GiB // 512
        assert states_in(saved)[device.gpu] == pytest.approx(4 * 4 * GiB // 512, rel=1e-3)
        assert 0.9 * device.peak.parts["communication"] < tensors_of_floor(device)


def test_one_process_on_several_gpus(check):
    result = check(
        """
        import subprocess
        assert torch.cuda.device_count() == 4
        model = nn.DataParallel(nn.Linear(4096, 4096, bias=False).cuda(), device_ids=[0, 1])
        optimizer = torch.optim.SGD(model.parameters())
        for _ in range(500):
            model(torch.ones(8192, 4096)).sum().backward()
            optimizer.step()
        assert torch.arange(3, device="cuda:1").to("cuda:2").tolist() == [0, 1, 2]
        kept = torch.empty(1 << 30, dtype=torch.uint8, device="cuda:2")
        query = "nvidia-smi --query-gpu=memory.used --format=csv,noheader,nounits"
        print("used", *subprocess.getoutput(query).split())
        """,
        gpus=4,
    )
    assert result.verdict == "fits", result.output
    first, second, third = result.devices
    assert tensors_of_floor(first) == 128 * MiB
    assert second.peak.parts["communication"] == 64 * MiB  # the replica
    assert not second.peak.parts["weights"]
    assert 192 * MiB <= second.peak.allocated_bytes < first.peak.allocated_bytes < 600 * MiB
    assert third.peak.allocated_bytes == GiB
    used = [int(word) for word in result.output.partition("used")[2].split()]
    assert used[2] * MiB == pytest.approx(third.need_bytes, abs=4 * MiB)
    assert used[3] * MiB <= third.overhead["context"]
    assert "idle-gpus" in kinds(result.findings)


@pytest.mark.parametrize(
    ("ending", "gpus", "gap", "text"),
    [
        ("raise KeyError('lost')", 2, "script-failed", "KeyError: 'lost'"),
        ("return", 2, "ranks-stuck", "rank 0 waited in a collective"),
        ("pass", 1, "too-few-gpus", "was given 1 GPU"),
    ],
)
def test_a_rank_that_drops_out_is_no_answer(check_ranks, ending, gpus, gap, text):
    result = check_ranks(
        f"""
        torch.cuda.set_device(rank)
        dist.barrier()
        if rank == 1:
            {ending}
        dist.barrier()
        """,
        gpus=gpus,
    )
    assert (result.verdict, result.gaps[0].kind) == ("unknown", gap)
    assert text in result.gaps[0].text
    assert kinds(result.gaps).count("script-failed") <= 1


def test_a_killed_launcher_leaves_nothing(write, tmp_path, tmp_path_factory, monkeypatch):
    scratch = tmp_path_factory.mktemp("scratch")
    monkeypatch.setenv("TMPDIR", str(scratch))
    write(
        """
        import os, time, torch, torch.distributed as dist
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        dist.init_process_group("nccl")
        torch.save(torch.ones(9, device="cuda"), f"{dist.get_rank()}.pt")
        os.write(1, b"pid %d\\n" % os.getpid())
        dist.barrier()
        if dist.get_rank():
            os.kill(os.getppid(), 9)
        time.sleep(1000)
        """
    )
    before = snapshot(tmp_path)
    ran = cli("check", "--gpus=2", "-v", "--", *TORCHRUN, "--nproc-per-node=2", "job.py")
    assert ran.returncode == 3
    assert "torch.distributed.run was killed by signal 9" in one_line(ran.stdout)
    assert ran.stdout.count("[script-failed]") == 1
    pids = [int(line[4:]) for line in ran.stderr.splitlines() if line.startswith("pid ")]
    assert len(pids) == 2
    assert not any(map(is_running, pids))
    assert snapshot(tmp_path) == before
    assert not list(scratch.iterdir())


@pytest.mark.parametrize(
    "options", [{"gpus": 0}, {"gpus": 10**9}, {"gpus": "2"}, {"ranks": "some"}, {"plan": "p"}]
)
def test_wrong_usage(options):
    with pytest.raises(willfit.UsageError, match=r"--gpus|--ranks"):
        willfit.check(["true"], **{"gpus": 2} | options)


@pytest.mark.usefixtures("impatient")
def test_steps_count_once_on_a_crowded_gpu(check_ranks):
    result = check_ranks(
        """
        torch.cuda.synchronize(0)
        kept = torch.ones(8, device="cuda:0") if rank == 1 else None
        model = nn.Linear(1024, 1024).cuda(rank)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for step in range(1000):
            model(torch.ones(8, 1024, device=rank)).sum().backward()
            optimizer.step()
        """,
        world=3,
        ranks="all",
        save="job.willfit",
    )
    (guest,) = [stage for stage in result.stages if stage.gpu != stage.rank]
    own = [stage for stage in result.stages if stage is not guest]
    assert (guest.steps, guest.steps_skipped) == (0, 0)
    assert [stage.steps for stage in own] == [1000] * 3
    assert all(500 < stage.steps_skipped <= 1000 for stage in own)
    assert "Steps 1,000: " in one_line(cli("report", "job.willfit").stdout)


@needs_torch("2.8")
def test_ddps_first_buckets_count_for_one_step_however_slow_a_rank_is(check_ranks):
    result = check_ranks(
        """
        import time
        torch.cuda.set_device(rank)
        model = nn.parallel.DistributedDataParallel(nn.Linear(8192, 8192, bias=False).cuda())
        for step in range(3):
            model(torch.ones(2, 8192).cuda()).sum().backward()
            model.zero_grad()
            time.sleep(0.4 * rank)
            assert torch.cuda.memory_allocated() >> 28 == (3 if step == 1 else 2)
        """
    )
    assert result.verdict == "fits", result.output
    assert [device.peak.parts["communication"] for device in result.devices] == [512 * MiB] * 2
