"""The card, the probe, the reader and the manual agree on what protocol/ declares."""

import importlib
import pkgutil
import re
import subprocess
import sys
from dataclasses import fields
from typing import get_args

import pytest
from conftest import ROOT, kinds

import willfit
from willfit.formats.capture import Stage
from willfit.formats.journal.reader import Account
from willfit.protocol import records, remarks
from willfit.protocol.kinds import NoteKind
from willfit.protocol.settings import CardSettings

MODULES = [f"{records.__name__}.{each.name}" for each in pkgutil.iter_modules(records.__path__)]
DECLARED = [
    kind
    for name in MODULES
    for kind in vars(importlib.import_module(name)).values()
    if hasattr(kind, "_fields") and kind.__module__ == name
]
RECORDS = {kind.__name__: kind for kind in DECLARED}
C_SOURCE = "".join(path.read_text() for path in ROOT.glob("src/willfit/virtual/c/**/*.c"))


def test_every_record_has_a_name_of_its_own_and_a_reader():
    assert len(RECORDS) == len(DECLARED)
    handled = Account(Stage("job"), 0.0).handlers
    # The journal itself reads those of a fork, and a flag comes inside its parser.
    assert RECORDS.keys() - handled.keys() == {"ForkBegan", "ForkEnded", "Flag"}


def test_the_card_writes_only_declared_records_with_all_their_fields():
    lines = re.findall(r'"\[\\"(\w+)\\"(.*?)\](?:\\n)?"[,)]', C_SOURCE)
    assert len(lines) == C_SOURCE.count('"[\\"') > 20
    for name, rest in lines:
        shapes = 4 * (name == "ConvolutionRun")  # they come as one text
        assert rest.count(",") + shapes == len(RECORDS[name]._fields), name


def test_the_card_makes_only_declared_notes():
    made = re.findall(r"\bnote\((?!const)(.*?),", C_SOURCE)
    assert len(made) > 8
    assert set(made) <= {f'"{kind}"' for kind in get_args(NoteKind)}


def test_the_card_reads_its_settings_by_their_names():
    source = (ROOT / "src/willfit/virtual/c/core/card.c").read_text()
    assert re.findall(r'\\"(\w+)\\": ', source) == [field.name for field in fields(CardSettings)]


def test_a_record_that_is_not_declared_rules_out_fits(check):
    result = check("""
        import ctypes
        torch.zeros(1, device="cuda")
        ctypes.CDLL("libcuda.so.1").willfit_journal(b'["Misspelt", 1]\\n')
    """)
    assert (result.verdict, kinds(result.gaps)) == ("unknown", ["unknown-note"])


def test_mypy_fails_on_each_misspelling(write):
    pytest.importorskip("mypy")
    opening = """
from willfit.analysis.result import Remark
from willfit.formats.capture import Stage
from willfit.probe.runtime.session import Session
from willfit.protocol.records import places
def use(session: Session, stage: Stage, remark: Remark) -> None:
"""
    pairs = [
        ('session.write(places.Noted("read"))', ("Noted", "Notted")),
        ('session.write(places.Noted("read"))', ("read", "raed")),
        ("session.write(places.StepBegan(number=1))", ("number", "numbr")),
        ("print(session.settings.timeout)", ("timeout", "time_out")),
        ('Remark("late-peak", "")', ("late-peak", "late-peek")),
        ('print(remark.kind == "timeout")', ("timeout", "time-out")),
        ('stage.noted("stuck")', ("stuck", "stuk")),
    ]
    lines = [f"    {line}\n    {line.replace(*slip)}\n" for line, slip in pairs]
    write(opening + "".join(lines))
    mypy = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "job.py"]
    variables = {"MYPYPATH": willfit.__path__[0] + "/.."}
    said = subprocess.run(mypy, capture_output=True, text=True, env=variables).stdout
    failed = sorted({int(line) for line in re.findall(r"^job.py:(\d+): error", said, re.MULTILINE)})
    assert failed == [7 + 2 * index for index in range(len(pairs))], said


@pytest.mark.parametrize("heading", ["Finding", "Gap", "Assumption"])
def test_the_manual_explains_every_kind_of_remark(heading):
    page = (ROOT / "docs/reference/findings.md").read_text()
    section = page.partition(f"\n## {heading}s\n")[2].partition("\n## ")[0]
    slugs = re.findall(r"`([a-z-]+)`", "".join(re.findall(r"^\|(.*?)\|", section, re.MULTILINE)))
    assert sorted(slugs) == sorted(get_args(getattr(remarks, heading)))
