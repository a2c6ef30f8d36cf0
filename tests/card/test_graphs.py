"""CUDA graphs and their private pools, torch.compile, and Triton."""

import pytest
from conftest import MiB, kinds

from willfit.analysis.allocators.replay import Replay
from willfit.formats.capture import Allocations, CardUse, PrivateBlock, Stage
from willfit.protocol.records.marks import PoolEnded

TAKE = """
        def take(mib): return torch.empty(mib << 20, dtype=torch.uint8, device="cuda").zero_()
"""


def pool_mib(result):
    beside = result.overhead["context"] + result.overhead["outside_allocator"]
    return (result.need_bytes - beside) / MiB


@pytest.mark.parametrize("settings", ["expandable_segments:False", "expandable_segments:True"])
def test_a_graph_keeps_its_pool_until_it_is_deleted(check, monkeypatch, settings):
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", settings)
    source = f"""{TAKE}
        first, second, side = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph(), torch.cuda.Stream()
        with torch.cuda.graph(first):
            take(400)
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                take(100)
            torch.cuda.current_stream().wait_stream(side)
        with torch.cuda.graph(second, pool=first.pool()):
            take(400)
        first.replay()
        del first
        take(600)
        del second
        take(900)
        """
    roomy = check(source)
    assert (roomy.verdict, roomy.peak.allocated_bytes // MiB) == ("fits", 900)
    assert 1100 <= pool_mib(roomy) <= 1104
    assert "private-pools" in kinds(roomy.assumptions)
    assert "allocator-model" not in kinds(roomy.assumptions)

    assert check(source, memory=roomy.need_bytes, hard=True).complete
    below = roomy.need_bytes - 2 * MiB
    real = check(source, memory=below, hard=True)
    assert (real.verdict, real.first_failure.requested_bytes) == ("does-not-fit", 600 * MiB)


@pytest.mark.parametrize(("pool_end", "least"), [(1, 500), (2, 500), (3, 600), (5, 900)])
def test_a_private_segment_goes_once_it_is_empty_and_its_pool_has_ended(pool_end, least):
    sizes = [400 * MiB, 200 * MiB, 500 * MiB]
    stage = Stage(
        "job",
        allocations=Allocations(requested=sizes, block=sizes, stream=[0] * 3),
        events=[1, -1, 2, -2, 3],
        use=CardUse(private=[PrivateBlock(0, pool=1, segment=1, growth=sizes[0], captured=True)]),
        marks=[(pool_end, PoolEnded(1))],
    )
    replay = Replay(stage)
    assert replay.least_safe_limit == least * MiB
    assert replay.under(least * MiB - 1).failed_at == (2 if pool_end == 3 else 4)


def test_the_cache_cannot_make_room_during_a_capture(check):
    source = f"""{TAKE}
        take(700)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(torch.cuda.Stream()):
            graph.capture_begin()
            take(400)
            graph.capture_end()
        """
    assert check(source, memory="1GB").verdict == "does-not-fit"
    assert check(source, memory="1GB", hard=True).verdict == "does-not-fit"


def test_a_mem_pool_outlives_the_code_that_filled_it(check):
    if not hasattr(pytest.importorskip("torch").cuda, "MemPool"):
        pytest.skip("this release has no MemPool")
    result = check(
        f"""{TAKE}
        pool = torch.cuda.MemPool()
        with torch.cuda.use_mem_pool(pool):
            take(400)
        take(600)
        """
    )
    assert pool_mib(result) == 1000
    assert "allocator-model" not in kinds(result.assumptions)


def test_a_graphed_model_trains_within_its_need(check):
    source = """
        model = nn.Sequential(nn.Linear(1024, 4096), nn.Dropout(), nn.Linear(4096, 1024)).cuda()
        x = torch.ones(8192, 1024, device="cuda")
        model = torch.cuda.make_graphed_callables(model, (x,))
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for _ in range(3):
            model(x).sum().backward()
            optimizer.step()
            optimizer.zero_grad()
        """
    roomy = check(source)
    assert roomy.verdict == "fits"
    assert 400 <= pool_mib(roomy) <= 800
    assert "allocator-model" not in kinds(roomy.assumptions)
    assert check(source, memory=roomy.need_bytes, hard=True).complete


def test_every_mode_of_torch_compile(check, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_COMPILE_THREADS", "1")
    result = check(
        """
        weight = torch.ones(32, 32, device="cuda", requires_grad=True)
        x = torch.ones(1 << 20, 32, device="cuda")  # 128 MiB
        for mode in "default", "reduce-overhead", "max-autotune-no-cudagraphs", "max-autotune":
            torch.compiler.reset()
            torch.cuda.empty_cache()
            model = torch.compile(lambda x: (x @ weight).sin().sum(), mode=mode)
            for _ in range(4):
                torch.compiler.cudagraph_mark_step_begin()
                model(x).backward()
                weight.grad = None
            segments = torch.cuda.memory_snapshot()
            print("private", sum(s["total_size"] for s in segments if any(s["segment_pool_id"])))
        """,
    )
    assert [stage.status for stage in result.stages] == ["finished"], result.output
    lines = [line.split() for line in result.output.splitlines() if line.startswith("private")]
    private = [int(size) // MiB for _, size in lines]
    assert private[0] == private[2] == 0
    assert 128 <= private[1] <= 450 and 128 <= private[3] <= 450
    assert 384 <= pool_mib(result) <= 1400
    assert "allocator-model" not in kinds(result.assumptions)
    assert "unsupported-call" not in kinds(result.gaps)


def test_a_triton_kernel_is_tuned_in_few_launches(check):
    result = check(
        """
        import ctypes, triton, triton.language as tl

        @triton.autotune([triton.Config({"BLOCK": size}) for size in (128, 1024)], key=[])
        @triton.jit
        def double(x, y, BLOCK: tl.constexpr):
            at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
            tl.store(y + at, 2 * tl.load(x + at))

        launches = ctypes.c_size_t.in_dll(ctypes.CDLL(None), "willfit_launches")
        x, y = torch.empty(2, 1 << 24, device="cuda")
        def run(): double[lambda meta: (len(x) // meta["BLOCK"],)](x, y)
        run()
        tuning = launches.value
        run()
        print(tuning, launches.value - tuning, triton.testing.do_bench(run))
        """
    )
    tuning, tuned, milliseconds = map(float, result.output.split()[-3:])
    assert 2 < tuning < 100 and tuned == 1 and 0 < milliseconds < 1000
    assert result.verdict == "fits"
    assert 128 * MiB <= result.peak.allocated_bytes <= (128 + 257) * MiB  # Triton's own buffer
