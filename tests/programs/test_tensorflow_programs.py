"""TensorFlow's other front ends and releases, and programs from PyPI. docs/evidence.md has the
environments: WILLFIT_XLA_PYTHON, WILLFIT_TF1_PYTHON and WILLFIT_KERAS_TORCH_PYTHON."""

import json
import os
import sqlite3
from pathlib import Path

import numpy as np
import pytest
from conftest import GiB, MiB, kinds
from PIL import Image

import willfit
from willfit.analysis.verdict import card_spec

# The weights are 64 MiB, and each of the two activations 128.
KERAS = """
    import numpy as np
    import {module} as keras
    layers = [keras.layers.Dense(4096, "tanh", use_bias=False), keras.layers.Activation("tanh")]
    model = keras.Sequential([keras.Input((64, 4096)), *layers, keras.layers.Dense(1)])
    model.compile("adam", "mse", metrics=["mae"], jit_compile=False)
    x, y = np.zeros((128, 64, 4096), "float32"), np.zeros((128, 64, 1), "float32")
    model.train_on_batch(x, y)
    batches = ((x, y) for _ in range(10**9))
    model.fit(batches, steps_per_epoch=200, epochs=50, validation_data=(x, y), verbose=0)
    model.evaluate(x, y, verbose=0)
    print("predicted", model.predict(x, verbose=0).shape)
"""

SESSION = """
    import numpy as np
    import tensorflow.compat.v1 as tf
    tf.disable_v2_behavior()
    x, step = tf.placeholder(tf.float32, (None, 4096)), tf.train.get_or_create_global_step()
    with tf.variable_scope("hidden"):
        hidden = tf.tanh(x @ tf.get_variable("weights", (4096, 4096)))
    hidden = tf.cond(step > 10**6, lambda: hidden @ tf.ones((4096, 4096)), lambda: hidden)
    train = tf.train.AdamOptimizer().minimize(tf.reduce_mean(hidden), step)
    config = tf.ConfigProto(gpu_options={"per_process_gpu_memory_fraction": 0.5})
    with tf.Session(config=config) as s:
        s.run(tf.global_variables_initializer())
        for index in range(5000):
            s.run(train, {x: np.zeros((16384 if index == 4000 else 8, 4096), "float32")})
"""

# Segmentation with dilated convolutions, evaluated at batch 1.
ESTIMATOR = """
    import argparse
    import tensorflow as tf
    parser = argparse.ArgumentParser()
    parser.add_argument("--batch_size", type=int, default=4)

    def model(features, labels, mode):
        x = features
        for rate in 1, 2, 4:
            x = tf.layers.conv2d(x, 64, 3, padding="same", dilation_rate=rate)
            x = tf.nn.relu(tf.layers.batch_normalization(x, training=mode == "train"))
        loss = tf.losses.sparse_softmax_cross_entropy(labels, tf.layers.conv2d(x, 21, 1))
        train = tf.train.MomentumOptimizer(0.01, 0.9).minimize(loss, tf.train.get_global_step())
        return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=train)

    def data(batch):
        sample = tf.zeros((513, 513, 3)), tf.zeros((513, 513), tf.int32)
        return tf.data.Dataset.from_tensors(sample).repeat(3 * batch).batch(batch)

    estimator = tf.estimator.Estimator(model, "model")
    estimator.train(lambda: data(parser.parse_args().batch_size))
    estimator.evaluate(lambda: data(1))
"""


def python_of(name):
    return os.environ.get(name) or pytest.skip(f"{name} is not set")


@pytest.mark.parametrize(
    ("python", "module", "backend"),
    [
        ("WILLFIT_XLA_PYTHON", "keras", "tensorflow"),
        ("WILLFIT_XLA_PYTHON", "tf_keras", "tensorflow"),
        ("WILLFIT_KERAS_TORCH_PYTHON", "keras", "torch"),
    ],
)
def test_each_keras(write, monkeypatch, python, module, backend):
    monkeypatch.setenv("KERAS_BACKEND", backend)
    write(KERAS.format(module=module))
    result = willfit.check([python_of(python), "job.py"], gpu="T4", timeout=150)
    assert result.verdict == "fits", (result.gaps, result.output)
    assert "predicted (128, 64, 1)" in result.output
    assert result.stages[0].steps_skipped > 9000
    assert (result.peak.parts["weights"] + result.peak.parts["optimizer"]) // MiB == 192
    assert 576 * MiB <= result.peak.allocated_bytes < 1300 * MiB


@pytest.mark.parametrize("python", ["WILLFIT_XLA_PYTHON", "WILLFIT_TF1_PYTHON"])
def test_a_session(write, python):
    write(SESSION)
    result = willfit.check([python_of(python), "job.py"], gpu="T4", timeout=150)
    assert [(gap.kind, gap.where) for gap in result.gaps] == [("unreached-branch", "job.py:7")]
    assert (result.peak.step, result.stages[0].steps) == (4000, 5000)
    assert result.stages[0].steps_skipped > 4900
    assert (result.peak.parts["weights"] // MiB, result.peak.parts["optimizer"] // MiB) == (64, 128)
    assert ("hidden", (16384, 4096)) in {(each.module, each.shape) for each in result.peak.largest}
    assert result.need_bytes >= 2 * result.peak.allocated_bytes


def test_large_variables_cost_no_ram(check_xla):
    result = check_xla("""
        import keras, resource
        layers = [keras.layers.Dense(16384) for _ in range(16)]
        keras.Sequential([keras.Input((16384,)), *layers])
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10)
    """)
    assert result.peak.parts["weights"] >= 15 * GiB
    assert int(result.output.split()[-1]) < 2000


def test_ludwig_is_told_of_its_first_convolution(write):
    program = Path(python_of("WILLFIT_TF1_PYTHON")).with_name("ludwig")
    write("image,kind\n" + "".join(f"0.png,k{row % 3}\n" for row in range(220)), "d.csv")
    inputs = [{"name": "image", "type": "image", "encoder": "stacked_cnn"}]
    outputs = [{"name": "kind", "type": "category"}]
    write(json.dumps({"input_features": inputs, "output_features": outputs}), "m.yaml")
    Image.fromarray(np.zeros((300, 300, 3), "uint8")).save("0.png")
    command = [program, "train", "--data_csv", "d.csv", "--model_definition_file", "m.yaml"]
    result = willfit.check(command, gpu="GTX 1080")
    assert result.verdict == "does-not-fit"
    text = next(each.text for each in result.findings if each.kind == "single-allocation")
    assert "float32[128, 256, 300, 300] in image/conv_0, takes 10.99 GiB" in text
    assert not {"A100 80 GB", "H200"} & {*result.cards_that_fit, *result.cards_unverified}


def deepdanbooru(write, python, model, limit):
    """Its command, and a card on which TensorFlow has this limit."""
    write("a\nb\nc\nd\n", "tags.txt")
    Image.new("RGB", (64, 64)).save(write("", "images/ab/ab.png"))
    with sqlite3.connect("posts.sqlite") as database:
        database.execute("create table posts(id, md5, file_ext, tag_string, tag_count_general)")
        database.executemany("insert into posts values(?, 'ab', 'png', 'a b', 30)", [[1], [2], [3]])
    project = {
        **{"image_width": 1, "image_height": 1, "minibatch_size": 1, "epoch_count": 1},
        **{"database_path": "posts.sqlite", "minimum_tag_count": 20, "optimizer": "adam"},
        **{"checkpoint_frequency_mb": 200, "console_logging_frequency_mb": 10},
        **dict.fromkeys(["rotation_range", "scale_range", "shift_range"]),
        "model": model,
    }
    write(json.dumps(project), "project.json")
    card = card_spec(willfit.gpus("GTX 1050 Ti")[0])
    in_use = card.capacity_bytes - card.context_bytes - limit - 225 * MiB
    command = [Path(python).with_name("deepdanbooru"), "train-project", "."]
    return {"command": command, "gpu": card.name, "in_use": in_use, "timeout": 1200}


def test_deepdanbooru_cannot_hold_its_weights_and_optimizer(write, xla_python):
    result = willfit.check(**deepdanbooru(write, xla_python, "resnet_custom_v2", 1331 * MiB))
    assert (result.verdict, result.gaps) == ("does-not-fit", [])
    assert result.peak.reserved_bytes == 1331 * MiB
    assert kinds(result.findings)[0] == "floor"
    assert "weights and optimizer state alone take 1.36 GiB" in result.findings[0].text


def test_only_the_optimizer_matters_to_deepdanbooru(write, xla_python):
    # Each trial traces and compiles for minutes: hence its shallower network, and only SGD.
    job = deepdanbooru(write, xla_python, "resnet_custom_v4", 600 * MiB)
    fixes = willfit.fix(**job, vary=["optimizer=sgd"], keep=["*count", "*_mb"], jobs=1)
    print(fixes.trials, fixes.settings, fixes.plans)
    effects = {effect.name: effect for effect in fixes.settings}
    for name in "minibatch_size", "image_width", "image_height":
        assert (effects[name].matters, "floor" in effects[name].why) == (False, True)
    adam, sgd = (point.need_bytes for point in effects["optimizer"].points)
    assert effects["optimizer"].matters
    assert adam - sgd > 0.9 * fixes.check.peak.parts["weights"]  # one of Adam's two copies
    assert ([plan.kind for plan in fixes.plans], fixes.exit_code) == (["card"], 1)


def test_an_estimator_gets_the_largest_batch_for_five_cards(write):
    write(ESTIMATOR)
    command = [python_of("WILLFIT_TF1_PYTHON"), "job.py"]
    cards = ["GTX 1050 Ti", "GTX 1060 6 GB", "GTX 1080", "GTX 1080 Ti", "T4"]
    batches = willfit.fix(
        command, gpu=cards, keep=["*"], vary=["batch_size"], jobs=1
    ).largest_batches
    print(batches)
    assert [(each.card, each.exact) for each in batches] == [(card, True) for card in cards]
    sizes = [each.value for each in batches]
    assert sizes == sorted(set(sizes))
    hard = willfit.check([*command, f"--batch_size={sizes[2]}"], gpu=cards[2], hard=True)
    assert (hard.first_failure, hard.gaps) == (None, [])
