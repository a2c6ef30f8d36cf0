"""%%willfit, in a real IPython shell."""

import pytest
from conftest import ROOT, GiB, one_line
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

import willfit


@pytest.fixture
def shell(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    config = Config({"HistoryManager": {"enabled": False}})
    shell = InteractiveShell.instance(config=config)
    shell.run_cell("%load_ext willfit")
    yield shell
    shell.restore_sys_module_state()
    InteractiveShell.clear_instance()


def test_a_cell_is_checked_and_changes_nothing(shell, write):
    write("SIZE = 2**31", "settings.py")
    kept = write("mine", "model.pt")
    result = shell.run_cell(
        '%%willfit --gpu "RTX 2060" --html cell.html\nimport torch, settings\n'
        "open('model.pt', 'w').close()\nx = torch.ones(settings.SIZE, device='cuda')"
    ).result
    assert (result.verdict, result.first_failure.requested_bytes) == ("does-not-fit", 8 * GiB)
    assert result.first_failure.where == "cell.py:4"
    assert (kept.read_text(), "x" in shell.user_ns) == ("mine", False)
    assert "Does not fit" in kept.with_name("cell.html").read_text()
    shown = result._repr_mimebundle_()
    assert "Fits on" in shown["text/plain"]
    assert "Next:" not in shown["text/plain"]  # `fix` cannot take a cell, and no card is in doubt


def test_a_cell_that_needs_the_notebooks_variables_is_told_so(shell):
    shell.run_cell("model = 1")
    result = shell.run_cell("%%willfit --gpu T4\nprint(model)").result
    assert result.verdict == "unknown"
    assert "The cell runs alone" in one_line(result._repr_mimebundle_()["text/plain"])


@pytest.mark.parametrize(
    ("cell", "said"),
    [
        ("%%willfit --gpu RTX 3060\npass", "in quotes"),
        ("%%willfit --colour\npass", "No such option"),
        ('%%willfit --gpu "T4\npass', "quotation"),
        ("%%willfit --gpu voodoo\npass", "voodoo"),
        ("%%willfit\npass\n!pip list", "Line 3 of the cell is not plain Python"),
    ],
)
def test_wrong_usage_is_a_plain_error(cell, said, shell, capsys):
    assert not shell.run_cell(cell).success
    printed = capsys.readouterr()
    assert said in printed.err
    assert "Traceback" not in printed.out + printed.err


def test_an_explanation_displays_itself(shell):
    explanation = willfit.explain(ROOT / "tests/data/logs/04-torch14-other-process-notebook.log")
    formatter = shell.display_formatter
    formatter.active_types = formatter.format_types
    shown, _ = formatter.format(explanation)
    assert shown["text/plain"].startswith("Something else holds the card")
    assert "&lt;ipython-input-7" in shown["text/html"]
