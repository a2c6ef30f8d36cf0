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
