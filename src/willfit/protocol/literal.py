"""`typing.Literal`, which Python 3.7 lacks. TensorFlow 1 runs on no later one."""

import sys

__all__ = ["Literal"]

if sys.version_info >= (3, 8):
    from typing import Literal
else:
    from collections import defaultdict

    Literal = defaultdict(lambda: str)
