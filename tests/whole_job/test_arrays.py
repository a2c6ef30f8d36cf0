"""The quick division by which conditions are predicted, against Python's own."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from willfit.probe.cover.predict.arrays import floats, floor_divide, remainder

COUNTS = st.integers(-(1 << 45), 1 << 45)
DIVISORS = st.integers(-(10**9), 10**9).filter(bool) | st.sampled_from([0.1, -2.5, 1e-3])


@settings(derandomize=True)
@given(st.lists(COUNTS, min_size=1), DIVISORS)
def test_division_is_pythons(counts, divisor):
    counts = [*counts, *(count // divisor * divisor - 1 for count in counts)]
    for by in floats(divisor), np.full(len(counts), divisor):
        assert floor_divide(floats(counts), by).tolist() == [each // divisor for each in counts]
        assert remainder(floats(counts), by).tolist() == [each % divisor for each in counts]
