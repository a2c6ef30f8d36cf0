"""Time a whole `willfit check` of gpt2.py, against PyTorch's MemTracker on the same three steps.

Needs torch and transformers. Exits with 1 if the check is not so many times as fast.
"""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

TARGET = 3
REPEATS = 3


def track() -> None:
    """On the host, since fake CUDA tensors need a driver for backward."""
    import torch
    from torch._subclasses.fake_tensor import FakeTensorMode
    from torch.distributed._tools.mem_tracker import MemTracker
    from transformers import GPT2Config, GPT2LMHeadModel

    with FakeTensorMode():
        model = GPT2LMHeadModel(GPT2Config())
        optimizer, tracker = torch.optim.AdamW(model.parameters()), MemTracker()
        tracker.track_external(model, optimizer)
        with tracker:
            for _ in range(3):
                tokens = torch.randint(50257, (8, 1024))
                model(tokens, labels=tokens).loss.backward()
                optimizer.step()
                optimizer.zero_grad()
                tracker.reset_mod_stats()


def seconds(*command: str) -> float:
    began = time.perf_counter()
    subprocess.run([sys.executable, *command], check=True, capture_output=True)
    return time.perf_counter() - began


def main() -> None:
    os.environ["USE_HUB_KERNELS"] = "0"
    job = sys.executable, str(Path(__file__).with_name("gpt2.py"))
    check = "-m", "willfit", "check", "--gpu", "RTX 3090", "--", *job
    pairs = [(seconds(*check), seconds(__file__, "track")) for _ in range(REPEATS)]
    ours, theirs = (statistics.median(times) for times in zip(*pairs, strict=True))
    print(f"check {ours:.1f} s, MemTracker {theirs:.1f} s: {theirs / ours:.2f} times as fast")
    sys.exit(theirs / ours < TARGET)


if __name__ == "__main__":
    track() if sys.argv[1:] else main()
