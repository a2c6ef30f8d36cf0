"""The job's `nvidia-smi`: the forms of it that scripts read, answered from the virtual NVML.

It runs as a script, with the standard library alone. Its first argument is the run's directory.
"""

import argparse
import ctypes
import os
import sys
import time
from typing import Any

Fields = dict[str, str]

NOT_AVAILABLE = "[N/A]"
_MOST_PROCESSES = 256
_NOT_FOUND = 6
_WIDTH = 91

_UNITS = {"memory": "MiB", "used": "MiB", "utilization": "%", "fan": "%", "power": "W"}
_UNITS |= {"clocks": "MHz"}
_ALIASES = {
    "gpu_name": "name",
    "gpu_uuid": "uuid",
    "gpu_bus_id": "pci.bus_id",
    "gpu_serial": "serial",
    "used_memory": "used_gpu_memory",
    "clocks.gr": "clocks.current.graphics",
    "clocks.sm": "clocks.current.sm",
    "clocks.mem": "clocks.current.memory",
    "clocks.max.gr": "clocks.max.graphics",
    "clocks.max.mem": "clocks.max.memory",
}


class _Process(ctypes.Structure):
    _fields_ = (("pid", ctypes.c_uint), ("bytes", ctypes.c_uint64))


class Device:
    def __init__(self, nvml: ctypes.CDLL, index: int) -> None:
        self._nvml, self._handle, self.index = nvml, ctypes.c_void_p(), index
        nvml.nvmlDeviceGetHandleByIndex(index, ctypes.byref(self._handle))
        self.fields = self._describe()

    def _ask(self, call: str, *arguments: Any) -> None:
        getattr(self._nvml, "nvmlDeviceGet" + call)(self._handle, *arguments)

    def _number(self, call: str, *arguments: int) -> int:
        numbers = (ctypes.c_uint * 2)()
        self._ask(call, *arguments, numbers)
        return int(numbers[0])

    def _text(self, call: str) -> str:
        text = ctypes.create_string_buffer(256)
        self._ask(call, text, len(text))
        return text.value.decode()

    def _describe(self) -> Fields:
        major, minor, driver = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(80)
        self._ask("CudaComputeCapability", ctypes.byref(major), ctypes.byref(minor))
        self._nvml.nvmlSystemGetDriverVersion(driver, len(driver))
        fields = {
            "timestamp": time.strftime("%Y/%m/%d %H:%M:%S.000"),
            "index": self.index,
            "count": device_count(self._nvml),
            "name": self._text("Name"),
            "uuid": self._text("UUID"),
            "pci.bus_id": "00000000:01:00.0",
            "driver_version": driver.value.decode(),
            "compute_cap": f"{major.value}.{minor.value}",
            "compute_mode": "Default",
            "vbios_version": "willfit",  # so that nothing measured here passes for real
            "pstate": f"P{self._number('PerformanceState')}",
            "utilization.gpu": self._number("UtilizationRates"),
            "utilization.memory": self._number("UtilizationRates"),
            "temperature.gpu": self._number("Temperature", 0),
            "fan.speed": self._number("FanSpeed"),
            "power.draw": f"{self._number('PowerUsage') / 1000:.2f}",
            "power.limit": f"{self._number('EnforcedPowerLimit') / 1000:.2f}",
        }
        fields |= dict.fromkeys(("persistence_mode", "display_mode", "display_active"), "Disabled")
        for number, clock in enumerate(("graphics", "sm", "memory")):
            fields[f"clocks.current.{clock}"] = self._number("ClockInfo", number)
            fields[f"clocks.max.{clock}"] = self._number("MaxClockInfo", number)
        return {name: str(value) for name, value in fields.items()}

    def memory(self) -> Fields:
        """Asked only when it is shown, because the card notes that its size was read."""
        sizes = (ctypes.c_uint64 * 3)()
        self._ask("MemoryInfo", sizes)
        total, free, used = (str(size >> 20) for size in sizes)
        parts = {"total": total, "reserved": "0", "used": used, "free": free}
        return {f"memory.{part}": size for part, size in parts.items()}

    def processes(self) -> list[Fields]:
        count, found = ctypes.c_uint(_MOST_PROCESSES), (_Process * _MOST_PROCESSES)()
        self._ask("ComputeRunningProcesses", ctypes.byref(count), found)
        return [
            self.fields
            | dict.fromkeys(("name", "process_name"), _program(process.pid))
            | {"pid": str(process.pid), "used_gpu_memory": str(process.bytes >> 20)}
            for process in found[: count.value]
        ]


def device_count(nvml: ctypes.CDLL) -> int:
    count = ctypes.c_uint()
    nvml.nvmlDeviceGetCount(ctypes.byref(count))
    return count.value


def _processes(devices: list[Device]) -> list[Fields]:
    """Where the job has one GPU, the indices before the visible one are that card again."""
    is_one = ctypes.CDLL("libnvidia-ml.so.1").willfit_gpus() == 1
    return [it for device in (devices[-1:] if is_one else devices) for it in device.processes()]


def _program(pid: int) -> str:
    try:
        return os.readlink(f"/proc/{pid}/exe")
    except OSError:
        return NOT_AVAILABLE


def csv(rows: list[Fields], names: list[str], form: list[str]) -> list[str]:
    names = [_ALIASES.get(name, name) for name in names]
    units = {name: _UNITS.get(name.replace("_", ".").partition(".")[0]) for name in names}

    def cell(row: Fields, name: str) -> str:
        if name in row and units[name] and "nounits" not in form:
            return f"{row[name]} {units[name]}"
        return row.get(name, NOT_AVAILABLE)

    header = ", ".join(f"{name} [{units[name]}]" if units[name] else name for name in names)
    lines = [", ".join(cell(row, name) for name in names) for row in rows]
    return lines if "noheader" in form else [header, *lines]


def table(devices: list[Device]) -> list[str]:
    def boxed(text: str) -> str:
        return f"| {text:<{_WIDTH - 4}} |"

    def columns(left: str, middle: str, right: str) -> str:
        return f"| {left:<39} | {middle:>22} | {right:>20} |"

    rule, version = f"+{'-' * (_WIDTH - 2)}+", devices[0].fields["driver_version"]
    versions = f"NVIDIA-SMI {version:<22} Driver Version: {version:<14} CUDA Version: 13.0"
    lines = [time.ctime(), rule, boxed(versions), rule]
    lines += [
        columns(
            "GPU  Name                 Persistence-M", "Bus-Id          Disp.A", "Volatile ECC"
        ),
        columns("Fan  Temp   Perf          Pwr:Usage/Cap", "Memory-Usage", "GPU-Util  Compute M."),
        f"|{'=' * (_WIDTH - 2)}|",
    ]
    for device in devices:
        it = device.fields | device.memory()
        name = f"{device.index:>3}  {it['name'][:30]:<30} Off"
        state = f"{it['fan.speed']:>2}%  {it['temperature.gpu']:>3}C    {it['pstate']}"
        power = f"{float(it['power.draw']):.0f}W / {float(it['power.limit']):>4.0f}W"
        memory = f"{it['memory.used']}MiB / {it['memory.total']:>6}MiB"
        load = f"{it['utilization.gpu']}%      {it['compute_mode']}"
        lines += [columns(name, f"{it['pci.bus_id']} Off", "N/A")]
        lines += [columns(f"{state:<19}{power:>20}", memory, load), rule]
    processes = [
        f"{it['index']:>4} {it['pid']:>10}      C   {it['name'][-50:]:<50} "
        f"{it['used_gpu_memory']:>8}MiB"
        for it in _processes(devices)
    ]
    heading = f"{' GPU        PID   Type   Process name':<77}GPU Memory"
    listed = ["Processes:", heading, *(processes or [" No running processes found"])]
    return [*lines, "", rule, *map(boxed, listed), rule]


def log(devices: list[Device], sections: list[str]) -> list[str]:
    def entry(depth: int, name: str, value: object) -> str:
        return f"{'    ' * depth + name:<42}: {value}"

    lines = ["", "==============NVSMI LOG==============", "", entry(0, "Timestamp", time.ctime())]
    lines += [entry(0, "Driver Version", devices[0].fields["driver_version"])]
    lines += [entry(0, "CUDA Version", "13.0"), "", entry(0, "Attached GPUs", len(devices))]
    for device in devices:
        it = device.fields
        lines.append(f"GPU {it['pci.bus_id']}")
        if not sections:
            lines += [entry(1, "Product Name", it["name"]), entry(1, "GPU UUID", it["uuid"])]
        if not sections or "memory" in sections:
            lines.append("    FB Memory Usage")
            for name, size in device.memory().items():
                lines.append(entry(2, name.partition(".")[2].title(), f"{size} MiB"))
        if not sections or "utilization" in sections:
            lines += ["    Utilization", entry(2, "GPU", f"{it['utilization.gpu']} %")]
            lines += [entry(2, "Memory", f"{it['utilization.memory']} %")]
        lines.append("")
    return lines


def _names(text: str) -> list[str]:
    return [name.strip().lower() for name in text.split(",")]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("nvidia-smi", description="willfit's virtual card.")
    parser.add_argument("-L", "--list-gpus", action="store_true")
    parser.add_argument("-q", "--query", action="store_true")
    parser.add_argument("-d", "--display", type=_names, default=[])
    parser.add_argument("-i", "--id", type=_names)
    parser.add_argument("--query-gpu", type=_names)
    parser.add_argument("--query-compute-apps", type=_names)
    parser.add_argument("--format", type=_names, default=[])
    return parser


def answer(devices: list[Device], options: argparse.Namespace) -> list[str]:
    if options.list_gpus:
        return ["GPU {index}: {name} (UUID: {uuid})".format_map(it.fields) for it in devices]
    if options.query_gpu:
        sized = any(name.startswith("memory.") for name in options.query_gpu)
        rows = [device.fields | (device.memory() if sized else {}) for device in devices]
        return csv(rows, options.query_gpu, options.format)
    if options.query_compute_apps:
        return csv(_processes(devices), options.query_compute_apps, options.format)
    return log(devices, options.display) if options.query else table(devices)


def _prints_to_user(run_directory: str) -> bool:
    """Rather than to a part of the job. launch/process/streams.py leaves the mark."""
    status = os.fstat(1)
    return os.path.exists(f"{run_directory}/output-{status.st_dev}-{status.st_ino}")


def main() -> int:
    nvml = ctypes.CDLL("libnvidia-ml.so.1")
    options = _parser().parse_args(sys.argv[2:])
    if _prints_to_user(sys.argv[1]):
        nvml.willfit_only_show_size()
    devices = [Device(nvml, index) for index in range(device_count(nvml))]
    if options.id:
        keys = "index", "uuid", "pci.bus_id"
        devices = [it for it in devices if any(it.fields[k].lower() in options.id for k in keys)]
    if not devices:
        print("No devices were found")
        return _NOT_FOUND
    sys.stdout.writelines(line + "\n" for line in answer(devices, options))
    return 0


if __name__ == "__main__":
    sys.exit(main())
