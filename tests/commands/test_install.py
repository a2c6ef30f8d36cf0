"""A built wheel, in an environment without torch, checks a script in another environment."""

import json
import shutil
import subprocess
import sys
import venv

from conftest import ROOT


def test_the_wheel_checks_another_environment(tmp_path):
    source = tmp_path / "source"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "*.so", "__pycache__"))
    subprocess.run([sys.executable, "-m", "build", "-o", tmp_path, source], check=True)
    (wheel,) = tmp_path.glob("*.whl")
    tool = tmp_path / "a tool: here"  # LD_PRELOAD could not name such a path
    venv.create(tmp_path / "tool", symlinks=True)
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--target", tool, wheel]
    subprocess.run(pip, check=True)
    shutil.rmtree(source)

    start = f"import sys; sys.path.insert(0, {str(tool)!r}); from willfit.cli import main; main()"
    job = [sys.executable, ROOT / "examples/floor.py"]
    command = [tmp_path / "tool/bin/python", "-c", start, "check", "--gpu", "T4", "--json", "-"]
    report = json.loads(subprocess.check_output([*command, *job], cwd=tmp_path))
    assert (report["verdict"], report["peak"]["where"]) == ("fits", "floor.py:13")
    assert not (tool / "torch").exists()
