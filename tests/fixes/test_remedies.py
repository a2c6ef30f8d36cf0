"""Remedies keep the results, and the planner's choice really fits."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import ROOT, GiB, MiB, cli, needs_torch, one_line, torch_is_from

import willfit
from willfit.formats.plan import load_plan

JOB = [sys.executable, "job.py"]
ROUNDED = ("double backward/loss", "double backward/all")


def test_each_remedy_alone_and_together_gives_the_plain_runs_results(monkeypatch):
    require_same_results("cpu", monkeypatch)


def require_same_results(device, monkeypatch):
    """tests/real_card asks the same of CUDA."""
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    command = [sys.executable, ROOT / "tests/jobs/same_results.py", device]
    report = json.loads(subprocess.check_output(command))
    for name, outcome in report.items():
        differences = outcome.pop("differences")
        assert "random" not in differences, name
        assert all(size < 1e-5 for size in differences.values()), name
        assert not differences or name in ROUNDED, name
    # Of the four modules named, one has a hook and one changes its input.
    recomputed = {"recomputed": 2 * 8} if torch_is_from("2.7") else {}
    assert report["adamw/recompute"] == recomputed
    assert set(report["adamw/all"]) == {*recomputed, "activations", "optimizer"}
    assert set(report["double backward/offload"]) == {"activations"}
    assert set(report["inference/stream"]) == {"weights"}
    assert report["adamw/roomy"] == {}
    assert all(report[f"{job}/stream"]["weights"] > 8 for job in ("fast paths", "edits", "threads"))
    assert report["transposed/all"]["split"] == 3
    assert report["signal/all"]["optimizer"] > 0
    assert "recomputed" not in report["hidden state/recompute"]
    assert report["switches/recompute"] == dict.fromkeys(recomputed, 2)


def plan_and_prove(memory, gpu="T4", **options):
    fixes = willfit.fix(JOB, gpu=gpu, memory=memory, keep="*", save="plan.json", **options)
    assert fixes.check.verdict == "does-not-fit"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WILLFIT_FIND_RACES", "1")
        proof = willfit.check(JOB, gpu=gpu, memory=memory, hard=True, plan="plan.json")
    assert (proof.verdict, proof.remedies) == ("fits", fixes.plans[0].changes), proof.output
    # The planner fills the card with the top of need's range, a whole module at a time.
    assert 0.85 * memory < proof.need_range_bytes[1] <= memory
    return fixes, load_plan("plan.json"), proof


@needs_torch("2.7")
def test_a_late_step_is_remedied_and_the_others_pay_nothing(write):
    write("""
        import torch; from torch import nn
        class Sneaky(nn.Linear):
            def forward(self, x):
                self.bias.data.add_(1)
                return (x + self.bias).sin().sin().sin()
        class Pair(tuple):
            def __new__(cls, first, second):
                return super().__new__(cls, (first, second))
        class Uncopyable(nn.Linear):
            def forward(self, pair):
                return pair[0] * pair[1]
        def block():
            return nn.Sequential(nn.Linear(512, 2048), nn.GELU(), nn.Linear(2048, 512))
        model = nn.Sequential(Sneaky(1, 512), *(block() for _ in range(8))).cuda()
        Uncopyable(1, 1)(Pair(*model[0].parameters()))
        optimizer = torch.optim.SGD(model.parameters())
        for step in range(20_000):
            rows = 16384 if step > 5000 and step % 32 == 0 else 2048
            model(torch.empty(rows, 512, device="cuda")).sum().backward()
            optimizer.step()
    """)
    fixes, plan, proof = plan_and_prove(1500 * MiB)
    offer = fixes.plans[0]
    assert (offer.kind, offer.same_results, offer.verified) == ("remedies", True, True)
    assert offer.command == ["willfit", "run", "--plan", "plan.json", "--", *JOB]
    assert 4 <= len(plan.remedies.recompute) <= 7
    assert "Sequential.0" not in plan.remedies.recompute
    # Only a block's first product is made again: a sixth of that block's work.
    blocks = len(plan.remedies.recompute)
    assert plan.cost.extra_flops_share == pytest.approx(blocks / 8 / 6, rel=0.05)
    assert 0.05 < offer.estimated_slowdown < 0.25
    assert "steps that were run pay nothing" in offer.note
    light = [dict(each.stages[0].step_peaks)[1] for each in (fixes.check, proof)]
    assert light[1] == pytest.approx(light[0], rel=0.02)


def test_the_loss_the_optimizer_and_tensors_outside_modules_are_remedied(write):
    write("""
        import torch; from torch import nn
        layers = [nn.Linear(2048, 2048, device="cuda") for _ in range(16)]
        model = nn.Sequential(*layers, nn.Linear(2048, 8192, device="cuda"))
        optimizer = torch.optim.AdamW(model.parameters())
        for step in range(3):
            x = torch.empty(4096, 2048, device="cuda", requires_grad=True)
            for _ in range(10):
                x = x.sin()
            labels = torch.zeros(4096, dtype=torch.long, device="cuda")
            nn.functional.cross_entropy(model(x), labels).backward()
            optimizer.step()
            torch.save(optimizer.state_dict(), "state.pt")
    """)
    _, plan, _ = plan_and_prove(1400 * MiB)
    remedies = plan.remedies
    assert all([remedies.loss_piece_bytes, remedies.step_piece_bytes, remedies.offload_bytes])
    assert 100 * MiB < remedies.optimizer_host_bytes <= 641 * MiB
    assert 2 * remedies.optimizer_host_bytes < plan.cost.moved_bytes < 3.5 * GiB
    assert remedies.optimizer_host_bytes < plan.cost.host_bytes < 3 * GiB


@pytest.mark.slow
def test_weights_are_streamed_for_inference(write):
    write("""
        import torch; from torch import nn
        model = nn.Sequential(*(nn.Linear(4096, 4096) for _ in range(32))).cuda()
        with torch.inference_mode():
            for _ in range(3):
                x = torch.ones(8, 4096, device=model[-1].weight.device)
                print(model(x).device, (x @ model[-1].weight.T).device)
    """)
    _, plan, proof = plan_and_prove(1200 * MiB)
    assert proof.output.split() == ["cuda:0"] * 6
    assert 900 * MiB < plan.cost.moved_bytes < 2.6 * GiB


@pytest.mark.slow
def test_remedies_that_change_the_numbers_are_only_offered(write):
    write("""
        import torch; from torch import nn
        model = nn.Sequential(*(nn.Linear(2048, 2048) for _ in range(16))).cuda()
        optimizer = torch.optim.Adam(model.parameters(), fused=True)
        for _ in range(2):
            output = model(torch.empty(16384, 2048, device="cuda"))
            assert output.dtype is torch.float32
            output.sum().backward()
            optimizer.step()
    """)
    options = ["--gpu", "RTX 3090", "--memory", "3700MiB", "--keep", "*", "--json", "fix.json"]
    run = cli("fix", *options, "--", *JOB)
    exact, *offers, _ = json.loads(Path("fix.json").read_text())["plans"]
    assert (run.returncode, exact["same_results"]) == (0, True)
    assert "estimated" in one_line(run.stdout)
    needs = {offer["command"][3]: offer["need_bytes"] for offer in offers}
    assert set(needs) == {"16-bit", "8-bit-optimizer", "freeze=50"}
    assert all(2 * GiB < need < 3700 * MiB for need in needs.values())
    assert not any(offer["same_results"] for offer in offers)
