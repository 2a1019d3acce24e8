"""Buffers that someone writes to, behind TensorFlow's back or in a graph."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf

import tf_cpuopt
from tests.fuzz.runners import aligned_copy
from tests.support import assert_close, normal, recording, traced

X = normal(5, 64)
v1 = tf.compat.v1


def _from_dlpack(w):
    memory = aligned_copy(w.numpy())
    w.assign(tf.experimental.dlpack.from_dlpack(memory.__dlpack__()))
    return lambda: memory


def _from_numpy(w):
    memory = aligned_copy(w.numpy())
    tf.raw_ops.AssignVariableOp(resource=w.handle, value=memory)
    return lambda: memory


def _held(w):
    array = w.value().__array__()
    return lambda: array


def _returned(w):
    function = tf.function(lambda: (tf.reshape(w, [-1]), X @ tf.cast(w, tf.float32)), autograph=False)
    return lambda: function()[0].__array__()


WAYS = {
    "from DLPack": _from_dlpack,
    "from NumPy": _from_numpy,
    "held all along": _held,
    "read each time": lambda w: lambda: w.value().__array__(),
    "returned by a function": _returned,
}
PRODUCTS = {
    "function": lambda w: traced(lambda x: x @ w, X),
    "eager": lambda w: lambda x: tf_cpuopt.ops.fused_matmul(x, w),
}


@pytest.mark.parametrize("product", PRODUCTS)
@pytest.mark.parametrize("way", WAYS)
def test_a_write_to_shared_memory_is_seen(way, product):
    expected = normal(64, 48)
    w = tf.Variable(expected)
    memory, multiply = WAYS[way](w), PRODUCTS[product](w)
    for step in range(4):
        for _ in range(2):
            assert_close(multiply(X), np.float64(X) @ expected)
        memory().flat[777 + step] = expected.flat[777 + step] = 50


def test_so_is_one_to_8_bit_weights():
    x, expected = np.ones((5, 64), np.int8), np.zeros((64, 48), np.int8)
    w = tf.Variable(expected)

    def multiply():
        return tf_cpuopt.ops.quantized_matmul(x, w, input_scale=1.0, weight_scale=1.0)

    for call in multiply, tf.function(multiply, autograph=False):
        for _ in range(2):
            packs = [tf_cpuopt.stats()["weight_packs"]]
            for _ in range(2):
                np.testing.assert_array_equal(call(), x @ expected)
                packs.append(tf_cpuopt.stats()["weight_packs"])
            assert packs[0] < packs[1] == packs[2]
            w.value().__array__()[3, 3] += 1
            expected[3, 3] += 1


def test_a_private_copy_of_an_array_is_cached_at_any_alignment():
    weights = [tf.Variable(normal(64, 16 + i)) for i in range(32)]
    function = traced(lambda x: [x @ w for w in weights], X)
    packs = tf_cpuopt.stats()["weight_packs"]
    function(X), function(X)
    assert tf_cpuopt.stats()["weight_packs"] == packs + len(weights)


@pytest.mark.parametrize("op", ["InplaceAdd", "InplaceSub", "InplaceUpdate"])
def test_an_inplace_op_on_a_weight(op):
    w = tf.Variable(normal(64, 48))
    multiply = traced(lambda x: x @ w, X)
    multiply(X), multiply(X)
    getattr(tf.raw_ops, op)(x=w.value(), i=[1], v=normal(1, 48))
    assert_close(multiply(X), np.float64(X) @ w.numpy())


@pytest.mark.parametrize("in_a_call", [False, True])
def test_a_graph_with_an_inplace_op_is_left_and_says_why(in_a_call):
    def add(x, old):
        return tf.raw_ops.InplaceAdd(x=x, i=[0], v=tf.reduce_sum(old, 0, True))

    def function(x):
        x = tf.sin(x)
        old = tf.square(x)
        return tf.square((tf.function(add, autograph=False) if in_a_call else add)(x, old)) - old

    x = normal(64, 64)
    new = np.sin(x)
    new[0] += np.square(np.sin(x)).sum(0)
    assert_close(traced(function, x)(x), new**2 - np.sin(x) ** 2)
    assert "Inplace" in tf_cpuopt.explain(function, tf.TensorSpec(x.shape)).rows[0].reason


def test_a_reference_variable_is_read_before_its_update_and_inference_is_still_rewritten():
    start = normal(64, 64)
    with tf.Graph().as_default(), v1.Session() as session:
        w = v1.Variable(start, use_resource=False)
        old = tf.square(w)
        result, product = tf.square(v1.assign_sub(w, old * 0.1)) - old, X @ w
        session.run(w.initializer)
        new = start - start**2 / 10
        assert_close(session.run(result), new**2 - start**2)
        with recording() as rewrites:
            assert_close(session.run(product), np.float64(X) @ new)
        assert rewrites.ops["CpuoptEinsum"] == 1


def test_a_result_that_was_a_copy_stays_one():
    memory = aligned_copy(start := normal(64, 64))
    x = tf.experimental.dlpack.from_dlpack(memory.__dlpack__())
    copy, _ = traced(lambda x: (tf.transpose(tf.transpose(x)), x @ x), start)(x)
    memory += 1
    np.testing.assert_array_equal(copy, start)


def test_weights_are_cached_again_under_constant_load_once_their_holder_lets_go():
    w = tf.Variable(normal(64, 48))
    multiply, held, done = traced(lambda x: x @ w, X), w.value(), threading.Event()

    def serve():
        while not done.is_set():
            multiply(X)

    multiply(X)
    packs = tf_cpuopt.stats()["weight_packs"]
    with ThreadPoolExecutor(4) as callers:
        [callers.submit(serve) for _ in range(4)]
        while_held = [multiply(X) for _ in range(20)] and tf_cpuopt.stats()["weight_packs"]
        del held
        [multiply(X) for _ in range(200)]
        done.set()
    assert packs == while_held < tf_cpuopt.stats()["weight_packs"] <= packs + 5
