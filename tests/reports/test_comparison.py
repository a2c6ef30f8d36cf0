"""`willfit report A B`."""

import json
from pathlib import Path

from captures import capture_of, result_of, training
from conftest import cli, one_line

import willfit
from willfit.formats.capture.file import dump_capture


def save(name, stage, *arguments):
    capture = capture_of(stage, command=["python", "train.py", *arguments])
    Path(name).write_bytes(dump_capture(capture))


def test_it_says_what_changed_and_exits_as_the_later_run(write):
    save("large", training(batch=8), "--batch-size", "8")
    save("small", training(batch=1), "--batch-size", "1")
    compared = cli("report", "large", "small", "--json", "-")
    said, report = one_line(compared.stderr), json.loads(compared.stdout)
    assert (compared.returncode, cli("report", "small", "large").returncode) == (0, 1)
    assert said.startswith("Need fell by")
    assert "Before Does not fit on RTX 2060" in said
    assert "--batch-size 8 became --batch-size 1" in said
    assert (report["before"]["verdict"], report["verdict"]) == ("does-not-fit", "fits")
    kinds = {c["name"]: c for c in report["changes"] if c["group"] == "kind"}
    assert kinds["activations"]["before_bytes"] == 8 * kinds["activations"]["after_bytes"]
    assert "weights" not in kinds
    fall = report["before"]["need_bytes"] - report["need_bytes"]
    assert sum(c["before_bytes"] - c["after_bytes"] for c in kinds.values()) == fall


def test_lines_that_only_moved_are_no_change():
    before, moved = result_of(training()), result_of(training(line=30))
    assert {change.group for change in willfit.compare(before, moved).changes} == {"total"}
    changes = willfit.compare(before, result_of(training(batch=2, line=30))).changes
    assert [change.name for change in changes if change.group == "line"] == ["train.py:30"]


def test_a_run_that_stopped_early_is_not_taken_for_a_saving(write):
    failed = training(batch=1)
    failed.exit_code = 1
    save("whole", training(batch=8))
    save("failed", failed)
    compared = cli("report", "whole", "failed")
    assert compared.returncode == 3
    assert compared.stdout.startswith("The need seen fell")
    assert "[script-failed]" in compared.stdout
