"""What `willfit explain` tells people. Each message is from the public thread that is named."""

import json
import os
import subprocess
import sys

import pytest
from conftest import ROOT, MiB, cli, one_line

import willfit

LOGS = ROOT / "tests/data/logs"


def told(*logs, text=None):
    explained = cli("explain", *logs, input=text)
    assert explained.returncode == 0
    return one_line(explained.stdout)


def old_message(requested, capacity, allocated, free, reserved):
    return (
        f"RuntimeError: CUDA out of memory. Tried to allocate {requested} (GPU 0; {capacity} total "
        f"capacity; {allocated} already allocated; {free} free; {reserved} reserved in total by "
        "PyTorch)\n"
    )


# github.com/lucidrains/stylegan2-pytorch/issues/137
STYLEGAN = old_message("128.00 MiB", "7.80 GiB", "6.53 GiB", "71.00 MiB", "6.92 GiB")
# github.com/ludwig-ai/ludwig/issues/92
LUDWIG = (
    "Allocator (GPU_0_bfc) ran out of memory trying to allocate 10.99GiB.  Current allocation "
    "summary follows."
)


def test_small_tensors_that_fill_the_pool_are_the_model():
    helps, _, does_not = told(LOGS / "38-tf21-pool-full-1b.log").partition("Will not")
    assert "InUse equals Limit, yet no tensor was ever over 12 MiB" in helps
    assert "optimizer with less state" in helps
    assert "smaller batch or smaller images" in does_not


def test_the_part_of_a_card_that_seems_unused():
    said = told(text=STYLEGAN)
    assert "901 MiB that PyTorch did not reserve is not spare" in said
    assert "830 MiB of it is the CUDA context" in said
    assert "Next: willfit check --memory 7988MiB -- python" in said


def test_a_late_failure_is_not_blamed_on_the_desktop():
    said = told(LOGS / "07-torch111-step-5024-windows.log")
    assert "[job-too-large] It failed at step 5,024, in backward" in said
    assert "a loss or a phase starts there" in said


def test_a_giant_request_that_does_not_move(write):
    before, after = write(LUDWIG, "wide.log"), write(LUDWIG, "narrow.log")
    said = told(before, after)
    assert "The figures did not move" in said
    assert "it is not the one in force" in said
    assert "One tensor is too large: it takes 10.99 GiB" in said
    assert "fraction or memory growth: they only cap" in said.partition("Will not")[2]
    halved = willfit.explain(before, after, text=LUDWIG.replace("10.99", "5.49"))
    assert [each.figures_moved for each in [*halved.earlier, halved]] == [None, False, True]
    assert "from 10.99 GiB to 5.49 GiB" in halved.comparison


def test_logs_without_figures_are_not_said_to_be_the_same():
    log = LOGS / "28-torch28-accelerator-error.log"
    assert willfit.explain(log, log).figures_moved is None


def test_the_cudnn_handle_and_the_harmless_warning():
    warning = (LOGS / "44-tf-benign-not-a-failure.log").read_text()
    assert told(text=warning).startswith("This warning is harmless: nothing failed.")
    said = told(text=warning + "could not create cudnn handle: CUDNN_STATUS_INTERNAL_ERROR")
    assert "pool, which most likely left it no room" in said
    assert "TF_FORCE_GPU_ALLOW_GROWTH=true" in said
    assert "nvidia-smi: it shows the pool, not what the job needs" in said
    assert "warnings about memory are harmless" in said


def test_a_child_of_a_pipeline_is_named_despite_later_errors():
    """The figures are from github.com/princeton-vl/RAFT/issues/180."""
    said = told(
        text="Traceback (most recent call last):\n"
        '  File "exhaustive_raft.py", line 9, in <module>\n'
        '  File "core/raft.py", line 107, in forward\n  File "core/corr.py", line 60, in corr\n'
        + old_message("12.36 GiB", "23.65 GiB", "12.65 GiB", "8.50 GiB", "13.01 GiB")
        + 'Traceback (most recent call last):\n  File "filter.py", line 3, in <module>\n'
        "FileNotFoundError: flow.npy"
    )
    assert "corr.py:60" in said
    assert "half an image's side a sixteenth" in said
    assert "Training settings, unless exhaustive_raft.py reads them" in said
    assert "-- python exhaustive_raft.py" in said


def test_json_has_the_facts_and_its_parts_fill_the_card():
    explained = cli("explain", "--json", "-", input=STYLEGAN)
    report = json.loads(explained.stdout)
    assert (report["format"], report["cause"]) == (1, "job-too-large")
    assert report["requested_bytes"] == 128 * MiB
    assert sum(report["parts"].values()) == report["capacity_bytes"]
    assert report["advice"][0] in one_line(explained.stderr)


def test_a_logs_text_stays_text():
    frame = 'File "a b;$(x).py", line 1, in <module>\n  print("[bold]\x07\x1b]0;title\x07")\n'
    said = told(text=frame + STYLEGAN)
    assert 'print("[bold]?")' in said
    assert "-- python 'a b;$(x).py'" in said


def test_the_bar_survives_a_terminal_without_unicode():
    explained = cli("explain", input=STYLEGAN, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert "#" * 40 in explained.stdout
    assert "?" not in explained.stdout


def test_it_imports_nothing_that_a_check_needs():
    """That keeps it quick, and lets it run on any system."""
    script = "import sys, willfit.cli.explain; willfit.explain; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "willfit.logs" in modules
    assert not {"willfit.launch", "willfit.analysis", "willfit.cards", "jinja2"} & set(modules)


@pytest.mark.parametrize(
    ("content", "arguments", "said"),
    [
        (b"", ["missing.log"], "No such file"),
        (b"", ["."], "Is a directory"),
        (b"", ["CUDA out of memory."], "not a file"),
        (b"\x89PNG\r\n", ["job.log"], "a picture"),
        (b"\x1f\x8b\x08\0" + b"\xff" * 40, ["job.log"], "damaged gzip"),
        (b'{"willfit":"capture"}', ["job.log"], "willfit report"),
        (b"mine", ["job.log", "--json", "job.log"], "its own file"),
    ],
    ids=range(7),
)
def test_wrong_usage_is_a_plain_error(content, arguments, said, write):
    log = write("", "job.log")
    log.write_bytes(content)
    refused = cli("explain", *arguments)
    assert refused.returncode == 2
    assert said in refused.stderr
    assert log.read_bytes() == content
