"""Trains a CNN on Fashion-MNIST with and without tf_cpuopt: `python examples/fashion_mnist.py`.

The data is by Zalando Research, and comes with Debian's package dataset-fashion-mnist.
"""

import argparse
import gzip
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import keras
import numpy as np
from keras import layers


def read(directory: Path, part: str) -> tuple[np.ndarray, np.ndarray]:
    def content(kind: str, header: int) -> np.ndarray:
        data = gzip.decompress((directory / f"{part}-{kind}-ubyte.gz").read_bytes())
        return np.frombuffer(data, np.uint8, offset=header)

    return content("images-idx3", 16).reshape(-1, 28, 28, 1) / np.float32(255), content("labels-idx1", 8)


def network() -> keras.Model:
    model = keras.Sequential([keras.Input((28, 28, 1))])
    for filters in 32, 64:
        for _ in range(2):
            model.add(layers.Conv2D(filters, 3, padding="same", use_bias=False))
            model.add(layers.BatchNormalization(momentum=0.9))
            model.add(layers.ReLU())
        model.add(layers.MaxPooling2D())
    for layer in layers.Flatten(), layers.Dense(128, "relu"), layers.Dense(10):
        model.add(layer)
    return model


def train(directory: Path, epochs: int, accelerated: bool, int8: bool) -> str:
    if accelerated:
        import tf_cpuopt  # all that differs
    keras.utils.set_random_seed(0)
    (images, labels), (test_images, test_labels) = read(directory, "train"), read(directory, "t10k")
    model, batch = network(), 128
    rate = keras.optimizers.schedules.CosineDecay(1e-3, epochs * len(images) // batch)
    model.compile(keras.optimizers.Adam(rate), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    start = time.perf_counter()
    model.fit(images, labels, batch, epochs, verbose=2)
    seconds = time.perf_counter() - start
    accuracy = np.mean(model.predict(test_images, 500, verbose=0).argmax(1) == test_labels)
    report = f"{'tf_cpuopt' if accelerated else 'stock'}: {seconds:.1f} s, test accuracy {accuracy:.2%}"
    if accelerated and int8:
        with tempfile.TemporaryDirectory() as folder:
            model.export(f"{folder}/float", verbose=False)
            tf_cpuopt.optimize(f"{folder}/float", f"{folder}/int8", "int8", [images[:256]])
            (logits,) = tf_cpuopt.load(f"{folder}/int8")(test_images).values()
        report += f"; served in int8 {np.mean(logits.argmax(1) == test_labels):.2%}"
    return report


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--int8", action="store_true", help="also serve the trained model in int8")
    arguments = parser.parse_args()
    for accelerated in False, True:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            print(
                process.submit(train, arguments.data, arguments.epochs, accelerated, arguments.int8).result()
            )
