"""Any command runs as it would without willfit, and none of it is missed or left behind."""

import os
import signal
import subprocess
import sys
import time
import venv

import pytest
from conftest import MiB, kinds, one_line
from hypothesis import given
from hypothesis import strategies as st

import willfit
from willfit.launch.process.process_tree import is_running
from willfit.launch.stages import stage_name

PYTHON = sys.executable
USE_CARD = "import torch\nkept = torch.empty(64 << 20, dtype=torch.uint8, device='cuda')\n"
INTROSPECT = """
import sys, __main__
print(sys.argv, sys.path, __name__, __package__, getattr(__main__, "__file__", None))
print(__spec__ and __spec__.name, sorted(vars(__main__)), sys._getframe().f_back is None)
print(getattr(sys, "customised", None), sys.gettrace(), sys.getprofile(), sys.flags)
"""


@pytest.mark.parametrize(
    "command",
    [
        [PYTHON, "tool/__main__.py", "--gpu", "a b"],
        [PYTHON, "-m", "tool", "-v"],
        [PYTHON, "tool"],
        [PYTHON, "-c", INTROSPECT],
        ["./console-script", "x"],
        ["sh", "-c", f"cd tool && PYTHONPATH=../site {PYTHON} __main__.py"],
    ],
)
def test_the_script_cannot_tell(command, write, monkeypatch):
    write(INTROSPECT, "tool/__main__.py")
    write(f"#!{PYTHON}\n{INTROSPECT}", "console-script").chmod(0o755)
    own = write("import sys; sys.customised = True", "site/sitecustomize.py")
    monkeypatch.setenv("PYTHONPATH", str(own.parent))
    plain = subprocess.check_output(command, text=True)
    assert "\nTrue None" in plain
    assert willfit.check(command, gpu="T4").output == plain


@pytest.mark.parametrize(
    "start",
    [
        "subprocess.run([sys.executable, 'child.py'], env={})",
        "os.environ.clear(); os.system(sys.executable + ' child.py')",
        "subprocess.run(['env', '-i', 'PYTHONPATH=/nowhere', sys.executable, 'child.py'])",
        "os.execve(sys.executable, [sys.executable, 'child.py'], {})",
        "subprocess.Popen([sys.executable, 'child.py'], start_new_session=True)",
    ],
)
def test_children_are_followed(start, write):
    write(USE_CARD, "child.py")
    write(f"import os, subprocess, sys\n{start}")
    result = willfit.check([PYTHON, "job.py"], gpu="T4")
    assert result.verdict == "fits", result.gaps
    assert (result.peak.stage, result.peak.where) == ("child.py", "child.py:2")


def test_workers_are_stages_only_if_they_use_the_card(check):
    result = check(
        """
        import multiprocessing
        def work():
            torch.empty(64 << 20, dtype=torch.uint8, device="cuda")
        if __name__ == "__main__":
            for method in "fork", "spawn":
                worker = multiprocessing.get_context(method).Process(target=work)
                worker.start()
                worker.join()
            loader = torch.utils.data.DataLoader(range(8), num_workers=2, persistent_workers=True)
            list(loader)
        """
    )
    assert result.verdict == "fits", result.gaps
    assert [stage.name for stage in result.stages] == ["job.py worker", "job.py worker #2"]


@pytest.mark.parametrize(
    ("child", "said"),
    [
        ("import missing_module", "exited with code 1: ModuleNotFoundError"),
        ("import os; os._exit(7)", "exited with code 7"),
        (USE_CARD + "import os; os.kill(os.getpid(), 9)", "crashed or was killed"),
    ],
)
def test_a_failed_child_counts_though_its_parent_ignores_it(child, said, write):
    write(child, "child.py")
    write(USE_CARD)
    result = willfit.check(["sh", "-c", f"{PYTHON} child.py; {PYTHON} job.py"], gpu="T4")
    assert (result.verdict, kinds(result.gaps)) == ("unknown", ["script-failed"])
    assert f"child.py {said}" in result.gaps[0].text


def test_a_killed_stage_does_not_share_the_card_with_the_next(write):
    write(
        USE_CARD.replace("64", "9000") + "import os, sys; sys.argv[1:] and os.kill(os.getpid(), 9)"
    )
    result = willfit.check(["sh", "-c", f"{PYTHON} job.py die; {PYTHON} job.py"], gpu="T4")
    assert result.verdict == "unknown"
    assert result.need_bytes == 9000 * MiB + result.overhead["context"]


def test_an_installed_programs_own_lines_are_the_users(write, tmp_path):
    write(USE_CARD, "site-packages/tool/train.py")
    write("from . import train", "site-packages/tool/__main__.py")
    command = ["env", f"PYTHONPATH={tmp_path}/site-packages", PYTHON, "-m", "tool"]
    peak = willfit.check(command, gpu="T4").peak
    assert (peak.stage, peak.where) == ("tool", "train.py:2")


def test_python_without_the_probe_is_not_said_to_fit(write):
    write(USE_CARD)
    result = willfit.check([PYTHON, "-I", "job.py"], gpu="T4")
    assert (result.verdict, kinds(result.gaps)) == ("unknown", ["no-probe"])
    assert result.peak.allocated_bytes == 64 * MiB


STUBBORN = (
    USE_CARD
    + """
import signal, subprocess, time
for number in signal.SIGINT, signal.SIGTERM:
    signal.signal(number, signal.SIG_IGN)
print("pid", subprocess.Popen(["sleep", "600"], start_new_session=True).pid)
time.sleep(600)
"""
)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_ends_the_whole_tree_and_reports(number, write, tmp_path):
    write(STUBBORN)
    (tmp_path / "temporary").mkdir()
    process = subprocess.Popen(
        [PYTHON, "-m", "willfit", "check", "-v", "--gpu", "T4", "--", PYTHON, "job.py"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"TMPDIR": str(tmp_path / "temporary")},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    sleeper = next(line for line in process.stderr if line.startswith("pid")).split()[1]
    process.send_signal(number)
    report = one_line(process.communicate(timeout=60)[0])
    assert process.returncode == 3
    assert "[interrupted]" in report
    assert "64 MiB uint8[67108864] job.py:2" in report
    assert not is_running(sleeper)
    assert not list((tmp_path / "temporary").iterdir())


def test_the_time_limit_ends_the_whole_tree():
    began = time.monotonic()
    result = willfit.check(["sh", "-c", "setsid sleep 600 & echo $!; sleep 600"], timeout=1)
    assert (result.verdict, kinds(result.gaps)) == ("unknown", ["timeout"])
    assert 1 <= result.seconds <= time.monotonic() - began
    assert not is_running(result.output.strip())


def test_work_left_running_is_not_said_to_fit(write):
    write(USE_CARD)
    result = willfit.check(["sh", "-c", f"{PYTHON} job.py; (sleep 600; true) &"], gpu="T4")
    assert (result.verdict, kinds(result.gaps)) == ("unknown", ["left-running"])


def test_the_time_limit_is_for_all_cards_together():
    printed = []
    command = ["sh", "-c", "sleep 1; echo began; sleep 600"]
    result = willfit.check(command, gpu=["T4", "L4"], timeout=3, on_output=printed.append)
    assert (result.verdict, "".join(printed)) == ("unknown", "began\n")


def test_progress_names_the_stage_the_step_and_the_answer_so_far(check):
    seen = []
    source = """
        import time
        model = nn.Linear(8, 8).cuda()
        for _ in range(3):
            model(torch.ones(8).cuda()).sum().backward()
        kept = [torch.empty(20 << 30, dtype=torch.uint8, device=gpu) for gpu in (0, 1)]
        time.sleep(1)
    """
    check(source, gpus=2, on_progress=seen.append)
    assert seen[0].peak_bytes == 0 < seen[-1].room_bytes < 20 << 30 < seen[-1].peak_bytes < 21 << 30
    assert ("job.py", 2) in {(progress.stage, progress.step) for progress in seen}


def test_an_interpreter_without_willfit_or_torch(tmp_path):
    venv.create(tmp_path / "bare", symlinks=True)
    result = willfit.check([tmp_path / "bare/bin/python", "-c", "import torch"], gpu="T4")
    assert "No module named 'torch'" in result.gaps[0].text


@given(
    options=st.lists(st.sampled_from([["-u"], ["-W", "x.py"], ["-Xdev"], ["-uOO"], ["-X", "-m"]])),
    program=st.sampled_from(
        [(["a/b.py"], "b.py"), (["-m", "p.q"], "p.q"), (["-ump"], "p"), (["-c", "x"], "python -c")]
    ),
    rest=st.lists(st.text()),
)
def test_a_stage_is_named_after_its_program(options, program, rest):
    words = [word for option in options for word in option]
    assert stage_name(["python", *words, *program[0], *rest]) == program[1]
