"""Time one GPT-2 training step under `willfit check`, against PyTorch's MemTracker on fake tensors.

Needs torch and transformers. Exits with 1 if willfit's share of the time is over the target.
"""

import os
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack

TARGET = 1 / 30
STEPS = 6


def median_step(tracked: bool) -> float:
    """In CPU seconds, without the first two steps, which fill caches."""
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel

    times = []
    with ExitStack() as contexts:
        if tracked:
            from torch._subclasses.fake_tensor import FakeTensorMode
            from torch.distributed._tools.mem_tracker import MemTracker

            contexts.enter_context(FakeTensorMode())
        device = "cpu" if tracked else "cuda"  # fake CUDA tensors need a driver for backward
        with torch.device(device):
            model = GPT2LMHeadModel(GPT2Config())
        optimizer = torch.optim.AdamW(model.parameters())
        if tracked:
            tracker = MemTracker()
            tracker.track_external(model, optimizer)
            contexts.enter_context(tracker)
        for _ in range(STEPS):
            began = time.process_time()
            tokens = torch.randint(50257, (8, 1024)).to(device)
            model(tokens, labels=tokens).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            times.append(time.process_time() - began)
            if tracked:
                tracker.reset_mod_stats()
    return statistics.median(times[2:])


def main() -> None:
    import willfit

    os.environ["USE_HUB_KERNELS"] = "0"
    job = [sys.executable, __file__]
    ours = float(willfit.check([*job, "plain"], gpu="RTX 3090").output.split()[-1])
    theirs = float(subprocess.check_output([*job, "tracked"], text=True).split()[-1])
    print(f"willfit {ours:.3f} s, MemTracker {theirs:.2f} s: 1/{theirs / ours:.0f} (target 1/30)")
    sys.exit(ours / theirs > TARGET)


if __name__ == "__main__":
    print(median_step(sys.argv[1] == "tracked")) if sys.argv[1:] else main()
