"""The virtual card: a C library, in `c/`, that stands in for the public CUDA APIs."""

from pathlib import Path

LIBRARY = Path(__file__).with_name("libwillfit.so")
NVIDIA_SMI = Path(__file__).with_name("nvidia_smi.py")

# The names under which programs open the driver. The first is the one to preload.
LIBRARY_NAMES = ("libcuda.so.1", "libcuda.so", "libnvidia-ml.so.1", "libnvidia-ml.so")
# TensorFlow 1.15 opens these, which no wheel has.
CUDA_10_NAMES = (
    *(f"libcu{name}.so.10.0" for name in ("dart", "blas", "fft", "rand", "solver", "sparse")),
    "libcudnn.so.7",
)

# Blocks and KiB of shared memory a multiprocessor (CUDA C++ Programming Guide).
_LIMITS = {
    (3, 7): (16, 112),
    (5, 0): (32, 64),
    (5, 2): (32, 96),
    (6, 0): (32, 64),
    (6, 1): (32, 96),
    (7, 0): (32, 96),
    (7, 5): (16, 64),
    (8, 0): (32, 164),
    (8, 6): (16, 100),
    (8, 9): (24, 100),
    (9, 0): (32, 228),
    (10, 0): (32, 228),
    (12, 0): (24, 100),
}


def multiprocessor_limits(capability: tuple[int, int]) -> tuple[int, int]:
    """Its blocks, and its bytes of shared memory."""
    nearest = max((known for known in _LIMITS if known <= capability), default=min(_LIMITS))
    blocks, shared_kib = _LIMITS[nearest]
    return blocks, shared_kib << 10
