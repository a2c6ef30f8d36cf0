"""Logs give their facts and a sound cause, however they arrive."""

import gzip
import html
import json
import re
import textwrap

import pytest
from conftest import ROOT, MiB
from hypothesis import given, settings
from hypothesis import strategies as st

import willfit
from willfit.logs import reading
from willfit.logs.messages import KINDS, PHRASES
from willfit.logs.sieve import Sieve

LOGS = sorted((ROOT / "tests/data/logs").glob("*.log"))
FACTS = ["framework", "is_oom", "fatal", "memory"]
SIZES = [f"{name}_bytes" for name in ("requested", "capacity", "allocated", "reserved", "free")]
TRACEBACK = """\
Epoch 3:  41%|████      | 412/1000 [01:03<01:30,  6.50it/s]
Traceback (most recent call last):
  File "/srv/job/train.py", line 88, in <module>
    main()
  File "/srv/job/train.py", line 61, in main
    loss.backward()
  File "/venv/lib/python3.11/site-packages/torch/_tensor.py", line 581, in backward
    torch.autograd.backward(
torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 512.00 MiB. GPU 0 has a total \
capacity of 14.75 GiB of which 120.06 MiB is free. Including non-PyTorch memory, this process has \
14.63 GiB memory in use. Of the allocated memory 14.20 GiB is allocated by PyTorch, and 210.50 MiB \
is reserved by PyTorch but unallocated.
"""


def facts(explanation):
    return [getattr(explanation, name) for name in [*FACTS, *SIZES, "cause"]]


@pytest.mark.parametrize("log", LOGS, ids=lambda log: log.stem)
def test_a_real_log(log):
    expected, found = json.loads(log.with_suffix(".json").read_text()), willfit.explain(log)
    assert found.cause in expected["causes"]
    for name in FACTS:
        assert getattr(found, name) == expected[name], name
    for name in SIZES:
        size = expected[name]
        assert getattr(found, name) == (size and pytest.approx(size, rel=0.005, abs=256)), name


def each_line(change):
    return lambda text: "\n".join(map(change, text.split("\n"))).encode()


def notebook(text):
    output = {"output_type": "error", "ename": "Error", "traceback": text.split("\n")}
    cell = {"source": ["# was: CUDA out of memory. Tried to allocate 99.00 GiB\n"]}
    return json.dumps({"cells": [cell | {"outputs": [output]}]}, indent=1).encode()


WRAPPINGS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "utf-8 with a mark": lambda text: text.encode("utf-8-sig"),
    "broken bytes": lambda text: b"\x81\xff\n" + text.encode() + b"\xe2\x96",
    "windows-1252": lambda text: f"café €\n{text}".encode("cp1252", "replace"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 without a mark": lambda text: text.encode("utf-16-le"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "gzip cut short": lambda text: gzip.compress(text.encode())[:-8],
    "json": lambda text: json.dumps({"log": text}).encode(),
    "repr": lambda text: f"RemoteError({text!r})".encode(),
    "html": lambda text: f"<pre>{html.escape(text)}</pre>".encode(),
    "no-break spaces": lambda text: text.replace(" ", "\xa0").encode(),
    "notebook": notebook,
    "quoted": each_line(lambda line: f"> {line}"),
    "ranks": each_line(lambda line: f"[rank3]: {line}"),
    "ray": each_line(lambda line: f"\x1b[36m(Worker pid=77)\x1b[0m {line}"),
    "ci": each_line(lambda line: f"2025-01-02T03:04:05.6789Z {line}"),
    "compose": each_line(lambda line: f"trainer-1  | {line}"),
    "colour": each_line(lambda line: re.sub(r"\d+\.\d+", "\x1b[1;36m\\g<0>\x1b[0m", line)),
}


@pytest.mark.parametrize("wrapping", WRAPPINGS)
def test_a_log_reads_the_same_however_it_arrives(wrapping, tmp_path):
    (tmp_path / "log").write_bytes(WRAPPINGS[wrapping](TRACEBACK))
    found = willfit.explain(tmp_path / "log")
    assert facts(found) == facts(willfit.explain(text=TRACEBACK))
    assert (found.cause, found.requested_bytes) == ("job-too-large", 512 * MiB)
    assert (found.where, found.code, found.phase) == ("train.py:61", "loss.backward()", "backward")
    assert found.step == 412


@given(st.integers(20, 200), st.booleans())
def test_it_does_not_matter_where_lines_are_wrapped(width, inside_words):
    message = TRACEBACK.splitlines()[-1]
    cut = [message[at : at + width] for at in range(0, len(message), width)]
    lines = cut if inside_words else textwrap.wrap(message, width)
    assert facts(willfit.explain(text="\n".join(lines))) == facts(willfit.explain(text=message))


def test_a_log_that_is_cut_off_gives_no_wrong_figure():
    whole = willfit.explain(text=TRACEBACK)
    cuts = [willfit.explain(text=TRACEBACK[:length]) for length in range(len(TRACEBACK))]
    for name in SIZES:
        figures = {getattr(cut, name) for cut in cuts} - {None}
        assert figures == {getattr(whole, name)}, name
    assert cuts[TRACEBACK.index("GPU 0 has")].requested_bytes == 512 * MiB


def test_spliced_logs_are_answered():
    sizes = []

    @settings(max_examples=150)
    @given(st.randoms(use_true_random=False))
    def splice(chance):
        text = "".join(chance.choice(LOGS).read_text() for _ in range(2))
        text = re.sub(r"\d+", lambda n: chance.choice([n[0]] * 6 + ["0", "9" * 20, "-1"]), text)
        start = chance.randrange(len(text))
        found = willfit.explain(text=text[:start] + text[start + chance.randrange(80) :])
        assert found.summary
        assert all(size > 0 for size in found.parts.values())
        sizes.extend(found.parts.values())

    splice()
    assert sizes


FORMATS = (ROOT / "tests/data/log-formats.txt").read_text().split("\n=== ")[1:]


@pytest.mark.parametrize("case", FORMATS, ids=range(len(FORMATS)))
def test_each_other_format(case):
    answer, _, text = case.partition("\n")
    found = willfit.explain(text=text)
    assert (
        f"{found.framework} {found.cause}{' fatal' * found.fatal} {found.requested_bytes}" == answer
    )


def test_each_kind_of_message_is_declared_once():
    names = [kind.name for kind in KINDS]
    assert sorted(names) == sorted(set(names))


@pytest.mark.parametrize("lines_before", [0, 20_161, 20_165, 60_000])
def test_a_failure_is_found_anywhere_in_a_long_log(lines_before, tmp_path):
    noise = "loss 0.1234, memory is ok\n"
    warnings = (ROOT / "tests/data/logs/44-tf-benign-not-a-failure.log").read_text() * 3000
    (tmp_path / "log").write_text(noise * lines_before + TRACEBACK + warnings + noise * 50_000)
    found = willfit.explain(tmp_path / "log")
    assert (found.requested_bytes, found.where) == (512 * MiB, "train.py:61")


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le"], ids=["whole", "only its end"])
def test_a_failure_is_found_in_the_middle_of_a_long_powershell_log(encoding, tmp_path):
    noise = "loss 0.1234, memory is ok\n" * 60_000
    (tmp_path / "log").write_text(noise + TRACEBACK + noise, encoding, newline="\r\n")
    found = willfit.explain(tmp_path / "log")
    assert (found.requested_bytes, found.where) == (512 * MiB, "train.py:61")


def test_a_log_that_unpacks_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "LARGEST_LOG", MiB)
    (tmp_path / "log").write_bytes(gzip.compress(b"\n" * 2 * MiB))
    with pytest.raises(willfit.UsageError, match="tail -c"):
        willfit.explain(tmp_path / "log")


@given(st.binary(max_size=20), st.sampled_from(PHRASES), st.binary(max_size=20))
def test_the_sieve_never_rules_out_a_phrase_that_is_there(before, phrase, after):
    sieve = Sieve([phrase.encode(), b"a phrase that is not there"])
    assert sieve.candidates(before + phrase.encode() + after) == [phrase.encode()]
