"""Trains Keras models on the CPU, plainly and then under each remedy, and prints how they differ.

python keras_same_results.py [--no-xla] MODEL...
"""

import json
import sys

import keras
import numpy as np
from keras import layers, ops
from probe_modules import load

SAMPLES, BATCH = 19, 7  # so no batch divides into pieces, and the last is short
DATA = np.random.default_rng(0)
IMAGES, TOKENS = DATA.normal(size=(SAMPLES, 6, 6, 3)), DATA.integers(0, 9, (SAMPLES, 5))
LABELS, WEIGHTS = DATA.integers(0, 3, SAMPLES), DATA.uniform(0.5, 2, SAMPLES)
LOSS = "sparse_categorical_crossentropy"


def head(x):
    return layers.Dense(3, "softmax", dtype="float32")(layers.Flatten()(x))


def residual(penalty="l2"):
    """Statistics, seeds, a shared layer, and a loss that a layer adds."""
    x = inputs = keras.Input((6, 6, 3))
    shared = layers.Dropout(0.3)
    for _ in range(2):
        y = layers.Conv2D(3, 3, padding="same", use_bias=False, activity_regularizer=penalty)(x)
        x = x + shared(ops.tanh(layers.BatchNormalization(momentum=0.5)(y)))
    return keras.Model(inputs, head(x)), IMAGES, {}


def plain():
    stack = [layers.Conv2D(4, 3, activation="tanh", kernel_regularizer="l2") for _ in range(2)]
    inputs = keras.Input((6, 6, 3))
    x = layers.BatchNormalization(trainable=False)(keras.Sequential(stack)(inputs))
    return keras.Model(inputs, head(x)), IMAGES, {"sample_weight": WEIGHTS}


def mixed():
    keras.config.set_dtype_policy("mixed_float16")
    try:
        return residual(None)  # Keras cannot add up losses of two types
    finally:
        keras.config.set_dtype_policy("float32")


def pixels():
    stack = [layers.Conv2D(3, 1, activation=name) for name in ("tanh", "tanh", "softmax")]
    return keras.Sequential([keras.Input((6, 6, 3)), *stack]), IMAGES, {"y": IMAGES.argmax(-1)}


class Block(layers.Layer):
    def __init__(self):
        super().__init__()
        self.supports_masking = True
        self.attention = layers.MultiHeadAttention(2, 4, dropout=0.2)
        self.norm = layers.LayerNormalization()

    def call(self, x):
        return self.norm(x + self.attention(x, x))


class Transformer(keras.Model):
    def __init__(self):
        super().__init__()
        self.stack = [layers.Embedding(9, 8, mask_zero=True), Block(), Block(), Block()]
        self.stack += [layers.GlobalAveragePooling1D(), layers.Dense(3, "softmax")]

    def call(self, x):
        for layer in self.stack:
            x = layer(x)
        return x


def transformer():
    return Transformer(), TOKENS, {}


def centred():
    """A layer of the script's own that mixes the samples."""
    centre = layers.Lambda(lambda x: x - ops.mean(x, axis=0))
    inputs = keras.Input((6, 6, 3))
    return keras.Model(inputs, head(centre(layers.Dense(3, "tanh")(inputs)))), IMAGES, {}


def noisy():
    """TensorFlow's own generator, which no repeat could rewind."""
    import tensorflow as tf

    noise = layers.Lambda(lambda x: x * tf.random.uniform(tf.shape(x), seed=1), lambda s: s)
    inputs = keras.Input((6, 6, 3))
    return keras.Model(inputs, head(noise(layers.Dense(3, "tanh")(inputs)))), IMAGES, {}


def compiled(name):
    keras.utils.set_random_seed(0)
    model, x, options = globals()[name]()
    optimizer = keras.optimizers.SGD(0.05, momentum=0.9)
    model.compile(optimizer, LOSS, metrics=["accuracy"], jit_compile="--no-xla" not in sys.argv)
    return model, x, {"y": LABELS, "batch_size": BATCH, "epochs": 2, "shuffle": False, **options}


def may_split(engine, name):
    model, x, options = compiled(name)
    return engine.splits_exactly(model, *map(ops.convert_to_tensor, (x, options["y"])))


def train(name):
    model, x, options = compiled(name)
    history = model.fit(x, verbose=0, **options).history
    state = [*model.variables, *model.optimizer.variables]
    return [np.array(ops.convert_to_numpy(v), float) for v in state] + [*history.values()]


def counting(module, name, calls):
    original = getattr(module, name)
    setattr(module, name, lambda *arguments: calls.append(name) or original(*arguments))


def main(names):
    expected, calls, found = {name: train(name) for name in names}, [], {}
    engine = load(f"probe.remedies.keras.{keras.backend.backend()}")
    counting(engine, "checkpoint", calls)
    counting(engine, "split", calls)
    apply = load("probe.remedies.keras").apply
    remedies = load("protocol.remedies").Remedies
    trainer = engine.trainer.Trainer
    methods = {n: vars(trainer).get(n) for n in ("train_step", "compute_loss_and_updates")}
    for title, pieces, share in ("pieces", 3, 0), ("recompute", 0, 1), ("both", 3, 0):
        apply(remedies(keras_batch_pieces=pieces, keras_recompute_share=share))
        for name in [name for name in names if not pieces or may_split(engine, name)]:
            calls.clear()
            pairs = zip(expected[name], train(name), strict=True)
            difference = np.max([np.abs(np.subtract(*pair)).max() for pair in pairs])
            found[f"{name} {title}"] = sorted({*calls}), difference
        for name, method in methods.items() if title == "pieces" else ():
            setattr(trainer, name, method)
    print("found", json.dumps(found))


main([word for word in sys.argv[1:] if word != "--no-xla"])
