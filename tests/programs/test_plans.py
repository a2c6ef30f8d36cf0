"""Real programs, unedited, in far less memory than they need. Needs the `programs` extra."""

import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
from conftest import ROOT, GiB
from test_long_jobs import LARGE_IMAGES, SMALL_IMAGES, own_folder, stylegan2  # noqa: F401

import willfit
from willfit.analysis.verdict import card_spec
from willfit.cards import find_card
from willfit.fixes.remedies.attempts import runner_for
from willfit.fixes.remedies.planner import plan_remedies
from willfit.fixes.remedies.saved import saved_plan
from willfit.fixes.remedies.wording import describe_cost
from willfit.fixes.trials.runner import Trials
from willfit.formats.plan import dump_plan
from willfit.launch import Options
from willfit.protocol.remedies import Remedies
from willfit.sandbox import Protection

JOB = [sys.executable, str(ROOT / "benchmarks/remedies/job.py")]
TIMEOUT = 3000


def plan(command, memory):
    """As `fix -o` would, without its search for another card."""
    card = replace(card_spec(find_card("T4")), capacity_bytes=memory)
    options = Options(0, False, None, TIMEOUT, Protection(offline=True))
    with closing(Trials(command, options, 1)) as trials:
        baseline = trials.first(card, trials.options)
        best = plan_remedies(runner_for(trials, baseline), baseline, Remedies())
    assert baseline.result.verdict == "does-not-fit"
    return baseline, best


def plan_and_prove(command, memory, least=None):
    baseline, best = plan(command, memory)
    Path("plan.json").write_bytes(dump_plan(saved_plan(best.trial, best.remedies, best.cost, [])))
    proof = willfit.check(
        command, gpu="T4", memory=memory, hard=True, plan="plan.json", timeout=TIMEOUT, offline=True
    )
    needs = [f"{each.need_bytes / GiB:.2f} GiB" for each in (baseline.result, proof)]
    print(*needs, proof.remedies, describe_cost(best.cost, best.costs), sep="\n")
    assert proof.verdict == "fits", proof.gaps
    assert (least or 0.75 * memory) < proof.need_bytes < memory
    return proof


@pytest.mark.parametrize(("options", "gib"), [(SMALL_IMAGES, 4), (LARGE_IMAGES, 6)], ids=[128, 512])
def test_stylegan2(options, gib):
    proof = plan_and_prove(stylegan2(options), gib * GiB)
    assert proof.stages[0].steps == 150_000


def test_gpt2_in_6_gib():
    plan_and_prove([*JOB, "gpt2", "plain"], 6 * GiB)


def test_resnet50_in_half_its_need():
    command = [*JOB, "resnet50", "plain"]
    plan_and_prove(command, willfit.check(command, gpu="T4").need_bytes // 2)


def late_peak(job, *arguments):
    command = [sys.executable, str(Path(__file__).with_name("long") / f"{job}.py"), *arguments]
    return command, int(0.85 * willfit.check(command, gpu="T4", offline=True).need_bytes)


def test_the_trainers_evaluation_is_left_with_its_logits():
    logits = 16384 * 32000 * 4
    proof = plan_and_prove(*late_peak("hf_trainer", "20000"), least=logits)
    assert proof.need_bytes < 1.2 * logits
    assert proof.remedies == ["expandable segments", "compute the loss in pieces"]


def test_lightning_unfreezes_with_the_step_in_pieces():
    assert plan_and_prove(*late_peak("lightning_unfreeze", "30", "4")).peak.step >= 5000


def test_one_weight_is_not_split():
    assert plan(*late_peak("lightning_unfreeze", "30"))[1] is None
