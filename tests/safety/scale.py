"""Very large tensors and graphs. `tools/prove scale` runs this; it needs 10 GB of memory."""

import functools
import gc
import math
import mmap
import time
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf

from tests.support import assert_close, normal, stock, traced, watching
from tf_cpuopt import hook

IMAGES, IMAGE = 2**17 + 3, (16, 16, 64)
TAPS, MATRIX = normal(3, 3, 64, 1), normal(64, 64)
ENDS = normal(4, *IMAGE)  # the first two images and the last two, which lie past element 2^31


def ends(array):
    return np.concatenate([array[:2], array[-2:]])


@pytest.fixture(scope="module")
def huge():
    """Its other images are pages that were never written, and so take no memory."""
    pages = mmap.mmap(-1, 4 * IMAGES * math.prod(IMAGE), mmap.MAP_PRIVATE)
    array = np.frombuffer(pages, np.float32).reshape(IMAGES, *IMAGE)
    array[:2], array[-2:] = ENDS[:2], ENDS[2:]
    assert array[:-2].size > 2**31
    return tf.experimental.dlpack.from_dlpack(array.__dlpack__())


def normalized(x):
    mean, variance = tf.nn.moments(x, [3], keepdims=True)
    return tf.nn.batch_normalization(x, mean, variance, None, None, 0.1)


def like(x, weights):
    return weights.astype(x.dtype.as_numpy_dtype)


PER_IMAGE = {
    "elementwise": lambda x: tf.maximum(x * 2 + like(x, MATRIX[0]), x),
    "matmul": lambda x: tf.nn.relu(x @ like(x, MATRIX) + x),
    "conv": lambda x: tf.nn.conv2d(x, like(x, MATRIX[None, None]), 1, "SAME"),
    "strided_conv": lambda x: tf.nn.conv2d(x, like(x, TAPS), 4, "SAME"),
    "depthwise": lambda x: tf.nn.depthwise_conv2d(x, like(x, TAPS), [1] * 4, "SAME"),
    "pool": lambda x: tf.nn.avg_pool(x, 2, 1, "SAME"),
    "transpose": lambda x: tf.transpose(x, [0, 3, 1, 2]),
    "softmax": tf.nn.softmax,
    "norm": normalized,
    "reduce": lambda x: tf.reduce_max(x, [1, 2]),
}


@pytest.mark.parametrize("name", PER_IMAGE)
def test_a_tensor_of_over_two_to_the_31_elements(name, huge):
    with stock():
        expected = traced(PER_IMAGE[name], np.float64(ENDS))(np.float64(ENDS))
    with watching() as rewrites:
        result = tf.function(PER_IMAGE[name], autograph=False)(huge)
    assert rewrites.computing() and all(op.startswith("Cpuopt") for op in rewrites.computing())
    assert_close(ends(np.from_dlpack(result)), expected)


def test_sums_and_lookups_over_two_to_the_31_elements(huge):
    def function(x):
        rows = tf.reshape(x, [-1, 64])
        return (
            tf.reduce_sum(x),
            tf.matmul(rows, rows[:, :2], True),
            tf.gather(x, [0, 1, IMAGES - 2, IMAGES - 1]),
        )

    with watching() as rewrites:
        total, product, found = tf.function(function, autograph=False)(huge)
    assert {"reduction", "matmul", "gather_rows"} <= set(rewrites.fired)
    rows = np.float64(ENDS).reshape(-1, 64)
    assert_close(total, rows.sum())
    assert_close(product, rows.T @ rows[:, :2])
    assert_close(found, ENDS, 0)


X, W = normal(9, 32), np.linalg.qr(normal(32, 32))[0]


def layers(x, w):
    return tf.tanh(x @ w + 0.5) * 0.25 + x * 0.5


def trained(x, w):
    y = tf.tanh(x @ w * 0.5 + 0.5)
    w.assign_sub(tf.matmul(x, y, True) * 1e-5)
    return y


def branches(x, w):
    return tf.cond(tf.shape(x)[0] > 1, lambda: layers(x, w), lambda: x)


BLOCKS = {
    "layers": layers,
    "elementwise": lambda x, w: tf.maximum(x, -1) * 0.5 + 0.25,
    "views": lambda x, w: tf.reshape(tf.reshape(x, [-1, 16]), tf.shape(x)),
    "fan_out": lambda x, w: x * 0.5 + X @ w,
    "trained": trained,
    "branches": branches,
}


def repeated(block, count):
    """Calls are quicker to trace than their nodes, and TensorFlow inlines them before the rewrite."""
    w = tf.Variable(W)
    few = tf.function(lambda x: functools.reduce(lambda y, _: block(y, w), range(20), x), autograph=False)
    function = traced(
        lambda x: functools.reduce(lambda y, _: few(y), range(count // 20), x) @ w, X, unknown=[0]
    )
    return function.get_concrete_function()


def first_call(block, count):
    """Its processor time and its result."""
    function = repeated(block, count)
    gc.collect()
    start = time.process_time()
    result = function(tf.constant(X))
    return time.process_time() - start, result


def nodes_of(block, count):
    with mock.patch.object(hook.remapper, "run") as run:
        first_call(block, count)
    return max(len(call.args[0].nodes) for call in run.call_args_list)


@pytest.mark.parametrize("name", BLOCKS)
def test_rewrite_time_is_linear_and_depth_is_no_limit(name):
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    block, seconds = BLOCKS[name], []
    count = 20 * math.ceil(5000 / (nodes_of(block, 40) - nodes_of(block, 20)))
    for blocks in count, 10 * count:
        with stock():
            alone, expected = first_call(block, blocks)
        with watching() as rewrites:
            together, actual = first_call(block, blocks)
        assert rewrites.fired["matmul"]
        assert_close(actual, expected)
        seconds.append(together - alone)
    print(
        f"\n{name}: {count} blocks (5,000 nodes) add {seconds[0]:.2f} s, ten times as many {seconds[1]:.2f} s"
    )
    assert seconds[1] < 20 * seconds[0]
