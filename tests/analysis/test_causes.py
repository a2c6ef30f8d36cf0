"""The report names the real cause, first, and in the user's terms."""

import io
from dataclasses import replace

import pytest
from captures import result_of, training
from conftest import GiB, MiB, kinds, one_line
from rich.console import Console

from willfit.cards.builds import supports
from willfit.formats.capture import Frame, Framework, Stage
from willfit.protocol.records.process import Process
from willfit.reports.json_report import json_report
from willfit.reports.terminal import print_report
from willfit.sources.frames import describe_frames


def report_of(result):
    console = Console(file=io.StringIO(), width=100)
    print_report(result, console)
    return console.file.getvalue()


def test_a_request_beyond_any_card_is_no_fragmentation(check):
    result = check("kept = torch.empty(1 << 28, device='cuda')\ntorch.empty(1 << 42, device=0)")
    assert (result.verdict, kinds(result.findings)) == ("does-not-fit", ["single-allocation"])
    assert result.overhead["refused"] == 4 << 42
    assert 0 <= result.overhead["fragmentation"] < 20 * MiB
    assert result.need_bytes == GiB + sum(result.overhead.values())
    assert result.need_range_bytes[1] - result.need_range_bytes[0] < GiB
    assert "total capacity" in result.output
    assert "total capacity" not in one_line(report_of(result) + json_report(result))


def test_a_model_that_is_loaded_beside_the_old_one(check):
    result = check(
        """
        model = nn.Linear(4096, 8192, bias=False).cuda()
        torch.save(model, "best.pt")
        model = torch.load("best.pt", weights_only=False)
        model(torch.ones(4096, device="cuda"))
        """
    )
    first = result.findings[0]
    assert (first.kind, first.where) == ("kept-checkpoint", "job.py:4")
    assert "second copy" in first.text
    assert "`del` the old model" in first.text
    loaded = next(each for each in result.peak.largest if each.where == "job.py:4")
    assert (loaded.shape, loaded.dtype, loaded.kind) == ((8192, 4096), "float32", "weights")


def test_outputs_of_several_shapes_that_are_gathered_on_the_card(check, write):
    write(
        """
        import torch
        def nested_concat(old, new):
            return [torch.cat(pair) for pair in zip(old, new)]
        """,
        "site-packages/transformers.py",
    )
    result = check(
        """
        import os, sys; sys.path.insert(0, os.path.abspath("site-packages"))
        from transformers import nested_concat
        model = nn.Linear(1, 1 << 20).cuda().eval().requires_grad_(False)
        gathered = None
        for _ in range(20):
            hidden = model(torch.ones(2, 1, device="cuda"))
            outputs = [hidden.sum(1), hidden]
            gathered = nested_concat(gathered, outputs) if gathered else outputs
        """
    )
    assert result.findings[0].kind == "growth"
    assert "preprocess_logits_for_metrics" in result.findings[0].text


@pytest.mark.parametrize(
    ("package", "said"), [("", "The script catches"), ("accelerate", "accelerate has a handler")]
)
def test_a_handler_is_put_down_to_its_owner(package, said):
    stage = training(batch=16, skipped=0)
    stage.frames[3] = replace(stage.frames[3], package=package, catches_out_of_memory=True)
    assert result_of(stage).findings[-1].text.startswith(said)


@pytest.mark.parametrize(("handler", "catches"), [("pass", True), ("print(); raise", False)])
def test_a_handler_that_only_raises_catches_nothing(handler, catches, write):
    path = write(f"try:\n    work()\nexcept OutOfMemoryError:\n    {handler}")
    stage = Stage("job.py", frames=[Frame(str(path), 2, "<module>")])
    describe_frames(stage, Process(0, [], "", "/bin/python", "/lib/python", False))
    assert stage.frames[0].catches_out_of_memory == catches


@pytest.mark.parametrize(
    ("built_for", "runs_on", "fails_on"),
    [
        ("sm_37 sm_52 sm_70", [(3, 7), (5, 2), (7, 5)], [(5, 0), (6, 1), (8, 6)]),
        ("sm_75 sm_100 compute_100", [(7, 5), (10, 3), (12, 0)], [(7, 0), (8, 0)]),
        ("sm_90a compute_90a", [(9, 0)], [(10, 0)]),
    ],
)
def test_which_cards_a_build_supports(built_for, runs_on, fails_on):
    assert [each for each in runs_on + fails_on if supports(built_for, each)] == runs_on


def test_a_card_that_the_build_lacks_is_not_offered_and_is_named_under_the_headline():
    stage = training()
    stage.framework = Framework("tensorflow", "1.15.5", "10", "", "sm_37 sm_60 sm_70")
    result = result_of(stage, gpu="RTX 3090")
    assert "does not support RTX 3090" in report_of(result).splitlines()[1]
    assert not result.cards_that_fit
    assert {"K80", "T4"} <= set(result.cards_unverified)
    assert not {"RTX 3070", "H200"} & set(result.cards_unverified)
