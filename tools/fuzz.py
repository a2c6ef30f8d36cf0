"""Fuzz a reader of users' files, and the reports made from what it reads. Needs atheris.

    python tools/fuzz.py log|capture|snapshot [-max_total_time=600] [other libFuzzer options]

Anything but an answer or a UsageError is a finding, and so is an input that takes ten seconds.
"""

import io
import random
import re
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris
from rich.console import Console

with atheris.instrument_imports(include=["willfit"]):
    import willfit
    from willfit.analysis import analyse
    from willfit.formats.capture.file import load_capture
    from willfit.reports.explanation import print_explanation
    from willfit.reports.json_report import explanation_json, json_report
    from willfit.reports.terminal import print_report
    from willfit.snapshots.writing import dump_snapshot

DATA = Path(__file__).parents[1] / "tests/data"
CAPTURE = (DATA / "format-1.json").read_bytes()
NUMBERS = [b"0", b"1", b"2", b"7", b"-1", b"1000000", b"%d" % 2**40, b"%d" % 2**62, b"9" * 20]


def explain(path: Path) -> None:
    explanation = willfit.explain(path)
    print_explanation(explanation, Console(file=io.StringIO()))
    explanation_json(explanation)


def report(path: Path) -> None:
    result = willfit.report(path, snapshot=path.with_name("written"))
    print_report(result, Console(file=io.StringIO()), verbose=True)
    json_report(result)
    result.to_html().encode()


def seeds(reader: str) -> list[bytes]:
    if reader == "log":
        formats = (DATA / "log-formats.txt").read_bytes().split(b"\n=== ")
        return formats + [log.read_bytes() for log in DATA.glob("logs/*.log")]
    if reader == "capture":
        return [CAPTURE]
    capture = load_capture(io.BytesIO(CAPTURE), "seed")
    snapshot = dump_snapshot(capture, analyse(capture))
    return [snapshot, snapshot.replace(b"\x0efree_requested", b"\x03oom")]


def mutate(data: bytes, most: int, seed: int) -> bytes:
    """Half of the time a number changes and the syntax stays, which gets past the first checks."""
    chance = random.Random(seed)
    numbers = list(re.finditer(rb"\d+", data))
    if not numbers or data.startswith(b"\x80") or chance.random() < 0.5:
        return atheris.Mutate(data, most)
    start, end = chance.choice(numbers).span()
    return (data[:start] + chance.choice(NUMBERS) + data[end:])[:most]


def main() -> None:
    reader, *options = sys.argv[1:]
    verbs = {"log": [explain], "capture": [report], "snapshot": [explain, report]}[reader]
    with tempfile.TemporaryDirectory() as folder:
        corpus, path = Path(folder, "corpus"), Path(folder, "input")
        corpus.mkdir()
        for index, seed in enumerate(seeds(reader)):
            (corpus / str(index)).write_bytes(seed)

        def try_input(data: bytes) -> None:
            path.write_bytes(data)
            for verb in verbs:
                with suppress(willfit.UsageError):
                    verb(path)

        arguments = [sys.argv[0], str(corpus), "-max_total_time=600", "-timeout=10", *options]
        atheris.Setup(arguments, try_input, custom_mutator=mutate)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
