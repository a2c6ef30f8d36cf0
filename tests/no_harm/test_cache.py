"""What one check keeps for the next, and where."""

import os
import sys

import pytest
from conftest import snapshot

import willfit
from willfit.probe.compilers.store import Store, key_of
from willfit.protocol.cache import OFFERED_GRAPHS, UNPROVED
from willfit.sandbox.cache import cache_folder, keep_offered


@pytest.fixture
def kept(tmp_path, monkeypatch):
    monkeypatch.setenv("WILLFIT_CACHE", str(tmp_path / "cache"))
    return cache_folder()


def test_bytecode_is_kept_by_its_source_and_only_for_installed_modules(
    write, kept, tmp_path, monkeypatch
):
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "job/site-packages"), prepend=os.pathsep)
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    write("PASSWORD = 'open sesame'", "job/own.py")
    write(
        """
        import sys
        sys.addaudithook(lambda event, given: event == "compile" and print("compiled", given[1]))
        import library, own
        print("number", library.NUMBER)
        """,
        "job/job.py",
    )
    outputs = []
    for number in 1, 1, 2:
        os.utime(write(f"NUMBER = {number}", "job/site-packages/library.py"), (1, 1))
        before = snapshot("job")
        outputs.append(willfit.check([sys.executable, "job/job.py"], gpu="T4").output)
        assert f"number {number}" in outputs[-1]
        assert snapshot("job") == before
    assert ["library.py" in output for output in outputs] == [True, False, True]
    assert not any(b"sesame" in file.read_bytes() for file in kept.iterdir())


def test_a_damaged_entry_is_no_entry(kept, tmp_path):
    key = key_of("kernel")
    Store(str(tmp_path / "first"), str(kept)).offer(key, b"whole")
    keep_offered(tmp_path / "first")
    second = Store(str(tmp_path / "second"), str(kept))
    assert second.get(key) == b"whole"
    for size in 6, 0:
        os.truncate(kept / key, size)
        assert second.get(key) is None


def test_graphs_are_dropped_if_a_compiler_was_cut_short(kept, tmp_path):
    Store(str(tmp_path), str(kept), OFFERED_GRAPHS).offer(key_of("graph"), b"graph")
    (tmp_path / UNPROVED).mkdir()
    (tmp_path / UNPROVED / "1").touch()
    keep_offered(tmp_path)
    assert not list(kept.iterdir())


def test_the_oldest_entries_go_and_no_other_file(kept, tmp_path, monkeypatch):
    monkeypatch.setattr("willfit.sandbox.cache.MOST_BYTES", 2500)
    names = ["notes.txt", key_of("left by a killed check") + ".willfit-x", key_of(1), key_of(2)]
    for age, name in enumerate(names):
        (kept / name).write_bytes(bytes(1000))
        os.utime(kept / name, (age, age))
    Store(str(tmp_path), str(kept)).offer(key_of(3), bytes(1000))
    keep_offered(tmp_path)
    assert set(os.listdir(kept)) == {"notes.txt", key_of(2), key_of(3)}


def test_no_cache_is_used_that_is_off_or_that_others_can_write(kept, monkeypatch):
    kept.chmod(0o777)
    assert cache_folder() is None
    for choice in "off", "/dev/null/cache":
        monkeypatch.setenv("WILLFIT_CACHE", choice)
        assert cache_folder() is None
