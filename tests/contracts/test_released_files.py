"""Files that a release saved open, whole, in every later one.

Each folder has what that commit's `check -o` and `fix -o` wrote, and what its `--json` reported.
"""

import gzip
import json

import pytest
from conftest import ROOT, kinds

import willfit
from willfit.formats.capture.file import dump_capture, load_capture
from willfit.formats.plan import dump_plan, load_plan
from willfit.protocol.records.marks import MARKS
from willfit.reports.json_report import json_report

CAPTURES = sorted(ROOT.glob("tests/data/release-*/*.willfit"))
PLANS = sorted(ROOT.glob("tests/data/release-*/plan.json"))


def opened(path):
    with path.open("rb") as file:
        return load_capture(file, path.name)


def lost(old, new, place=""):
    """The places of the old values that the new ones lack. They may have more keys."""
    if isinstance(old, dict):
        return [at for key in old for at in lost(old[key], new.get(key), f"{place}.{key}")]
    if isinstance(old, list) and len(old) == len(new):
        return [at for pair in zip(old, new, strict=True) for at in lost(*pair, f"{place}[]")]
    return [] if old == new else [place]


@pytest.mark.parametrize("path", CAPTURES, ids=lambda path: path.stem)
def test_a_capture_is_saved_again_with_nothing_lost(path):
    saved, again = (
        gzip.decompress(data) for data in (path.read_bytes(), dump_capture(opened(path)))
    )
    assert lost(json.loads(saved), json.loads(again)) == []


@pytest.mark.parametrize("path", CAPTURES, ids=lambda path: path.stem)
def test_a_capture_gives_the_answer_that_it_gave(path):
    result = willfit.report(path)
    report = json.loads(json_report(result))
    report |= {key: kinds(getattr(result, key)) for key in ("findings", "gaps", "assumptions")}
    assert lost(json.loads(path.with_name("reported.json").read_text())[path.stem], report) == []


def test_the_captures_have_every_kind_of_mark_that_was_released():
    stages = [stage for path in CAPTURES for run in opened(path).runs for stage in run.stages]
    found = {key for key, kind in MARKS.items() if any(stage.marked(kind) for stage in stages)}
    assert found >= {
        *("skips", "largest_batches", "guesses", "unbounded"),
        *("scratch", "recurrent", "convolved", "pool_ends"),
    }
    for field in "private", "packed", "communicators":
        assert any(getattr(stage.use, field) for stage in stages), field


@pytest.mark.parametrize("path", PLANS, ids=lambda path: path.parent.name)
def test_a_plan_is_saved_again_as_it_was(path):
    assert dump_plan(load_plan(str(path))) == path.read_bytes()


def test_a_field_of_a_later_release_rules_out_fits(tmp_path):
    path = ROOT / "tests/data/release-4b09d31/plain.willfit"
    document = json.loads(gzip.decompress(path.read_bytes()))
    for value, verdict in ([], "fits"), (["a warning"], "unknown"):
        document["runs"][0]["stages"][0]["from_the_future"] = value
        (tmp_path / "later.willfit").write_text(json.dumps(document))
        result = willfit.report(tmp_path / "later.willfit")
        assert (result.verdict, kinds(result.gaps)) == (verdict, ["unknown-note"] * len(value))
