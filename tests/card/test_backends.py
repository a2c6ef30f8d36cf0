"""PyTorch's other ways to get memory: the driver's pool, expandable segments, and no cache."""

import sys

import pytest
from conftest import ROOT, GiB, MiB, kinds

import willfit


@pytest.fixture
def driver_pool(monkeypatch):
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", "backend:cudaMallocAsync")


def test_the_replay_of_the_drivers_pool_agrees_with_the_card(driver_pool):
    command = [sys.executable, ROOT / "tests/jobs/random_requests.py", "0"]
    roomy = willfit.check(command, gpu="T4")
    assert roomy.verdict == "fits"
    assert kinds(roomy.assumptions).count("driver-pool") == 1
    assert "allocator-model" not in kinds(roomy.assumptions)
    assert 0 <= roomy.overhead["fragmentation"] < 32 * MiB
    assert roomy.need_range_bytes[1] - roomy.need_bytes > 0.04 * roomy.peak.allocated_bytes

    at_need = willfit.check(command, gpu="T4", memory=roomy.need_bytes, hard=True)
    assert (at_need.complete, at_need.verdict) == (True, "tight")
    below = roomy.need_bytes - 1
    real = willfit.check(command, gpu="T4", memory=below, hard=True)
    assert real.verdict == "does-not-fit"
    assert real.first_failure == willfit.check(command, gpu="T4", memory=below).first_failure


def test_training_in_the_drivers_pool_has_its_parts_and_statistics(driver_pool, check):
    result = check(
        """
        torch.backends.cudnn.benchmark = True  # which tries to allocate all that is free
        model = nn.Conv2d(1024, 1024, 4, bias=False).cuda()
        optimizer = torch.optim.Adam(model.parameters(), fused=True)
        for _ in range(2):
            model(torch.ones(1, 1024, 8, 8, device="cuda")).sum().backward()
            optimizer.step()
        print(torch.cuda.max_memory_allocated())
        """
    )
    assert result.verdict == "fits"
    assert result.peak.parts["weights"] == 64 * MiB
    assert 256 * MiB <= int(result.output) == result.peak.allocated_bytes <= 600 * MiB


def test_the_drivers_pool_keeps_to_a_fraction_and_allows_for_graphs(driver_pool, check):
    take = 'def take(mib): torch.empty(mib << 20, dtype=torch.uint8, device="cuda").zero_()\n'
    capped = take + "torch.cuda.set_per_process_memory_fraction(0.25); take(400); take(600)"
    for hard in False, True:
        result = check(capped, memory="2GB", hard=hard)
        assert result.verdict == "does-not-fit"
        assert result.first_failure.requested_bytes == 600 * MiB

    graphed = "graph = torch.cuda.CUDAGraph()\nwith torch.cuda.graph(graph): take(400)\n"
    result = check(take + graphed + "graph.replay(); take(600)", memory="1GB")
    assert result.verdict == "tight"
    assert 1000 * MiB < result.need_range_bytes[1] - result.overhead["context"] < 1100 * MiB


def test_expandable_segments_on_many_streams_have_addresses_enough(check, monkeypatch):
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True")
    result = check(
        """
        kept = []
        for _ in range(32):
            with torch.cuda.stream(torch.cuda.Stream()):
                kept += [torch.empty(n, dtype=torch.uint8, device="cuda") for n in (1, 40 << 20)]
        """
    )
    assert result.verdict == "fits"
    assert result.need_bytes - result.overhead["context"] == 32 * 42 * MiB


def test_memory_taken_without_the_cache_still_counts(check, monkeypatch):
    monkeypatch.setenv("PYTORCH_NO_CUDA_MEMORY_CACHING", "1")
    source = 'for _ in range(3): x = torch.empty(1 << 30, dtype=torch.uint8, device="cuda")'
    result = check(source, memory="2GB")
    assert result.verdict == "does-not-fit"
    assert result.need_bytes - result.overhead["context"] == 2 * GiB
