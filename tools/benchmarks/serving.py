"""What `load` costs per call, and how changing shapes fare: `python -m tools.benchmarks.serving`."""

import functools
import tempfile
import time
import timeit
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import tensorflow as tf

import tf_cpuopt
from tf_cpuopt import hook
from tools.benchmarks import models


def _call_overhead(directory: Path) -> None:
    module, x = tf.Module(), np.ones((1, 4), np.float32)
    module.w = tf.Variable(tf.ones([4, 4]))
    tf.saved_model.save(
        module,
        str(directory),
        tf.function(lambda x: x @ module.w, input_signature=[tf.TensorSpec([None, 4])]),
    )
    call = functools.partial(tf_cpuopt.load(directory), x)
    print(
        "A call of `load` on a 4x4 matmul: "
        f"{np.median(timeit.repeat(call, number=1, repeat=20000)) * 1e6:.1f} us"
    )


def _new_shapes(
    title: str, model: Callable[..., object], spec: tf.TensorSpec, shapes: list[tuple[int, ...]]
) -> None:
    """Each shape comes once, so each call plans."""
    functions = {
        name: tf.function(lambda x: model(x), input_signature=[spec]) for name in ("stock", ("import"))
    }
    first, *inputs = (tf.ones(shape, spec.dtype) for shape in shapes)
    with hook.paused():
        functions["stock"](first)
    functions["import"](first)
    seconds = dict.fromkeys(functions, 0.0)
    for x in inputs:
        for name, function in functions.items():
            start = time.perf_counter()
            function(x)
            seconds[name] += time.perf_counter() - start
    print(f"{title}, each once: {seconds['stock'] / seconds['import']:.2f}x stock")


def _concurrent_callers(directory: Path) -> None:
    for name in "mobilenet_v2", "pretrained_distilbert":
        models.SERVING[name].export(directory / name)
        call = functools.partial(tf_cpuopt.load(directory / name), models.SERVING[name].sample(1))
        call()
        seconds = {1: 0.0, 4: 0.0}
        for callers in [*seconds] * 5:
            with ThreadPoolExecutor(callers) as pool:
                start = time.perf_counter()
                list(pool.map(lambda each: each(), [call] * 32))
                seconds[callers] += time.perf_counter() - start
        print(f"{name}, four callers of `load`: {seconds[1] / seconds[4]:.2f}x the throughput of one")


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        _call_overhead(Path(directory) / "tiny")
        _concurrent_callers(Path(directory))
    lengths = np.random.default_rng(0).permutation(np.arange(8, 128)).tolist()
    text = models.pretrained(models.PRETRAINED_DISTILBERT)
    _new_shapes(
        ("DistilBERT on 8 to 127 tokens"), text, tf.TensorSpec([1, None], tf.int32), [(1, n) for n in lengths]
    )
    images = models.application("MobileNetV2", (96, 96, 3))
    _new_shapes(
        ("MobileNetV2 on batches of 1 to 24"),
        images,
        tf.TensorSpec([None, 96, 96, 3]),
        [(n, 96, 96, 3) for n in range(1, 25)],
    )


if __name__ == "__main__":
    main()
