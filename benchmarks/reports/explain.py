"""Time `willfit explain` on a short log, logs of 1 GB and a snapshot. Exits with 1 on a miss."""

import json
import os
import pickle
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

LOGS = Path(__file__).parents[2] / "tests/data/logs"
SHORT = LOGS / "16-torch24-ranks-split-number.log"
SHORT_SECONDS, LONG_SECONDS, LONG_MEGABYTES = 0.3, 20, 200
CHANCE = random.Random(0)
WORDS = (LOGS.parents[2] / "docs/reference/check.md").read_text().split()
NOISE = {
    "progress bars": ("\r 41%|████  | 412/1000 [01:03<01:30, 6.5it/s, loss=0.123]", "utf-8"),
    "memory warnings": ((LOGS / "44-tf-benign-not-a-failure.log").read_text(), "utf-8"),
    "lines that never repeat": (
        "".join(" ".join(CHANCE.choices(WORDS, k=12)) + "\n" for _ in range(10_000)),
        "utf-8",
    ),
    "hashes": ("".join(CHANCE.randbytes(32).hex() + "\n" for _ in range(15_000)), "utf-8"),
    "UTF-16": ("step 12: loss 0.123, memory allocated 1234 MiB\r\n", "utf-16-le"),
}


def explain(log: Path) -> tuple[float, float, float]:
    """Seconds, CPU seconds and megabytes."""
    began = time.perf_counter()
    command = [sys.executable, "-m", "willfit", "explain", "--json", "-", log]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    report = json.load(process.stdout)
    _, _, usage = os.wait4(process.pid, 0)
    assert (report["cause"], report["where"]) == ("job-too-large", "trainer.py:412"), report
    return time.perf_counter() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000


def write_long_log(path: Path, noise: str, encoding: str) -> None:
    """The failure is in the middle, where neither end of the log shows it."""
    megabyte = noise.encode(encoding) * (10**6 // len(noise.encode(encoding)) + 1)
    with path.open("wb") as file:
        file.writelines([megabyte] * 500)
        file.write(f"\n{SHORT.read_text()}".encode(encoding))
        file.writelines([megabyte] * 500)


def write_snapshot(path: Path, entries: int) -> None:
    """Steps of 50 tensors fill a card, and the last one fails."""
    size, frames = 100 << 20, [{"filename": "trainer.py", "line": 412, "name": "train"}]

    def entry(action: str, index: int) -> dict[str, object]:
        return {"action": action, "addr": index * size, "size": size, "stream": 0, "frames": frames}

    actions = ["alloc", "free_requested", "free_completed"]
    steps = actions * (entries // 150)
    trace = [entry(each, n) for each in ["segment_alloc", *steps, "alloc"] for n in range(1, 51)]
    trace.append(entry("oom", 0) | {"device_free": 0})
    segments = [{"address": n * size, "total_size": size, "blocks": []} for n in range(1, 51)]
    path.write_bytes(pickle.dumps({"segments": segments, "device_traces": [trace]}))


def main() -> None:
    runs = [explain(SHORT) for _ in range(12)][1:]
    seconds, cpu, _ = map(statistics.median, zip(*runs, strict=True))
    print(f"short: {seconds:.2f} s, {cpu:.2f} s of CPU (target {SHORT_SECONDS} s)")
    missed = seconds > SHORT_SECONDS
    with tempfile.TemporaryDirectory() as folder:
        for name, noise in NOISE.items():
            write_long_log(Path(folder, "log"), *noise)
            seconds, cpu, megabytes = explain(Path(folder, "log"))
            print(f"1 GB of {name}: {seconds:.1f} s, {cpu:.1f} s of CPU, {megabytes:.0f} MB")
            missed |= seconds > LONG_SECONDS or megabytes > LONG_MEGABYTES
        snapshot = Path(folder, "snapshot.pickle")
        write_snapshot(snapshot, 1_000_000)
        seconds, _, megabytes = explain(snapshot)
        size = snapshot.stat().st_size / 1e6
        print(f"a million entries in {size:.0f} MB: {seconds:.1f} s, {megabytes:.0f} MB")
    print(f"load {os.getloadavg()[0]:.1f}")
    sys.exit(missed)


if __name__ == "__main__":
    main()
