"""`willfit run`, with a virtual card of a hard size in the real one's place."""

import json
import os
import re
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from conftest import ROOT, GiB, MiB, cli, needs_torch, one_line, torch_is_from
from hypothesis import given
from hypothesis import strategies as some

import willfit
from willfit.formats.plan import SavedPlan, dump_plan, load_plan
from willfit.protocol.remedies import Remedies
from willfit.units import size_text

JOB = [sys.executable, "job.py"]
TRAIN = """
    import os, sys, torch; from torch import nn
    blocks = [nn.Sequential(nn.Linear(512, 512), nn.GELU()) for _ in range(12)]
    model = nn.Sequential(*blocks).cuda()
    optimizer = torch.optim.SGD(model.parameters())
    for step in range(4):
        rows = 400_000 if step == 2 and os.path.exists("surprise") else 32768
        loss = model(torch.empty(rows, 512, device="cuda")).sum()
        loss.backward()
        optimizer.step()
    torch.save(model, "model.pt")
    print(sys.stdin.read(), torch.cuda.max_memory_allocated())
    sys.exit(7 * os.path.exists("fail"))
"""


def run_on(machine, *arguments, **options):
    command = [*machine, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)


def plan_for(command, **remedies):
    plan = SavedPlan(command, {}, {}, "T4", (7, 5), GiB, True, Remedies(**remedies))
    Path("plan.json").write_bytes(dump_plan(plan))
    return plan


def test_a_job_is_planned_for_what_is_free_and_then_really_run(write, machine):
    write(TRAIN)
    run = run_on(machine(1300 * MiB), "--", *JOB, input="piped")
    assert run.returncode == 0, run.stderr
    text, peak = run.stdout.split()
    assert text == "piped"
    assert 900 * MiB < int(peak) < 1200 * MiB
    assert ("recompute" if torch_is_from("2.7") else "moved") in run.stderr
    assert b"willfit" not in Path("model.pt").read_bytes()
    real = size_text(int(peak))
    assert f"Tensors at the peak: really {real}, predicted {real} (+0.0%)." in run.stderr
    assert "Context: really 141 MiB, predicted 141 MiB" in run.stderr


@needs_torch("2.7")  # to see the hooks
def test_a_job_that_fits_gets_nothing_and_one_that_cannot_is_not_started(write, machine):
    write("""
        import torch
        torch.empty(500 << 20, dtype=torch.uint8, device="cuda")
        print(torch._C._autograd._top_saved_tensors_default_hooks(False), file=open("ran", "w"))
    """)
    run = run_on(machine(GiB), "--memory", "400MiB", "--", *JOB)
    assert (run.returncode, run.stdout, Path("ran").exists()) == (1, "", False)
    assert "Does not fit on T4 (400 MiB free)" in run.stderr
    run = run_on(machine(GiB), "-q", "--", *JOB)
    assert (run.returncode, run.stderr, Path("ran").read_text()) == (0, "", "None\n")


def test_running_out_of_memory_leaves_a_capture_and_the_report(write, machine):
    write(TRAIN)
    write("", "surprise")
    plan_for(JOB, recompute=("Sequential.0",))
    run = run_on(machine(3 * GiB), "--plan", "plan.json", "--", *JOB)
    assert (run.returncode, "OutOfMemoryError" in run.stderr) == (1, True)
    result = willfit.report("out-of-memory.willfit")
    failure = result.first_failure
    assert (result.verdict, failure.step, failure.where) == ("does-not-fit", 2, "job.py:7")
    assert failure.requested_bytes == pytest.approx(400_000 * 2048, rel=0.01)
    assert 2 * GiB < result.peak.allocated_bytes < 3 * GiB < result.need_bytes
    assert result.card.capacity_bytes - result.card.in_use_bytes == pytest.approx(3 * GiB, rel=0.01)
    assert one_line(cli("report", "out-of-memory.willfit").stdout) in one_line(run.stderr)


@pytest.mark.parametrize(
    ("ending", "said"),
    [
        ("torch.cuda.reset_peak_memory_stats()", "really 300 MiB.\nwillfit: Reserved: really 30"),
        pytest.param("step(); os._exit(9)", "before it failed, 300 MiB.", marks=pytest.mark.slow),
    ],
)
def test_the_real_peak_outlasts_a_reset_or_a_sudden_end(write, machine, ending, said):
    write(f"""
        import os, torch
        def step(): torch.optim.SGD([torch.ones(1, requires_grad=True)]).step()
        torch.empty(300 << 20, dtype=torch.uint8, device="cuda")
        torch.cuda.empty_cache()
        {ending}
    """)
    plan_for(JOB)
    run = run_on(machine(2 * GiB), "--plan", "plan.json", "--", *JOB)
    assert f"Tensors at the peak: {said}" in run.stderr
    assert "The plan predicted a need of 1.00 GiB" in run.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    "source",
    [
        "import tensorflow as tf; x = tf.fill([100 << 20], 1.0)",
        """
        import ctypes, jax
        # What a real driver's files and the probe do for JAX.
        jax._src.hardware_utils.has_visible_nvidia_gpu = lambda: True
        ctypes.CDLL("libcuda.so.1").willfit_serve_by_name(False)
        x = jax.numpy.zeros(100 << 20)
        """,
    ],
    ids=["tensorflow", "jax"],
)
def test_the_real_peak_of_tensorflow_and_jax(write, machine, xla_python, source):
    write(source)
    run = run_on(machine(8 * GiB), "--", xla_python, "job.py")
    assert "Tensors at the peak" in run.stderr
    real, predicted = re.search(r"peak: really (\d+) MiB, predicted (\d+) MiB", run.stderr).groups()
    assert 400 <= int(real) == pytest.approx(int(predicted), rel=0.04)


def test_a_refusal_that_the_job_survived_is_not_blamed(write, machine):
    write("""
        import torch
        try:
            torch.empty(1 << 40, device="cuda")
        except torch.OutOfMemoryError:
            raise ValueError("no data") from None
    """)
    plan_for(JOB)
    run = run_on(machine(GiB), "--plan", "plan.json", "--", *JOB)
    assert (run.returncode, run.stderr.splitlines()[-1]) == (1, "ValueError: no data")


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
def test_a_signal_reaches_the_job_once_and_its_death_is_passed_on(write, machine, kill):
    write("""
        import os, signal, time
        signal.signal(signal.SIGINT, lambda *_: print("interrupted", flush=True))
        print("ready", flush=True)
        time.sleep(1.5)
        os.kill(os.getpid(), signal.SIGTERM)
    """)
    plan_for(JOB)
    command = [*machine(GiB), "--plan", "plan.json", "--", *JOB]
    options = {"stdout": subprocess.PIPE, "text": True, "start_new_session": True}

    def as_in_a_terminal():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with subprocess.Popen(command, preexec_fn=as_in_a_terminal, **options) as run:
        assert run.stdout.readline() == "ready\n"
        kill(run.pid, signal.SIGINT)
        assert (run.stdout.read(), run.wait()) == ("interrupted\n", -signal.SIGTERM)


def test_the_exit_code_passes_through(write, machine):
    command = ["sh", "-c", "echo out; echo err >&2; exit 77"]
    plan_for(command)
    run = run_on(machine(GiB), "--plan", "plan.json", "--", *command)
    assert (run.returncode, run.stdout, run.stderr) == (77, "out\n", "err\n")


def test_with_no_card_it_says_so_at_once(write, monkeypatch):
    write("open('ran', 'w')")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    run = cli("run", "--", *JOB)
    assert (run.returncode, Path("ran").exists()) == (2, False)
    assert "needs an NVIDIA card" in run.stderr


def test_a_plan_that_no_longer_matches_is_refused(write, machine):
    write("import helper, torch; open('c.yaml').read(); torch.ones(9).cuda()")
    for name in "helper.py", "c.yaml":
        write("", name)
    assert willfit.fix(JOB, gpu="T4", keep="*", save="plan.json").saved == "plan.json"
    plan = load_plan("plan.json")
    assert (set(plan.files), plan.remedies) == ({"job.py", "helper.py", "c.yaml"}, Remedies())
    with pytest.raises(willfit.UsageError, match="for another command"):
        willfit.check([*JOB, "--more"], plan="plan.json")
    older = replace(plan, frameworks={"torch": "2.0"}, remedies=Remedies(expandable_segments=True))
    Path("older.json").write_bytes(dump_plan(older))
    run = run_on(machine(GiB), "--plan", "older.json", "--", *JOB)
    assert (run.returncode, "made with torch 2.0" in run.stderr) == (2, True)
    write("size: 2", "c.yaml")
    run = run_on(machine(GiB), "--plan", "plan.json", "--", *JOB)
    assert (run.returncode, "c.yaml has changed" in run.stderr) == (2, True)


def test_a_plan_of_format_1_opens_whole():
    path = ROOT / "tests/data/plan-1.json"
    plan = load_plan(str(path))
    assert json.loads(dump_plan(plan)) == json.loads(path.read_text())
    assert plan.remedies.recompute == ("Model.blocks.0", "Model.blocks.1")


@needs_torch("2.7")
def test_a_plan_of_format_1_is_applied(write, machine):
    write(
        """
        import torch; from torch import nn
        class Model(nn.Module):
            def forward(self, x):
                return self.blocks(x)
        def block():
            return nn.Sequential(nn.Linear(2048, 2048), *[nn.GELU()] * 4)
        model = Model()
        model.blocks = nn.Sequential(block(), block(), nn.Linear(2048, 2048))
        optimizer = torch.optim.AdamW(model.cuda().parameters())
        for _ in range(2):
            logits = model(torch.empty(64, 1024, 2048, device="cuda")).transpose(1, 2)
            labels = torch.zeros(64, 1024, dtype=torch.long, device="cuda")
            nn.functional.cross_entropy(logits, labels).backward()
            optimizer.step()
        print(optimizer.state[model.blocks[0][0].weight]["exp_avg"].device)
        """,
        "train.py",
    )
    document = json.loads((ROOT / "tests/data/plan-1.json").read_text())
    for name in "sixteen_bit", "eight_bit_optimizer", "frozen_share":
        del document["remedies"][name]
    Path("plan.json").write_text(json.dumps(document | {"files": {}, "frameworks": {}}))
    # With no remedy, it holds 6.5 GiB.
    run = run_on(machine(5 * GiB), "--plan", "plan.json", "--", sys.executable, "train.py")
    assert (run.returncode, run.stdout) == (0, "cpu\n"), run.stderr


JSON = some.recursive(
    some.none() | some.booleans() | some.integers() | some.floats() | some.text(max_size=5),
    lambda inner: some.lists(inner, max_size=2) | some.dictionaries(some.text(max_size=3), inner),
    max_leaves=4,
)


@given(some.data())
def test_a_damaged_plan_is_refused_in_words(tmp_path_factory, data):
    document = json.loads((ROOT / "tests/data/plan-1.json").read_text())
    holder = data.draw(some.sampled_from([document, document["remedies"], document["cost"]]))
    holder[data.draw(some.sampled_from([*holder, "unknown"]))] = data.draw(JSON)
    path = tmp_path_factory.getbasetemp() / "damaged.json"
    path.write_text(json.dumps(document))
    try:
        plan = load_plan(str(path))
    except willfit.UsageError as error:
        assert "damaged.json" in str(error)
    else:
        path.write_bytes(dump_plan(plan))
        assert load_plan(str(path)) == plan
