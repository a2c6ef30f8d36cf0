"""Remedies for Keras: the same results in real arithmetic, and plans that hold on a hard card."""

import json
import re
import subprocess

import pytest
from conftest import ROOT, MiB

import willfit

# The largest difference in any variable, loss or metric after six steps.
TOLERANCE, HALF_TOLERANCE = 1e-5, 5e-3
SPLIT, NOT_SPLIT = ["plain", "pixels"], ["residual", "mixed", "transformer", "centred"]

# Each activation is 64 MiB.
DEEP = """
    import keras, numpy as np
    from keras import layers
    x = inputs = keras.Input((64, 64, 3))
    for _ in range(16):
        x = layers.Activation("tanh")({norm}(layers.Conv2D(64, 3, padding="same")(x)))
    model = keras.Model(inputs, layers.Dense(1)(layers.GlobalAveragePooling2D()(x)))
    model.compile("sgd", "mse", jit_compile={xla})
    x, y = np.zeros((192, 64, 64, 3), "uint8"), np.zeros((192, 1), "float32")
    model.fit(x, y, batch_size=64, epochs=1, verbose=0)
"""
ENGINES = [("tensorflow", True), ("tensorflow", False), ("jax", True)]


@pytest.mark.parametrize(("backend", "xla"), ENGINES)
def test_each_remedy_keeps_the_results(xla_python, monkeypatch, backend, xla):
    monkeypatch.setenv("KERAS_BACKEND", backend)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    words = [*SPLIT, *NOT_SPLIT, *([] if xla else ["noisy", "--no-xla"])]
    command = [xla_python, ROOT / "tests/jobs/keras_same_results.py", *words]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    found = json.loads(re.search(r"^found (.*)", run.stdout, re.M)[1])
    print(found)
    applied = {title: calls for title, (calls, _) in found.items() if "noisy" not in title}
    assert applied == {
        **{f"{name} recompute": ["checkpoint"] for name in SPLIT + NOT_SPLIT},
        **{f"{name} pieces": ["split"] for name in SPLIT},
        **{f"{name} both": ["checkpoint", "split"] for name in SPLIT},
    }
    for name, (_, difference) in found.items():
        assert difference <= (HALF_TOLERANCE if name.startswith("mixed") else TOLERANCE), name


def planned(command, memory):
    fixes = willfit.fix(command, gpu="T4", memory=memory, keep=["*"], jobs=1, save="plan.json")
    assert fixes.check.verdict != "fits"
    (plan,) = [each for each in fixes.plans if each.kind == "remedies"]
    assert plan.verified
    assert plan.same_results
    hard = willfit.check(command, gpu="T4", memory=memory, plan="plan.json", hard=True)
    assert (hard.first_failure, hard.gaps) == (None, [])
    print(fixes.check.peak.allocated_bytes // MiB, hard.peak.allocated_bytes // MiB, plan.changes)
    return plan, hard.peak.allocated_bytes / fixes.check.peak.allocated_bytes


@pytest.mark.parametrize(
    ("backend", "xla", "norm", "memory", "remedy"),
    [
        ("jax", True, "", "2GiB", "take each batch in"),
        ("jax", True, "layers.BatchNormalization()", "3GiB", "recompute"),
        ("tensorflow", True, "", "2GiB", "take each batch in"),
        ("tensorflow", True, "layers.BatchNormalization()", "3GiB", "recompute"),
        ("tensorflow", False, "layers.BatchNormalization()", "2GiB", "recompute"),
    ],
)
def test_a_plan_fits_a_hard_card(
    write, xla_python, monkeypatch, backend, xla, norm, memory, remedy
):
    monkeypatch.setenv("KERAS_BACKEND", backend)
    write(DEEP.format(norm=norm, xla=xla))
    plan, share = planned([xla_python, "job.py"], memory)
    assert any(remedy in change for change in plan.changes)
    assert not norm or not any("take each batch in" in change for change in plan.changes)
    assert "estimate" in plan.note
    assert share < 0.7


@pytest.mark.parametrize(
    ("job", "words"),
    [
        ("import jax.numpy as jnp; kept = [jnp.ones(1 << 26) for _ in range(25)]", "JAX have 9"),
        ("import tensorflow as tf; kept = [tf.ones(1 << 26) for _ in range(28)]", "but 512 MiB"),
    ],
)
def test_a_wider_pool_is_enough(write, xla_python, job, words):
    write(job)
    plan, share = planned([xla_python, "job.py"], "8GiB")
    assert (len(plan.changes), words in plan.changes[0], share) == (1, True, 1)


def test_the_pool_is_not_widened_if_every_kernel_is_loaded(write, xla_python, monkeypatch):
    monkeypatch.setenv("CUDA_MODULE_LOADING", "EAGER")
    write("import jax.numpy as jnp; kept = [jnp.ones(1 << 26) for _ in range(25)]")
    fixes = willfit.fix([xla_python, "job.py"], gpu="T4", memory="8GiB", keep=["*"], jobs=1)
    assert fixes.check.verdict != "fits"
    assert "remedies" not in [plan.kind for plan in fixes.plans]
