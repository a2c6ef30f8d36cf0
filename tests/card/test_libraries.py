"""cuSOLVER, cuSPARSE, cuFFT, cuBLASLt, NVRTC and bitsandbytes, as PyTorch uses them."""

import json
import textwrap

import pytest
from conftest import MiB, kinds

# measure() notes how many MiB an expression takes at its peak, and that it launched a kernel.
MEASURING = """
import atexit, ctypes, json, warnings
warnings.simplefilter("ignore")
launches, peaks = ctypes.c_size_t.in_dll(ctypes.CDLL(None), "willfit_launches"), {}
atexit.register(lambda: print("\\n" + json.dumps(peaks)))

def measure(expression):
    torch.cuda.reset_peak_memory_stats()
    before, launched = torch.cuda.memory_allocated(), launches.value
    eval(expression)
    assert launches.value > launched, expression
    peaks[expression] = (torch.cuda.max_memory_allocated() - before) / 2**20
"""


@pytest.fixture
def bounded(check, monkeypatch):
    """Run the expressions after `setup`, and see that each peak is within its bounds."""
    # Releases differ in the size of cuBLAS's workspaces, and in how long they keep them.
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":0:0")
    monkeypatch.setenv("CUBLASLT_WORKSPACE_SIZE", "1")

    def bounded(setup, bounds, **options):
        calls = f"\nfor expression in {list(bounds)}: measure(expression)"
        result = check(MEASURING + textwrap.dedent(setup) + calls, **options)
        assert [stage.status for stage in result.stages] == ["finished"], result.output
        assert "unsupported-call" not in kinds(result.gaps)
        peaks = json.loads(result.output.splitlines()[-1])
        outside = {
            expression: peaks[expression]
            for expression, (low, high) in bounds.items()
            if not low <= peaks[expression] <= high
        }
        assert not outside
        return result

    return bounded


def test_dense_linear_algebra_takes_its_results_and_a_workspace(bounded):
    setup = """
        from torch.linalg import *
        a = torch.randn(2048, 2048, device="cuda")  # 16 MiB, as the next two
        many = torch.randn(4096, 32, 32, device="cuda")
        wide = torch.randn(4, 512, 512, dtype=torch.complex128, device="cuda")
        few = many[:256]
        """
    bounds = {
        "inv(a)": (48, 66),
        "solve(a, a)": (32, 50),
        "det(a)": (32, 34),
        "cholesky(a)": (16, 18),
        "torch.cholesky_solve(a, a)": (16, 34),
        "qr(a)": (36, 40),
        "lstsq(a, a)": (36, 56),
        "nn.init.orthogonal_(a)": (52, 70),
        "svd(a)": (80, 90),
        "svd(a, driver='gesvd')": (80, 104),
        "pinv(a)": (80, 100),
        "eigh(a)": (64, 72),
        "ldl_solve(*ldl_factor(a), a)": (32, 50),
        "inv(many)": (32, 52),
        "cholesky(many)": (16, 18),
        "qr(few)": (2, 3),
        "lstsq(many, many)": (32, 52),
        "svd(many)": (64, 84),
        "eigh(few)": (3, 72),  # cuSOLVER's newer batched routine is the greedy one
        "inv(wide)": (32, 52),
        "svd(wide)": (44, 66),
    }
    bounded(setup, bounds)


def test_info_is_cleared_and_an_estimated_workspace_widens_the_range(check):
    result = check(
        """
        a = torch.empty(8192, 8192, device="cuda")
        factors, pivots = torch.empty_like(a).T, torch.empty(8192, dtype=torch.int32, device="cuda")
        info = torch.tensor(7, dtype=torch.int32).cuda()
        torch.linalg.lu_factor_ex(a, out=(factors, pivots, info))
        import ctypes
        print(ctypes.c_int.from_address(info.data_ptr()).value)
        """
    )
    assert (result.verdict, result.output) == ("fits", "0\n")
    assert 768 * MiB <= result.peak.allocated_bytes <= 770 * MiB
    assert 256 * MiB <= result.need_range_bytes[1] - result.need_bytes <= 320 * MiB


SPARSE = """
    place = torch.arange(1 << 20)
    indices = torch.stack([place // 64, place % 64 * 256])
    coo = torch.sparse_coo_tensor(indices, torch.ones(1 << 20), (16384, 16384)).coalesce()
    coo, csr = coo.cuda(), coo.to_sparse_csr().cuda()  # 4 MiB of values, 8 for each index
    dense = torch.ones(16384, 256, device="cuda")  # 16 MiB
    """


def test_sparse_products_conversions_and_gradients(bounded):
    setup = """
    table = nn.Embedding(1 << 20, 256, sparse=True, device="cuda")  # 1 GiB
    tokens, learnt = torch.arange(16384).cuda(), dense.clone().requires_grad_()
    """
    bounds = {
        "torch.sparse.mm(coo, dense)": (32, 72),
        "csr @ dense": (16, 34),
        "csr @ dense[:, 0]": (0.1, 1),
        "csr + csr": (16, 56),
        "torch.sparse.sampled_addmm(csr, dense, dense.T)": (12, 32),
        "torch.triangular_solve(dense, csr)": (40, 56),
        "coo.to_sparse_csr()": (0.1, 14),
        "csr.to_sparse_coo()": (16, 26),
        "table(tokens).sum().backward()": (16, 34),
    }
    bounded(SPARSE + setup, bounds)


def test_a_large_product_of_sparse_matrices_withholds_the_verdict(check):
    small = "small = torch.eye(256).to_sparse_csr().cuda(); print((small @ small)._nnz())\n"
    result = check(small + textwrap.dedent(SPARSE) + "print((csr @ csr)._nnz())")
    at_most, evenly_spread = 256 * 256, 64 << 20
    assert [int(line) for line in result.output.splitlines() if line.isdigit()] == [
        at_most,
        evenly_spread,
    ]
    assert result.verdict == "unknown"
    assert [(gap.kind, gap.where) for gap in result.gaps] == [("value-dependent-shape", "job.py:9")]


def test_a_transform_of_prime_length_may_take_eight_copies(check):
    def doubt(length):
        result = check(f"torch.fft.fft(torch.ones(8192, {length}, dtype=torch.cfloat).cuda())")
        assert result.verdict == "fits"
        assert 126 * MiB <= result.peak.allocated_bytes <= 130 * MiB
        return result.need_range_bytes[1] - result.need_bytes

    assert 64 * MiB <= doubt(1024) <= 100 * MiB
    assert 500 * MiB <= doubt(1021) <= 550 * MiB


def test_narrow_products_and_kernels_compiled_at_run_time(bounded):
    setup = """
        x = torch.ones(4096, 4096, dtype=torch.bfloat16, device="cuda")  # 32 MiB
        int8, float8, one = x.to(torch.int8), x.to(torch.float8_e4m3fn), x[0, 0].float()
        experts = x.view(4, 1024, 4096)
        grouped_mm = getattr(torch, "_grouped_mm", torch.bmm)
        twice = torch.cuda.jiterator._create_jit_fn("template <typename T> T f(T x) { return x; }")
        """
    bounds = {
        "x @ x": (32, 32.1),
        "torch._int_mm(int8, int8.T)": (64, 66),
        "torch._scaled_mm(float8, float8.T, scale_a=one, scale_b=one, out_dtype=x.dtype)": (32, 34),
        "grouped_mm(experts, experts.mT)": (8, 10),
        "torch.special.i1(x.float())": (128, 128),
        "twice(x)": (32, 32),
    }
    bounded(setup, bounds, gpu="H100")


def test_bitsandbytes_layers_and_optimizers(check):
    pytest.importorskip("bitsandbytes")
    result = check(
        """
        import gc
        import bitsandbytes as bnb
        x = torch.ones(8, 4096, dtype=torch.half, device="cuda", requires_grad=True)
        def held_by(make):
            gc.collect()  # The 4-bit layer is in a cycle, and would be freed at any moment.
            before, thing = torch.cuda.memory_allocated(), make()
            print("held", (torch.cuda.memory_allocated() - before) / 2**20)
            return thing
        for layer in (
            bnb.nn.Linear4bit(4096, 4096, compute_dtype=torch.half, quant_type="nf4"),
            bnb.nn.Linear8bitLt(4096, 4096, has_fp16_weights=False),
        ):
            held_by(layer.cuda)(x).sum().backward()
        layer = nn.Linear(4096, 4096, device="cuda")
        layer(x.float()).sum().backward()
        for kind in bnb.optim.Adam32bit, bnb.optim.Adam8bit, bnb.optim.PagedAdamW32bit:
            optimizer = kind(layer.parameters())
            held_by(optimizer.step)
        """
    )
    assert [stage.status for stage in result.stages] == ["finished"], result.output
    held = [float(line[5:]) for line in result.output.splitlines() if line.startswith("held ")]
    assert held == pytest.approx([8.25, 16, 128, 32.5, 0], abs=0.3)
    (managed,) = [remark for remark in result.assumptions if remark.kind == "managed-memory"]
    assert managed.text.startswith("128 MiB")
    assert not result.overhead["outside_allocator"]
