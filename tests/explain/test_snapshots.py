"""PyTorch's memory snapshots: those that it really writes, those for its viewer, and bad ones."""

import io
import pickle
import sys

import pytest
from conftest import ROOT, GiB, MiB, cli, kinds
from hypothesis import given, settings
from hypothesis import strategies as st

import willfit
from willfit.analysis import analyse
from willfit.snapshots.reading import load_snapshot
from willfit.snapshots.unpickling import unpickle_data

CAPTURE = ROOT / "tests/data/format-1.json"


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recorded")
    options = ["--gpu", "RTX 2060", "--hard", "--no-skip", "--allow-write", folder]
    cli("check", *options, sys.executable, ROOT / "tests/jobs/recorded.py", cwd=folder)
    return folder


def load(path):
    return pickle.loads(path.read_bytes())


def test_a_snapshot_has_pytorchs_own_peaks_and_never_fits(recorded):
    allocated, reserved, _ = load(recorded / "counters.pickle")
    result = willfit.report(recorded / "whole.pickle", gpu="T4")
    assert result.peak.allocated_bytes == allocated
    assert (result.peak.reserved_bytes, result.peak.phase) == (reserved, "backward")
    assert result.peak.parts["weights"] == pytest.approx(32 * MiB, rel=0.001)
    assert result.peak.parts["optimizer"] == pytest.approx(64 * MiB, rel=0.001)
    assert result.stages[0].steps == 3
    assert (result.verdict, kinds(result.gaps), result.cards_that_fit) == (
        "unknown",
        ["snapshot"],
        [],
    )


def test_a_snapshot_of_a_failure(recorded):
    explained = willfit.explain(recorded / "failed.pickle")
    assert (explained.cause, explained.where) == ("job-too-large", "recorded.py:20")
    assert (explained.requested_bytes, explained.fatal) == (GiB, True)
    assert "recorded.py:20 5.00 GiB" in " ".join(explained.evidence)
    assert willfit.report(recorded / "failed.pickle").first_failure.where == "recorded.py:20"
    assert willfit.report(recorded / "failed.pickle", gpu="L4").verdict == "unknown"


@pytest.mark.parametrize("entries", [0, 7, 60])
def test_what_is_older_than_the_history_still_counts(entries, recorded):
    snapshot = load(recorded / "whole.pickle")
    del snapshot["device_traces"][0][: -entries or None]
    (stage,) = load_snapshot(io.BytesIO(pickle.dumps(snapshot)), "cut").runs[0].stages
    sizes = stage.allocations.block
    at_end = sum(sizes[event - 1] if event > 0 else -sizes[-event - 1] for event in stage.events)
    assert at_end == load(recorded / "counters.pickle")[2]


def test_a_written_snapshot_opens_in_pytorch_and_here(write):
    from torch.cuda import _memory_viz

    for _ in range(2):  # it may replace its own file
        assert cli("report", CAPTURE, "--snapshot", "job.pickle").returncode == 0
    with open("job.pickle", "rb") as file:
        snapshot = pickle.load(file)
    assert f"segments: {len(snapshot['segments'])}" in _memory_viz.segsum(snapshot)
    assert "cudaMalloc(" in _memory_viz.trace(snapshot)
    original, again = willfit.report(CAPTURE), willfit.report("job.pickle")
    assert again.peak.allocated_bytes == original.peak.allocated_bytes
    assert again.stages[0].reserved_bytes == original.stages[0].reserved_bytes
    assert again.peak.where == original.peak.where


class MakesFile:
    def __reduce__(self):
        return open, ("made", "w")


@pytest.mark.parametrize("verb", ["explain", "report"])
@pytest.mark.parametrize("protocol", [2, 5])
def test_a_pickle_with_a_global_is_refused_unrun(verb, protocol, write):
    path = write("", "bad.pickle")
    path.write_bytes(pickle.dumps({"segments": [MakesFile()]}, protocol))
    refused = cli(verb, path)
    assert refused.returncode == 2
    assert "Nothing in it was run" in refused.stderr
    assert not path.with_name("made").exists()


@pytest.mark.parametrize(
    "data",
    [
        b"\x80\x04}r\xff\xff\xff\xff.",  # a memo of four billion entries
        b"\x80\x04}K\x01" + b"q\0h\0\x86" * 200 + b"Ns.",  # a key of 2**200 tuples
        b"\x80\x04X\xff\xff\xff\xffabc",
        pickle.dumps({"segments": [], "device_traces": [[{}] * 3000] * 3000}),
        pickle.dumps({"segments": []}),
        pickle.dumps([1, 2]),
    ],
    ids=range(6),
)
def test_other_pickles_are_refused_at_once(data):
    with pytest.raises(willfit.UsageError, match=r"odd\.pickle"):
        load_snapshot(io.BytesIO(data), "odd.pickle")


LEAVES = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
DATA = st.recursive(
    LEAVES,
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.text(), inner),
)


@given(DATA, st.integers(2, 5))
def test_plain_data_is_read_as_pickle_reads_it(data, protocol):
    assert unpickle_data(pickle.dumps([data, data], protocol)) == [data, data]


def test_a_damaged_snapshot_is_refused_or_reported_but_never_fits(recorded):
    outcomes = set()

    @settings(max_examples=150)
    @given(st.randoms(use_true_random=False))
    def damage(chance):
        snapshot = load(recorded / "failed.pickle")
        groups = [snapshot["segments"], *[snapshot["device_traces"][0]] * 3, [snapshot]]
        values = [None, 0, -1, 2**63, "oom", [], [{}]]
        for record in chance.choices(chance.choice(groups), k=3):
            record[chance.choice(list(record))] = chance.choice(values)
        try:
            result = analyse(load_snapshot(io.BytesIO(pickle.dumps(snapshot)), "odd.pickle"))
        except willfit.UsageError as error:
            assert "odd.pickle" in str(error)
            outcomes.add("refused")
        else:
            assert result.verdict in ("unknown", "does-not-fit")
            outcomes.add("reported")

    damage()
    assert outcomes == {"refused", "reported"}
