"""The C library: its layouts against NVIDIA's headers, and its refusals."""

import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import ROOT, kinds

import willfit

SOURCES = ROOT / "src/willfit/virtual/c/cuda"

# Other wheels' `nvidia` folders, to test the layouts of another CUDA version too.
_OTHER_WHEELS = [Path(p) for p in os.environ.get("NVIDIA_WHEELS", "").split(os.pathsep) if p]
_OWN_WHEELS = map(Path, importlib.util.find_spec("nvidia").submodule_search_locations)
RUNTIMES = [
    header.parents[1]
    for root in [*_OWN_WHEELS, *_OTHER_WHEELS]
    for header in root.glob("*/include/driver_types.h")
]

CALLER = """
#include <assert.h>
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <stdio.h>
#include <string.h>

/* The call must write the whole structure, and nothing past it. */
#define GUARDED(type, name) struct { struct type it; char after[8]; } name; memset(&name, 7, sizeof name)
#define FILLED(name) assert(((char *)&name.it)[sizeof name.it - 1] != 7 && name.after[0] == 7)

int main(void) {
#define ATTRIBUTE(name, number, value) assert(CU_DEVICE_ATTRIBUTE_##name == number);
#include "attributes.def"
    int value;
    GUARDED(cudaDeviceProp, card);
    assert(!cudaGetDeviceProperties(&card.it, 0));
    FILLED(card);
#define PROPERTY(field, type, offset_12, offset_13, attribute) \\
    cudaDeviceGetAttribute(&value, (int)CU_DEVICE_ATTRIBUTE_##attribute, 0); \\
    assert(card.it.field == value && sizeof card.it.field == sizeof(type));
#include "properties.h"
    void *pointer;
    GUARDED(cudaPointerAttributes, about);
    assert(!cudaMalloc(&pointer, 100) && !cudaPointerGetAttributes(&about.it, pointer));
    FILLED(about);
    assert(about.it.type == cudaMemoryTypeDevice && about.it.devicePointer == pointer);
    GUARDED(cudaFuncAttributes, kernel);
    assert(!cudaFuncGetAttributes(&kernel.it, main));
    FILLED(kernel);
    assert(!cudaRuntimeGetVersion(&value) && value / 1000 == CUDART_VERSION / 1000);
    printf("%s %zu %d", card.it.name, card.it.totalGlobalMem, kernel.it.ptxVersion);
}
"""  # noqa: E501


@pytest.mark.parametrize("runtime", RUNTIMES, ids=lambda path: path.name)
def test_a_program_built_with_nvidias_headers_reads_the_card(runtime, write):
    (library,) = runtime.glob("lib/libcudart.so.1?")
    properties = (SOURCES / "properties.def").read_text()
    if library.name.endswith("13"):
        properties = re.sub(r"PROPERTY\(.*, -1, .*", "", properties)
    write(properties, "properties.h")
    write(CALLER, "caller.c")
    # The runtime's wheel leaves out crt/, which its headers include; Triton's has it.
    crt = Path(importlib.util.find_spec("triton").origin).parent / "backends/nvidia/include"
    includes = [f"-I{path}" for path in (runtime / "include", SOURCES, crt)]
    link = [library, f"-Wl,-rpath,{library.parent}"]
    subprocess.run(["cc", "caller.c", "-o", "caller", *includes, *link], check=True)
    result = willfit.check(["./caller"], gpu="T4", memory="8GB", hard=True)
    assert result.output == f"NVIDIA T4 {8 << 30} 75"


def test_the_driver_api_keeps_small_values_and_enforces_the_size(write):
    write(
        """
        from ctypes import *
        driver, pointer, back = CDLL("libcuda.so"), c_void_p(), c_int()
        assert driver.cuInit(0) == 0
        assert driver.cuMemAlloc_v2(byref(pointer), c_size_t(1 << 30)) == 2
        assert driver.cuMemAlloc_v2(byref(pointer), c_size_t(1 << 20)) == 0
        driver.cuMemcpyHtoD_v2(pointer, byref(c_int(42)), c_size_t(4))
        driver.cuMemcpyDtoH_v2(byref(back), pointer, c_size_t(4))
        print(back.value, driver.cuMemFree_v2(pointer), driver.cuMemFree_v2(pointer))
        """
    )
    result = willfit.check([sys.executable, "job.py"], gpu="T4", memory="1GB", hard=True)
    assert result.output == "42 0 1\n"


def test_an_unknown_call_fails_and_is_named(check):
    failed = check("torch.ones(600, 600).cuda().untyped_storage()._share_cuda_()")
    assert "willfit is probably the cause" in failed.gaps[0].text
    assert "cudaIpcGetMemHandle" in failed.gaps[0].text
    survived = check(
        "torch.ones(1).cuda()\nimport ctypes\nassert ctypes.CDLL(None).cudaGraphClone(0, 0) == 801"
    )
    assert (survived.verdict, kinds(survived.gaps)) == ("unknown", ["unsupported-call"])
    assert "cudaGraphClone" in survived.gaps[0].text


def test_a_kernel_is_not_given_a_tensor_that_has_no_memory(check):
    result = check("""
        x = torch.ones(1, 8, 8, 8, device="cuda", requires_grad=True)
        weight = torch.ones(8, 8, 3, 3, device="cuda")
        convolve = lambda: torch.conv2d(x, weight).sum()
        loss, size = convolve(), weight.nbytes
        weight.untyped_storage().resize_(0)
        for use in convolve, loss.backward, weight.neg, lambda: torch._foreach_add([x, weight], 1):
            try:
                use()
            except RuntimeError as error:
                print("has elements and no memory" in str(error))
        torch.empty_like(weight).add(torch.empty(0, 1, 1, 1, 1, device="cuda"))
        weight.untyped_storage().resize_(size)
        convolve().backward()
    """)
    assert (result.output.split(), result.verdict) == (["True"] * 4, "fits")


def test_a_real_driver_and_its_devices_are_out_of_reach(write, tmp_path, monkeypatch):
    write("int cuInit(void) { return 1234; }", "real/driver.c")
    for name in "libcuda.so.1", "libcuda.so", "libnvidia-ml.so.1":
        subprocess.run(["cc", "-shared", "real/driver.c", "-o", f"real/{name}"], check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path / "real"))
    write(
        """
        import ctypes, errno, os
        for name in "libcuda.so.1", "libcuda.so", "libnvidia-ml.so.1":
            print(ctypes.CDLL(name).cuInit(0))
        for device in "/dev/nvidiactl", "/dev/nvidia0", "/dev/nvidia-uvm", "/dev/dxg":
            try:
                os.open(device, os.O_RDONLY)
            except OSError as error:
                print(errno.errorcode[error.errno])
        """
    )
    assert subprocess.check_output([sys.executable, "job.py"]).startswith(b"1234")
    output = willfit.check([sys.executable, "job.py"], gpu="T4").output
    assert output.split() == ["0"] * 3 + ["ENODEV"] * 4


def test_the_card_stands_in_for_whichever_device_is_chosen(check, monkeypatch):
    source = "torch.ones(1, device='cuda' if torch.cuda.device_count() == 1 else 'cpu')"
    for choice in "3", "GPU-1c5e0a52-7d1b-4f7e-9a30-5b6c8d2e4f10":
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", choice)
        assert check(source).verdict == "fits"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert kinds(check(source).gaps) == ["no-gpu-use"]
