"""NVML and nvidia-smi show the chosen card."""

import re
import shlex
import sys

import pytest
from conftest import GiB, MiB, kinds

import willfit


def test_nvml_shows_the_chosen_card_and_what_the_job_holds(check):
    pytest.importorskip("pynvml")
    result = check(
        """
        import ctypes, os, subprocess, pynvml as nvml
        nvml.nvmlInit()
        card = nvml.nvmlDeviceGetHandleByIndex(0)
        idle = nvml.nvmlDeviceGetMemoryInfo(card)
        x = torch.empty(1 << 30, dtype=torch.uint8, device="cuda")
        busy = nvml.nvmlDeviceGetMemoryInfo(card, nvml.nvmlMemory_v2)
        (process,) = nvml.nvmlDeviceGetComputeRunningProcesses(card)
        assert (process.pid, process.usedGpuMemory) == (os.getpid(), busy.used - idle.used)
        assert (busy.free, busy.total) == torch.cuda.mem_get_info()
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        ctypes.CDLL("libcuda.so.1").cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total))
        assert (busy.free, busy.total) == (free.value, total.value)
        assert torch.cuda.utilization() == torch.cuda.memory_usage() == 0
        assert 0 < torch.cuda.temperature() < 100 and torch.cuda.power_draw() > 0
        query = "nvidia-smi --query-{} --format=csv,noheader,nounits".format
        assert subprocess.getoutput(query("gpu=memory.used")) == str(busy.used >> 20)
        assert subprocess.getoutput(query("compute-apps=pid")) == str(os.getpid())
        print(nvml.nvmlDeviceGetName(card), idle.total, idle.used, busy.used, sep="\\n")
        """,
        memory="8GB",
        in_use="1GB",
    )
    used = 2 * GiB + result.overhead["context"]
    assert result.output.splitlines()[-4:] == ["NVIDIA T4", str(8 * GiB), str(GiB), str(used)]
    assert result.verdict == "fits"
    (note,) = [remark for remark in result.assumptions if remark.kind == "reads-card-size"]
    assert note.where == "job.py:5"


def smi(arguments):
    result = willfit.check(["sh", "-c", "nvidia-smi " + arguments], gpu="T4", memory="8GB")
    return result.output


def test_the_forms_of_nvidia_smi():
    assert re.fullmatch(r"GPU 0: NVIDIA T4 \(UUID: GPU-[-0-9]{36}\)\n", smi("-L"))
    assert re.search(r"NVIDIA T4 .*\n.* 0MiB / +8192MiB", smi(""))
    assert re.search(r"FB Memory Usage\n +Total +: 8192 MiB\n", smi("-q -d Memory"))
    query = "--query-gpu=index,gpu_name,compute_cap,memory.free,serial --format=csv"
    assert smi(query).splitlines() == [
        "index, name, compute_cap, memory.free [MiB], serial",
        "0, NVIDIA T4, 7.5, 8192 MiB, [N/A]",
    ]
    assert smi(f"-i 0 {query},noheader,nounits") == "0, NVIDIA T4, 7.5, 8192, [N/A]\n"
    assert smi("-i 1; echo $?") == "No devices were found\n6\n"
    assert smi("--gpu-reset; echo $?").endswith("--gpu-reset\n2\n")


@pytest.mark.parametrize(("field", "reads_size"), [("memory.total", True), ("count", False)])
def test_a_size_read_by_the_shell_ties_the_answer_to_the_card(write, field, reads_size):
    write("import sys, torch; torch.empty(int(sys.argv[1]) << 16, device='cuda')")
    query = f"$(nvidia-smi --query-gpu={field} --format=csv,noheader,nounits)"
    command = ["sh", "-c", f"{shlex.quote(sys.executable)} job.py {query}"]
    result = willfit.check(command, gpu="T4", memory="8GB")
    assert result.verdict == "fits"
    assert result.peak.allocated_bytes == (2 * GiB if reads_size else MiB // 4)
    assert ("reads-card-size" in kinds(result.assumptions)) == reads_size
    assert bool(result.cards_that_fit) != reads_size
