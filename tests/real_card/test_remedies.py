"""Remedies keep the results bit for bit, with the card's own kernels, streams and pinned memory."""

import subprocess
from pathlib import Path

import pytest
from conftest import MiB
from fixes.test_remedies import require_same_results

import willfit
from real_card.test_predictions import workload
from willfit.formats.plan import SavedPlan, dump_plan
from willfit.protocol.remedies import Remedies

BLOCKS = tuple(f"Sequential.{index}" for index in range(3))
MOVING = {"offload_bytes": 1024 * MiB, "in_flight_bytes": 64 * MiB}
# Tensors of tens of MiB take long enough to copy for a missing wait to show.
PLANS = {
    "perceptron": [
        Remedies(recompute=BLOCKS),
        Remedies(**MOVING),
        Remedies(True, 8 * MiB, 8 * MiB, 64 * MiB, recompute=BLOCKS, **MOVING),
    ],
    "convolutions": [Remedies(recompute=BLOCKS, **MOVING)],
    "inference": [Remedies(stream_above_bytes=128 * MiB, in_flight_bytes=64 * MiB)],
}


def test_each_remedy_on_small_models_with_every_kind_of_state(monkeypatch):
    require_same_results("cuda", monkeypatch)


@pytest.mark.parametrize("name", PLANS)
def test_a_plan_saves_memory_and_changes_no_bit(name, gpu, capfd, monkeypatch):
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    monkeypatch.setenv("WORKLOADS_DETERMINISTIC", "1")
    command = workload(name)

    def run_with(remedies):
        plan = SavedPlan(command, {}, {}, gpu.name, gpu.capability, 1, True, remedies)
        Path("plan.json").write_bytes(dump_plan(plan))
        ran = willfit.run(command, plan="plan.json")
        output = capfd.readouterr()
        assert ran.exit_code == 0, output.err
        return output.out, ran.figures[0].real_bytes

    digest = subprocess.check_output(command, text=True)
    again, plain_peak = run_with(Remedies())
    assert again == digest, "the job does not repeat itself even without remedies"
    for remedies in PLANS[name]:
        remedied, peak = run_with(remedies)
        assert remedied == digest, remedies
        assert 0 < peak < 0.9 * plain_peak, remedies
