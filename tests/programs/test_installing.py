"""Each way of installing that the README and the docs give, from a copy of the tree.

The first command and the image each download PyTorch, and take about 6 GB for a while.
"""

import os
import re
import shutil
import subprocess
import sys

import pytest
from conftest import ROOT

README = (ROOT / "README.md").read_text()
FIRST_SCREEN = re.search(r"^    (python3 -m venv .*?)\n\n```\n(.*?)```", README, re.M | re.S)


@pytest.fixture
def clone(tmp_path, monkeypatch):
    folder = tmp_path / "clone"
    shutil.copytree(
        ROOT, folder, ignore=shutil.ignore_patterns(".git", ".venv", "*.so", ".*_cache")
    )
    monkeypatch.chdir(folder)
    yield folder
    shutil.rmtree(folder)


def shell(command, **variables):
    options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
    return subprocess.run(command, shell=True, env=os.environ | variables, **options)


def test_the_first_command_prints_what_the_readme_shows(clone):
    command, shown = FIRST_SCREEN.groups()
    (clone / "release.txt").write_text("torch==2.14.1")  # whose figures are shown
    done = shell(command, PIP_CONSTRAINT="release.txt")
    assert done.returncode == 1, done.stderr
    assert done.stdout[done.stdout.index("Does not fit") :].split() == shown.split()


def test_pipx(clone):
    (command,) = re.findall(r"`(pipx install .*?)`", README)
    homes = {f"PIPX_{name}": str(clone / name) for name in ("HOME", "BIN_DIR", "MAN_DIR")}
    installed = shell(f"{sys.executable} -m {command}", **homes)
    assert installed.returncode == 0, installed.stderr
    checked = shell(f"BIN_DIR/willfit check --gpu T4 -- {sys.executable} examples/train.py")
    assert checked.stdout.startswith("Fits on T4"), checked.stdout + checked.stderr


def test_the_image(clone):
    if shell("docker info").returncode:
        pytest.skip("needs a Docker engine")
    commands = re.findall(
        r"^    (docker .*)", (ROOT / "docs/reference/recipes.md").read_text(), re.M
    )
    name = f"willfit-test-{os.getpid()}"  # an image of the user's own is left alone
    build, run = (command.replace(" willfit ", f" {name} ") for command in commands)
    (clone / "train.py").write_text(
        "import timm, torch\n"
        "model = timm.create_model('resnet50').cuda()\n"
        "model(torch.ones(32, 3, 224, 224).cuda()).sum().backward()\n"
        "torch.save(model.state_dict(), 'train.py')\n"
    )
    try:
        built = shell(build)
        assert built.returncode == 0, built.stdout + built.stderr
        checked = shell(run)
    finally:
        shell(f"docker rmi {name}")
    need = re.match(r"Fits on T4 .*: it needs ([\d.]+) GiB", checked.stdout)
    assert need and 2.6 < float(need[1]) < 3.2, checked.stdout + checked.stderr
    assert (clone / "train.py").read_text().startswith("import timm")
