"""What a forked trial may be taken for."""

import sys

import pytest

import willfit


@pytest.mark.slow
def test_a_fork_does_not_verify_a_change_that_acts_before_the_imports(write):
    write("""
        import os, sys
        BATCH_SIZE = 8
        if BATCH_SIZE < 8:
            os.environ["JOB_IS_FIRST"] = str(int("torch" not in sys.modules))
        import torch
        gib = BATCH_SIZE + 8 * int(os.environ.get("JOB_IS_FIRST", 0))
        torch.empty(gib << 30, dtype=torch.uint8, device="cuda")
    """)
    fixes = willfit.fix([sys.executable, "job.py"], gpu="RTX 2060")
    assert [plan.kind for plan in fixes.plans] == ["card"]


@pytest.mark.slow
def test_a_smaller_batch_moves_the_end_of_the_job_but_not_its_peak(write, impatient):
    write("""
        import torch
        BATCH_SIZE = 16
        model = torch.nn.Linear(256, 256).cuda()
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for epoch in range(4):
            for _ in range(16_000 // BATCH_SIZE):
                model(torch.empty(BATCH_SIZE, 256, device="cuda")).sum().backward()
                optimizer.step()
            for _ in range(3):
                torch.empty(3 << 30, dtype=torch.uint8, device="cuda")
        torch.empty(6 << 30, dtype=torch.uint8, device="cuda")
    """)
    fixes = willfit.fix([sys.executable, "job.py"], gpu="RTX 2060", jobs=1, keep=["PYTORCH_*"])
    assert [(each.name, each.matters) for each in fixes.settings] == [("BATCH_SIZE", False)]
    assert len(fixes.settings[0].points) <= 3  # its own, a guess at what fits, and a half
