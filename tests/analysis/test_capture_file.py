"""Captures open whole, or are refused with the reason."""

import gzip
import io
import json

import pytest
from conftest import ROOT
from rich.console import Console

import willfit
from willfit.analysis import analyse
from willfit.formats.capture import file as capture_file
from willfit.formats.capture.file import dump_capture, load_capture
from willfit.reports.json_report import json_report
from willfit.reports.terminal import print_report

SAVED = ROOT / "tests/data/format-1.json"
TEXT = SAVED.read_bytes()


def load(data):
    return load_capture(io.BytesIO(data), "job.willfit")


def test_format_1_opens_whole():
    saved, again = json.loads(TEXT), json.loads(gzip.decompress(dump_capture(load(TEXT))))

    def within(old, new):
        if isinstance(old, dict):
            return all(within(value, new[key]) for key, value in old.items())
        return (
            len(old) == len(new) and all(map(within, old, new)) if type(old) is list else old == new
        )

    assert within(saved, again)
    result = willfit.report(SAVED)
    assert (result.verdict, result.peak.where, result.peak.step) == ("fits", "job.py:6", 1)
    assert result.peak.parts["weights"] == 64 * 64 * 3 * 3 * 4


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (b"", "not a willfit capture"),
        (b"[" * 100_000, "not a willfit capture"),
        (gzip.compress(TEXT)[:-20], "cut short"),
        (b'{"format": 1, "verdict": "fits"}', "a report from --json"),
        (b'{"willfit": "capture", "format": 2}', "newer willfit"),
        (b'{"willfit": "capture", "format": 1}', "`command` is missing"),
    ],
    ids=range(6),
)
def test_a_bad_file_is_refused_with_the_reason(data, said):
    with pytest.raises(willfit.UsageError, match=said):
        load(data)


def test_a_capture_that_unpacks_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(capture_file, "LARGEST_CAPTURE", 1 << 20)
    with pytest.raises(willfit.UsageError, match="larger than any capture"):
        load(gzip.compress(b" " * (2 << 20)))


def places(holder):
    """Every field, and the first two items of every list, as the container and the key."""
    keys = holder if isinstance(holder, dict) else range(min(len(holder), 2))
    for key in keys:
        yield holder, key
        if isinstance(holder[key], dict | list):
            yield from places(holder[key])


@pytest.mark.parametrize("damage", [None, 0, -1, 1, 3, 2**62, 1e308, "", "\ud800", [], {}, True])
def test_a_damaged_capture_is_refused_or_reported_but_never_crashes(damage):
    document = json.loads(TEXT)
    for holder, key in places(document):
        sound, holder[key] = holder[key], damage
        damaged = json.dumps(document).encode()
        holder[key] = sound
        try:
            result = analyse(load(damaged))
        except willfit.UsageError as error:
            assert "job.willfit" in str(error)
        else:
            print_report(result, Console(file=io.StringIO()), verbose=True)
            assert json.loads(json_report(result))["floor_bytes"] <= result.need_bytes
