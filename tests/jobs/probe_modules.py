"""Loads willfit's modules as `sitecustomize.py` does in a job: by path, as `_willfit`."""

import importlib
import sys
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2] / "src/willfit"

package = sys.modules["_willfit"] = type(sys)("_willfit")
package.__path__ = [str(SOURCE)]


def load(name):
    return importlib.import_module(f"_willfit.{name}")


def load_all(folder):
    paths = sorted(path.relative_to(SOURCE) for path in (SOURCE / folder).rglob("*.py"))
    names = (".".join(path.with_suffix("").parts).replace(".__init__", "") for path in paths)
    return [load(name) for name in names]
