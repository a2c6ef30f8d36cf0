"""Loops from a hostile grammar get the figures of running every step, or a gap."""

import pytest
from forks import compare_drawn

from willfit.launch.injection import PATIENCE


@pytest.mark.parametrize(("seeds", "patience"), [(range(12), PATIENCE), (range(28, 44), 0)])
def test_each_agrees_or_has_a_gap(seeds, patience, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outcomes = compare_drawn(seeds, patience)
    assert [seed for seed in seeds if outcomes[seed] == "too low"] == []
    assert list(outcomes.values()).count("agrees") >= 0.9 * len(seeds)
