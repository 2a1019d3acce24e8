"""A small model that one CPU saves and another checks: `save DIRECTORY`, then `check DIRECTORY TARGET`."""

import sys
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import tf_cpuopt
from tf_cpuopt import hook, native

# Of the largest output. In the narrow types, a last-bit difference can round an operand the other way.
TOLERANCES = {"fp32": 2e-5, "bf16": 1e-2, "int8": 1e-2}


def _network() -> Any:
    keras.utils.set_random_seed(0)
    layers, image = keras.layers, keras.Input((24, 24, 3))
    x = layers.ReLU()(layers.BatchNormalization()(layers.Conv2D(64, 3, padding="same")(image)))
    x = x + layers.Conv2D(64, 3, padding="same", activation="swish")(x)
    x = layers.Reshape((-1, 64))(layers.MaxPool2D()(layers.DepthwiseConv2D(3, activation="relu6")(x)))
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 32)(x, x))
    return keras.Model(image, layers.Dense(40)(layers.Dense(256, "gelu")(x)))


def _served(model: Path, image: np.ndarray) -> np.ndarray:
    (answer,) = tf_cpuopt.load(model)(image).values()
    return np.asarray(answer)


def _imported(model: Path, image: np.ndarray) -> np.ndarray:
    loaded = tf.saved_model.load(str(model))
    return np.asarray(loaded.serve(image))


def save(directory: Path) -> None:
    source, image = directory / "stock", np.random.default_rng(0).standard_normal((2, 24, 24, 3), np.float32)
    _network().export(str(source), verbose=False)
    with hook.paused():
        answers = {"stock": _imported(source, image)}
    for precision in TOLERANCES:
        optimized = tf_cpuopt.optimize(source, directory / precision, precision, [image], tolerance=0.1)
        assert precision == "fp32" or any(optimized.reduced.values()), f"nothing runs in {precision}"
        answers[precision] = _served(directory / precision, image)
    np.savez(directory / "answers.npz", image=image, **answers)  # type: ignore[arg-type]


def check(directory: Path, target: str) -> None:
    assert native.configuration["isa"] == target, native.configuration["isa"]
    saved = np.load(directory / "answers.npz")
    for name, tolerance in {"stock": TOLERANCES["fp32"], **TOLERANCES}.items():
        calls = tf_cpuopt.stats()["kernel_calls"]
        answer = (_imported if name == "stock" else _served)(directory / name, saved["image"])
        error = abs(answer - saved[name]).max() / abs(saved[name]).max()
        print(f"The {name} model on {target} differs by {error:.1e}")
        assert error <= tolerance and tf_cpuopt.stats()["kernel_calls"] > calls


if __name__ == "__main__":
    action, where, *rest = sys.argv[1:]
    save(Path(where)) if action == "save" else check(Path(where), *rest)
