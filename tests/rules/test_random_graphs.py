"""Random graphs with shared and fetched values, control edges and variables, against stock kernels in
float64.
"""

import os
import random

import numpy as np
import pytest
import tensorflow as tf

from tests.support import assert_close, stock, traced, watching

SIZE = 6  # of every axis but the batch, so that most steps accept most values


def normalized(x, axes):
    mean, variance = tf.nn.moments(x, axes, keepdims=True)
    return tf.nn.batch_normalization(x, mean, variance, None, None, 0.1)


class RandomGraph:
    """Each call builds the same graph, in the type of its input."""

    def __init__(self, seed, dtype):
        self.seed, self.dtype, rng = seed, dtype, np.random.default_rng(seed)
        shapes = [
            (SIZE,),
            (SIZE, SIZE),
            (3, 3, SIZE, SIZE),
            (3, 3, SIZE, 1),
            (1, SIZE, 1, 1),
            (),
            (1, SIZE, SIZE, SIZE),
        ]
        self.variables = [tf.Variable(np.float32(rng.standard_normal(s) / 4).astype(dtype)) for s in shapes]

    def steps(self, rng, other):
        vector, matrix, taps, depthwise, plane, scalar, _ = self.variables
        axes = rng.choice([[3], [1, 2], [2, 3], [0, 1, 2], [1]])
        perm = rng.choice([[0, 3, 1, 2], [0, 2, 3, 1], [0, 2, 1, 3]])
        pads = [(0, 0), (1, 1), (2, 0), (0, 0)]
        return [
            tf.tanh,
            tf.sigmoid,
            tf.nn.silu,
            tf.nn.gelu,
            tf.nn.elu,
            tf.nn.softmax,
            tf.identity,
            tf.negative,
            lambda x: x + other,
            lambda x: x + other,
            lambda x: other * x,
            lambda x: x - other,
            lambda x: x / (other * other + 1),
            lambda x: tf.add_n([x, x * 2, -x]),
            lambda x: x * vector,
            lambda x: x + plane,
            lambda x: tf.nn.bias_add(x, vector),
            lambda x: x * 0.5,
            lambda x: x @ matrix,
            lambda x: tf.tensordot(x, matrix, 1),
            lambda x: tf.einsum(("abcd,ed->abce"), x, matrix),
            lambda x: tf.matmul(x, other, transpose_b=True) / 4,
            lambda x: tf.nn.softmax(x @ other) @ other,
            lambda x: tf.nn.conv2d(x, taps, 1, "SAME"),
            lambda x: tf.nn.conv2d(tf.pad(x, pads), taps, 1, ("VALID")),
            lambda x: tf.nn.depthwise_conv2d(x, depthwise, [1] * 4, ("SAME")),
            lambda x: tf.nn.avg_pool(x, 3, 1, "SAME"),
            lambda x: tf.transpose(x, perm),
            lambda x: tf.transpose(x, perm),
            lambda x: normalized(x, axes),
            lambda x: x - tf.reduce_mean(other, axes, keepdims=True),
            lambda x: tf.broadcast_to(tf.reduce_sum(x, axes, keepdims=True) / 9, tf.shape(other)),
            lambda x: tf.reshape(tf.reshape(x, [-1, SIZE]) * 2, tf.shape(other)),
            lambda x: tf.nn.batch_normalization(x, vector, vector * vector, vector, vector, 0.5),
            lambda x: other + x[:, -1][:, None],
            lambda x: other * (x @ matrix)[:, :, 2][:, :, None],
            lambda x: tf.tile(
                tf.nn.conv2d(x, tf.reshape(matrix, [1, 1, SIZE, SIZE]), 2, "SAME"), [1, 2, 2, 1]
            ),
            lambda x: x * tf.square(scalar) - scalar,
            lambda x: tf.cond(tf.shape(x)[0] > 2, lambda: x @ matrix + other, lambda: tf.tanh(other)),
        ]

    def __call__(self, x):
        rng, values = random.Random(self.seed), [x]
        differentiates = rng.random() < 0.4
        with tf.GradientTape() as tape:
            tape.watch(x)
            for _ in range(rng.randint(2, 14)):
                source = values[-1] if rng.random() < 0.7 else rng.choice(values)
                with tf.control_dependencies([rng.choice(values)] if rng.random() < 0.1 else []):
                    values.append(rng.choice(self.steps(rng, rng.choice(values)))(source))
                if rng.random() < 0.15 and not differentiates:
                    self.update(rng, values[-1])
            loss = tf.reduce_sum(tf.sin(values[-1] / 4))
        results = [values[-1], *rng.sample(values, rng.randint(0, 2))]
        if differentiates:
            results += [g for g in tape.gradient(loss, [x, *self.variables]) if g is not None]
        return results

    def update(self, rng, value):
        state, matrix = self.variables[-1], self.variables[1]
        mean = tf.tanh(tf.reduce_mean(value, 0, keepdims=True))
        if rng.random() < 0.5:
            state.assign(state * 0.5 + mean)
        state.assign_sub(mean * state)
        self.variables[-2].assign_add(0.25)
        matrix.assign_add(0.1 * tf.reduce_mean(state, [0, 1]) * matrix)


@pytest.mark.parametrize("seed", range(int(os.environ.get("RANDOM_GRAPHS", 150))))
def test_random_graph(seed):
    x = np.random.default_rng(seed).standard_normal((1 + seed % 3, SIZE, SIZE, SIZE), np.float32)

    def run(dtype):
        graph = RandomGraph(seed, dtype)
        function = traced(graph, x.astype(dtype), unknown=[0] if seed % 2 else [])
        return [*function(x.astype(dtype)), *function(x.astype(dtype)), *(v.numpy() for v in graph.variables)]

    with stock():
        expected = run(np.float64)
    with watching():
        actual = run(np.float32)
    for got, wanted in zip(actual, expected, strict=True):
        # Some gradients are exactly zero but for rounding, so the scale is at least that of the inputs.
        assert_close(np.append(got, 1), np.append(wanted, 1), 2e-4)
        assert got.shape == wanted.shape
