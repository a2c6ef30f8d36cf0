"""Whatever the API returns is of its public class, down to the results inside it."""

import pickle
from dataclasses import replace

from captures import capture_of, training
from conftest import ROOT

import willfit
from willfit.analysis import analyse
from willfit.logs import explain_logs
from willfit.public.ran import public_ran
from willfit.running.job import Ran

LOG = ROOT / "tests/data/logs/16-torch24-ranks-split-number.log"


def assert_public(public, *values):
    for value in values:
        assert type(value) is public
        assert repr(value).startswith(f"{public.__name__}(")
        assert pickle.loads(pickle.dumps(value)) == value == replace(value)


def test_what_check_report_and_compare_return(tmp_path):
    checked = willfit.check(["true"], gpu="T4", save=tmp_path / "capture")
    comparison = willfit.compare(checked, tmp_path / "capture")
    assert_public(willfit.Comparison, comparison)
    assert_public(willfit.Result, checked, comparison.before, comparison.after)
    assert willfit.report(tmp_path / "capture") == comparison.after


def test_what_fix_returns():
    fixes = willfit.fix(["true"], gpu="T4")
    assert_public(willfit.Fixes, fixes)
    assert_public(willfit.Result, fixes.check)


def test_what_explain_returns():
    explanation = willfit.explain(LOG, LOG)
    assert_public(willfit.Explanation, explanation, *explanation.earlier)
    assert explanation.earlier == [willfit.explain(LOG)]


def test_what_run_returns():
    report = analyse(capture_of(training()))
    ran = public_ran(Ran(1, started=True, report=report, explanation=explain_logs(LOG)))
    assert_public(willfit.Ran, ran, public_ran(Ran(0, started=True)))
    assert_public(willfit.Result, ran.report)
    assert_public(willfit.Explanation, ran.explanation)
