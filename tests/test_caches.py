import functools
import gc
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf

import tf_cpuopt
from tests import reference
from tests.support import assert_close, normal, traced

X = normal(5, 32)


def counted(name, call):
    before = tf_cpuopt.stats()[name]
    call()
    return tf_cpuopt.stats()[name] - before


def restore(w, directory):
    path = tf.train.Checkpoint(w=tf.Variable(normal(*w.shape))).write(str(directory / "checkpoint"))
    tf.train.Checkpoint(w=w).read(path)


ROUTES = {
    "assign": lambda w, _: w.assign(normal(*w.shape)),
    "assign_add": lambda w, _: w.assign_add(normal(*w.shape)),
    "slice": lambda w, _: w[20, 3].assign(float(normal())),
    "scatter": lambda w, _: w.scatter_add(tf.IndexedSlices(normal(1, 40), [31])),
    "training_op": lambda w, _: tf.raw_ops.ResourceApplyGradientDescent(
        var=w.handle, alpha=1.0, delta=normal(*w.shape)
    ),
    "our_update": lambda w, _: traced(lambda g: (w.assign_sub(g * 2), None)[1], w)(normal(*w.shape)),
    "xla": lambda w, _: tf.function(lambda: w.assign(w * 2), jit_compile=True)(),
    "checkpoint": restore,
}


@pytest.mark.parametrize("route", ROUTES)
def test_weights_are_packed_once_and_follow_every_change(route, tmp_path):
    w = tf.Variable(normal(32, 40))
    function = traced(lambda x: x @ w, X)
    assert [counted("weight_packs", lambda: function(X)) for _ in range(3)] == [1, 0, 0]
    for _ in range(6):
        ROUTES[route](w, tmp_path)
        assert_close(function(X), np.float64(X) @ w.numpy())


def test_each_statistic_of_a_folded_batch_norm_is_followed():
    image, taps = normal(1, 5, 5, 3), normal(3, 3, 3, 4)
    vectors = [tf.Variable(abs(normal(4))) for _ in range(4)]
    function = traced(
        lambda x: tf.nn.batch_normalization(tf.nn.conv2d(x, taps, 1, "VALID"), *vectors, 0.1), image
    )
    function(image)
    assert counted("weight_packs", lambda: function(image)) == 0
    for vector in vectors:
        vector.assign_add(tf.ones(4))
        mean, variance, offset, scale = (v.numpy() for v in vectors)
        assert_close(
            function(image), (reference.conv(image, taps) - mean) / np.sqrt(variance + 0.1) * scale + offset
        )


def test_a_variable_that_aliases_numpy_memory_is_not_cached():
    storage = np.zeros(32 * 40 + 16, np.float32)
    weights = storage[-storage.ctypes.data % 64 // 4 :][: 32 * 40].reshape(32, 40)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        fed = tf.compat.v1.placeholder(tf.float32, weights.shape)
        w = tf.Variable(fed)
        y = tf.compat.v1.placeholder_with_default(X, X.shape) @ w
        session.run(w.initializer, {fed: weights})
        for _ in range(3):
            weights[...] = normal(32, 40)
            assert_close(session.run(y), X @ session.run(w))


def test_weights_that_change_on_every_call_stop_being_cached_until_they_settle():
    w = tf.Variable(normal(32, 40))
    function = traced(lambda x: x @ w, X)

    answers = []

    def train():
        for _ in range(30):
            w.assign_add(tf.ones(w.shape))
            answers.append(function(X))

    assert counted("weight_packs", train) < 5

    assert counted("weight_packs", lambda: [function(X) for _ in range(10)]) == 1
    np.testing.assert_array_equal(function(X), answers[-1])


def test_a_graph_that_trains_a_variable_does_not_cache_it():
    w = tf.Variable(normal(32, 40))
    function = traced(lambda x: w.assign_add(tf.transpose(x) @ (x @ w)), X)
    assert counted("weight_packs", lambda: function(X)) == 0


def test_batch_sizes_share_weights_and_each_is_planned_once():
    w = tf.Variable(normal(32, 43))
    function = traced(lambda x: x @ w, X, unknown=[0])

    def run():
        for batch in 1, 7, 300:
            function(normal(batch, 32))

    before = tf_cpuopt.stats()
    run(), run()
    after = tf_cpuopt.stats()
    assert [after[name] - before[name] for name in ("weight_packs", "plan_misses", "plan_hits")] == [1, 3, 3]


def test_a_dropped_model_frees_its_packed_weights():
    gc.collect()
    before = tf_cpuopt.stats()["weight_bytes"]
    variables = [tf.Variable(normal(32, 40000))]
    traced(lambda x: x @ variables[0], X)(X)
    assert tf_cpuopt.stats()["weight_bytes"] >= before + 32 * 40000 * 4
    variables.clear()
    for _ in range(50):  # the executor lets go a moment after the call returns
        gc.collect()
        if tf_cpuopt.stats()["weight_bytes"] <= before:
            return
        time.sleep(0.1)
    pytest.fail("the packed weights are still held")


def test_concurrent_calls_give_the_same_bits_while_a_variable_is_reassigned():
    taps = normal(3, 3, 16, 32)
    w = tf.Variable(taps)
    images = [normal(1 + i % 3, 12 + i, 20, 16) for i in range(12)]
    function = traced(lambda x: tf.nn.gelu(tf.nn.conv2d(x, w, 1, "SAME")), images[0], unknown=[0, 1])
    expected = [function(image).numpy() for image in images]

    def call(index):
        if index % 7 == 0:
            w.assign(taps)
        np.testing.assert_array_equal(function(images[index % 12]), expected[index % 12])

    with ThreadPoolExecutor(8) as callers:
        list(callers.map(call, range(600)))


def test_an_eager_call_caches_a_variable_and_not_a_tensor():
    weights = normal(32, 40)
    for weight, packs in (tf.Variable(weights), [1, 0]), (tf.constant(weights), [0, 0]):
        call = functools.partial(tf_cpuopt.ops.fused_matmul, X, weight)
        assert [counted("weight_packs", call) for _ in range(2)] == packs
