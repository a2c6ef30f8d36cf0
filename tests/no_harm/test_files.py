"""The job sees its own writes, and no real file changes."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy
import pytest
import webencodings
from conftest import ROOT, MiB, cli, kinds, snapshot

import willfit
from willfit.launch.process.process_tree import is_running
from willfit.sandbox import guard, seccomp

PYTHON = sys.executable
NOBODY = {"user": 65534, "group": 65534, "extra_groups": []}


def held_back(result):
    return {(item.kind, item.subject) for item in result.held_back}


def python_for(user):
    for python in PYTHON, "/usr/bin/python3":
        try:
            probe = f"import sqlite3, sys; assert sys.version_info[:2] == {sys.version_info[:2]}"
            if subprocess.run([python, "-c", probe], cwd="/", **user).returncode == 0:
                return python
        except OSError:
            pass
    pytest.skip("no Python of this release, which NumPy was built for, that another user may run")


@pytest.mark.parametrize("as_root", [False, True])
def test_random_operations_agree_with_real_ones(as_root):
    if as_root and os.geteuid():
        pytest.skip("not root")
    user = NOBODY if os.geteuid() == 0 and not as_root else {}
    with tempfile.TemporaryDirectory() as folder:  # pytest's own are closed to other users
        os.chmod(folder, 0o777)
        for package in willfit, webencodings, numpy:  # all that `check` imports
            shutil.copytree(Path(package.__file__).parent, f"{folder}/{package.__name__}")
        for libraries in Path(numpy.__file__).parents[1].glob("numpy.libs"):
            shutil.copytree(libraries, f"{folder}/numpy.libs")
        shutil.copytree(
            ROOT / "tests/jobs", folder, dirs_exist_ok=True, copy_function=shutil.copyfile
        )
        subprocess.run(["chmod", "-R", "a+rwX", folder], check=True)
        seeds = [str(seed + 100 * as_root) for seed in range(24)]
        command = [python_for(user), "compare_file_operations.py", f"{folder}/trees", *seeds]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, **user)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith(f"{24 * 201} results agree")
    assert done.stdout.endswith("user 0\n") == as_root


def test_native_writers_read_back_their_own_files(check, write, tmp_path, monkeypatch):
    for name in "best.pt", "model.safetensors", "home/.settings", "data/labels.cache", "old/a.pt":
        write("real", name)
    (tmp_path / "linked").symlink_to(tmp_path / "data")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    source = """
        import h5py, numpy, os, shutil, sqlite3, subprocess, tempfile, safetensors.torch as st
        weights = {"w": torch.arange(6.0).cuda()}
        torch.save(weights, "best.pt")
        assert torch.load("best.pt", mmap=True)["w"].tolist()[5] == 5
        st.save_file(weights, "model.safetensors")
        assert st.load_file("model.safetensors")["w"][5] == 5
        with h5py.File("data/new.h5", "w") as file:
            file["x"] = [1, 2]
        assert h5py.File("linked/new.h5")["x"][1] == 2
        numpy.memmap("linked/labels.cache")[:] = ord("x")
        assert open("data/labels.cache").read() == "xxxx"
        database = sqlite3.connect("runs.db")
        database.executescript("pragma journal_mode=wal; create table t(x); insert into t values(7)")
        assert sqlite3.connect("runs.db").execute("select x from t").fetchone() == (7,)
        subprocess.run("echo child > ~/.settings", shell=True, env={"HOME": os.environ["HOME"]})
        assert open(os.path.expanduser("~/.settings")).read() == "child\\n"
        shutil.rmtree("old")
        with tempfile.TemporaryDirectory() as folder:
            open(folder + "/f.c", "w").write("int f(void) { return 42; }")
            subprocess.run(["cc", "-shared", "f.c", "-o", "f.so"], cwd=folder, check=True)
            assert __import__("ctypes").CDLL(folder + "/f.so").f() == 42
    """  # noqa: E501
    check("")
    before = snapshot(tmp_path)
    result = check(source)
    after = snapshot(tmp_path)
    del before[tmp_path / "job.py"], after[tmp_path / "job.py"]
    assert result.verdict == "fits", result.output
    assert after == before
    assert held_back(result) >= {
        ("changed", f"{tmp_path}/best.pt"),
        ("changed", f"{tmp_path}/data/labels.cache"),
        ("changed", f"{tmp_path}/home/.settings"),
        ("created", f"{tmp_path}/data/new.h5"),
        ("deleted", f"{tmp_path}/old/"),
    }


def test_shared_memory_sockets_and_blocked_signals_work(write):
    real = Path(tempfile.mkstemp(dir="/dev/shm")[1])
    write(
        f"""
        import multiprocessing, os, signal, socket, threading
        from multiprocessing import shared_memory
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        signal.signal(signal.SIGSYS, signal.SIG_IGN)
        with multiprocessing.Manager() as manager:
            assert manager.dict(a=1)["a"] == 1
        memory = shared_memory.SharedMemory(create=True, size=9)
        memory.buf[0] = 5
        same = shared_memory.SharedMemory(memory.name)
        assert same.buf[0] == 5
        memory.unlink()
        os.mkfifo("pipe")
        threading.Thread(target=lambda: open("pipe", "w").write("through")).start()
        os.unlink("{real}")
        socket.socket(socket.AF_UNIX).bind("socket")
        print(open("pipe").read(), sorted(os.listdir()), file=open("/dev/stderr", "w"))
        """
    )
    try:
        result = willfit.check([PYTHON, "job.py"], gpu="T4")
    finally:
        real.unlink()  # raises if the job really deleted it
    assert result.output == "through ['job.py', 'pipe', 'socket']\n"
    assert os.listdir() == ["job.py"]


def test_a_program_without_the_library_changes_nothing(write, tmp_path):
    write('#include <stdio.h>\nint main(void) { return remove("best.pt"); }', "static.c")
    write("real", "best.pt")
    subprocess.run(["cc", "-static", "static.c", "-o", "static"], check=True)
    before = snapshot(tmp_path)
    direct = willfit.check(["./static"], gpu="T4")
    child = willfit.check(["sh", "-c", "./static"], gpu="T4")
    assert snapshot(tmp_path) == before
    assert "signal 31" in direct.gaps[0].text
    assert "static is linked statically" in child.gaps[0].text


@pytest.mark.parametrize("call", ['remove("best.pt")', 'puts("only prints")'])
def test_a_job_that_goes_on_without_such_a_program_gets_no_verdict(check, write, call):
    write(f"#include <stdio.h>\nint main(void) {{ {call}; }}", "static.c")
    subprocess.run(["cc", "-static", "static.c", "-o", "static"], check=True)
    result = check("import subprocess; subprocess.run('./static'); torch.ones(1).cuda()")
    assert [gap.kind for gap in result.gaps] == ["refused"] * ("remove" in call)


def test_a_job_cannot_submit_itself_to_a_cluster(write, tmp_path):
    write("#!/bin/sh\necho submitted", "bin/sbatch").chmod(0o755)
    result = willfit.check(["sh", "-c", f"PATH={tmp_path}/bin sbatch job.sh || true"], gpu="T4")
    assert "submitted" not in result.output
    assert kinds(result.gaps) == ["runs-elsewhere"]


def test_only_an_allowed_folder_is_let_through(write, tmp_path):
    write("real", "outside")
    write("real", "kept/old")
    (tmp_path / "kept/link").symlink_to("../outside")
    script = "echo new > kept/a; mv kept/a kept/b; rm kept/old; echo new > kept/link; touch kept2"
    script += "; mkdir made; echo new > made/c; ln outside kept/hard; cp made/c kept/hard"
    willfit.check(["sh", "-c", script], gpu="T4", allow_write=["kept", "made"])
    files = {
        str(p.relative_to(tmp_path)): p.read_text() for p in tmp_path.rglob("*") if p.is_file()
    }
    new = dict.fromkeys(["kept/b", "kept/hard", "made/c"], "new\n")
    assert files == {"outside": "real", "kept/link": "real", **new}


def test_where_it_cannot_protect_it_refuses_and_names_the_flag(write, monkeypatch):
    # To an empty filter, a kernel answers as one without filters does.
    monkeypatch.setattr(seccomp, "filter_code", lambda files, network: b"")
    write("real", "best.pt")
    command = ["sh", "-c", "echo garbage > best.pt"]
    with pytest.raises(willfit.UsageError, match=r"seccomp.*--unprotected"):
        willfit.check(command, gpu="T4")
    assert Path("best.pt").read_text() == "real"
    assert not willfit.check(command, gpu="T4", unprotected=True).protected
    assert Path("best.pt").read_text() == "garbage\n"


def test_garbage_checkpoints_take_no_disk(check):
    result = check(
        """
        import numpy, os, safetensors.torch
        weights = {"w": torch.empty(256 << 20, dtype=torch.uint8, device="cuda")}
        torch.save(weights, "a")
        safetensors.torch.save_file(weights, "b")
        with open("c", "wb") as file:
            numpy.save(file, weights["w"].cpu().numpy())
        assert torch.load("a")["w"].shape == numpy.load("c").shape == (256 << 20,)
        for name in "abc":
            print(os.stat(name).st_size >> 20, os.stat(name).st_blocks * 512)
        """
    )
    lines = result.output.splitlines()[-3:]
    assert len(lines) == 3, result.gaps
    for line in lines:
        size, on_disk = map(int, line.split())
        assert size == 256
        assert on_disk < MiB


def test_a_job_that_fills_the_disk_is_ended(write, monkeypatch):
    plenty = shutil.disk_usage(".")
    readings = iter([plenty, plenty])
    monkeypatch.setattr(
        guard.shutil, "disk_usage", lambda _: next(readings, plenty._replace(free=0))
    )
    assert kinds(willfit.check(["sleep", "600"], gpu="T4").gaps) == ["disk-full"]


def test_temporary_space_goes_even_if_willfit_is_killed(write, tmp_path):
    temporary = tmp_path / "temporary"
    temporary.mkdir()
    script = "mkdir -p a/b; chmod 0 a/b a; rm -rf $TMPDIR/*; echo $$ > new; cat new; exec sleep 600"
    process = subprocess.Popen(
        [PYTHON, "-m", "willfit", "check", "-v", "--gpu", "T4", "sh", "-c", script],
        stderr=subprocess.PIPE,
        env=os.environ | {"TMPDIR": str(temporary)},
    )
    sleeper = int(process.stderr.readline())
    (run,) = temporary.iterdir()
    assert (run / "guard").exists()
    process.send_signal(signal.SIGKILL)
    process.communicate()
    deadline = time.monotonic() + 60
    while run.exists() and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not run.exists()
    assert not list(Path("/dev/shm").glob(run.name + "*"))
    assert not is_running(sleeper)


def test_the_report_counts_and_lists_what_was_held_back(write, tmp_path):
    write("real", "best.pt")
    command = ["--gpu", "T4", "sh", "-c", "rm best.pt; touch a b"]
    assert "Held back: 1 deletion, 2 new files." in cli("check", *command).stdout
    assert f"deleted    {tmp_path}/best.pt" in cli("check", "-v", *command).stdout
