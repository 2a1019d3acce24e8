"""Forward and backward passes that the kernel takes in parts of the batch."""

import numpy as np
import pytest
import tensorflow as tf

from tests.support import check, normal, traced
from tf_cpuopt.serving.profile import profile


def attention(q, k, v):
    return tf.einsum("bnts,bsnh->btnh", tf.nn.softmax(tf.einsum("btnh,bsnh->bnts", q, k) / 4), v)


def perceptron(x, w, bias, v):
    return tf.nn.gelu(tf.einsum("btk,kn->btn", x, w) / 5 + bias) @ v / 16


def pooled(x, w, bias):
    return tf.nn.avg_pool(tf.tanh(tf.nn.conv2d(x, w, 1, "VALID") / 3 + bias), 2, 2, "VALID")


def normalized(x, w, gamma, depthwise):
    y = tf.nn.conv2d(x, w, 1, "VALID")
    mean, variance = tf.nn.moments(y, [0, 1, 2])
    y = tf.nn.relu6(tf.nn.batch_normalization(y, mean, variance, None, gamma / 20, 1e-3) + 3)
    return tf.nn.depthwise_conv2d(y, depthwise / 9, [1, 1, 1, 1], "SAME")


def with_gradients(network):
    def step(*inputs):
        y = network(*inputs)
        loss = tf.reduce_mean(y * y)
        return loss, tf.gradients(loss, list(inputs))

    return step


NETWORKS = {
    attention: [(15, 96, 4, 16)] * 3,
    perceptron: [(31, 100, 24), (24, 300), (300,), (300, 8)],
    pooled: [(67, 30, 30, 1), (3, 3, 1, 32), (32,)],
    normalized: [(33, 24, 24, 8), (1, 1, 8, 48), (48,), (3, 3, 48, 1)],
}


@pytest.mark.parametrize("network", NETWORKS)
def test_a_step_in_parts_gives_the_whole_steps_gradients(network):
    inputs, step = [normal(*shape) for shape in NETWORKS[network]], with_gradients(network)
    assert check(step, *inputs, tolerance=1e-4, skip=()).fired["regions"]
    function = traced(step, *inputs)
    first = tf.nest.flatten(function(*inputs))
    assert any(
        "parts]" in node.details.get("algorithm", "")
        for node in profile(lambda: function(*inputs), 1).values()
    )
    for before, again in zip(first, tf.nest.flatten(function(*inputs)), strict=True):
        np.testing.assert_array_equal(before, again)


@pytest.mark.parametrize("batch", [0, 1, 2])
def test_a_batch_too_small_to_divide(batch):
    def step(x, w, bias):
        return tf.gradients(tf.square(pooled(x, w, bias)), [x, w, bias])

    inputs = normal(batch, 30, 30, 1), normal(3, 3, 1, 32), normal(32)
    assert check(step, *inputs, unknown=[0], tolerance=1e-4, skip=()).fired["regions"]


def test_a_weight_as_long_as_the_batch_is_not_divided():
    def function(x, w, row):
        return tf.nn.softmax(tf.nn.softmax(x @ w) * row @ w)

    assert check(function, normal(600, 600) / 9, normal(600, 600), normal(600), skip=()).fired["regions"]


def test_an_input_that_is_still_needed_is_not_written_over():
    def function(x, w):
        y = tf.sin(x)
        return tf.nn.softmax(tf.nn.softmax(y) * 9000) @ w, y

    assert check(function, normal(3, 9000), normal(9000, 5) / 9, skip=()).fired["regions"]


def test_weights_of_one_shape_are_not_taken_for_each_other():
    def function(x, first, second):
        return tf.nn.softmax(tf.nn.softmax(x @ first) * 9 @ second)

    inputs = normal(4096, 64) / 8, normal(64, 64), normal(64, 64)
    assert check(function, *inputs, skip=()).fired["regions"]
    traced_function = traced(function, *inputs)
    (region,) = (n for n in profile(lambda: traced_function(*inputs), 1).values() if "algorithm" in n.details)
    assert "parts]" in region.details["algorithm"]
