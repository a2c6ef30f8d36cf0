"""Whose code a file is."""

import pytest

from willfit.protocol.packages import installed_package

FILES = {
    "/env/lib/python3.11/site-packages/graphs/conv.py": "graphs",
    "/tmp/graphs.nn.conv_Attention_propagate_08r1kv5v.py": "graphs",
    "/tmp/train_baseline.py": "",
    "/home/me/train.v1.2_baseline.py": "",
}


@pytest.mark.parametrize("file", FILES)
def test_what_a_library_writes_from_a_template_is_its_own(file):
    assert installed_package(file) == FILES[file]
