"""The bare card: willfit's own C library with no probe, guard or analysis."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from willfit.analysis.verdict import card_spec
from willfit.cards import find_card
from willfit.launch.injection import environment, install_card

CARD = "RTX 3090"


@contextmanager
def bare_card() -> Iterator[dict[str, str]]:
    """The variables with which a command runs on it."""
    with tempfile.TemporaryDirectory() as directory:
        install_card(Path(directory), card_spec(find_card(CARD)))
        yield environment(Path(directory))
