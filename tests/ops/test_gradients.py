"""Each op's shape function and gradient, the latter against finite differences."""

import functools

import numpy as np
import pytest
import tensorflow as tf

from tests.support import assert_close, normal
from tf_cpuopt import ops
from tf_cpuopt.rules.activations import ACTIVATIONS

IMAGE = (2, 5, 6, 4)
partial = functools.partial

CASES = {
    "fused_matmul": (
        lambda a, b, bias, c: ops.fused_matmul(a, b, bias=bias, residual=c, transpose_b=True),
        (2, 3, 4),
        (5, 4),
        (5,),
        (2, 3, 5),
    ),
    "fused_matmul_of_itself": (lambda a: ops.fused_matmul(a, a, transpose_a=True), (3, 3)),
    "batch_matmul": (ops.batch_matmul, (2, 1, 3, 4), (3, 4, 2)),
    "einsum": (partial(ops.einsum, "abc,cde->abde"), (2, 3, 4), (4, 2, 3)),
    "attention": (
        lambda q, k, v, m: ops.attention(q, k, v, mask=m, causal=True),
        *[(2, 4, 2, 3)] * 3,
        (4, 4),
    ),
    "fused_conv": (partial(ops.fused_conv, padding="SAME", dilations=2), IMAGE, (3, 3, 2, 6)),
    "fused_conv1d": (partial(ops.fused_conv1d, strides=2), (2, 9, 3), (3, 3, 4)),
    "fused_conv2d": (
        lambda x, w, b: ops.fused_conv2d(x, w, bias=b, activation="swish", data_format="NCHW"),
        IMAGE,
        (3, 3, 5, 3),
        (3,),
    ),
    "fused_conv3d": (ops.fused_conv3d, (1, 4, 4, 4, 2), (2, 3, 2, 2, 3)),
    "fused_depthwise_conv2d": (
        partial(ops.fused_depthwise_conv2d, strides=2, padding="SAME"),
        IMAGE,
        (3, 3, 4, 2),
    ),
    "fused_separable_conv2d": (ops.fused_separable_conv2d, IMAGE, (3, 3, 4, 1), (1, 1, 4, 3)),
    "fused_conv_transpose": (
        lambda x, w: ops.fused_conv_transpose(x, w, (2, 10, 12, 3), strides=2, activation="tanh"),
        IMAGE,
        (3, 3, 3, 4),
    ),
    "max_pool": (lambda x: ops.max_pool(x, 3, 2, "SAME"), IMAGE),
    "avg_pool": (lambda x: ops.avg_pool(x, 11, 1, "SAME"), (1, 9, 9, 2)),
    "global_avg_pool": (ops.global_avg_pool, IMAGE),
    "global_max_pool": (ops.global_max_pool, IMAGE),
    "channel_shuffle": (partial(ops.channel_shuffle, groups=2), IMAGE),
    "layer_norm": (lambda x, s, o, y: ops.layer_norm(x, s, o, addend=y), (3, 7), (7,), (7,), (3, 7)),
    "rms_norm": (ops.rms_norm, (3, 7), (7,)),
    "group_norm": (partial(ops.group_norm, groups=2), IMAGE, (4,), (4,)),
    "fused_instance_norm": (ops.fused_instance_norm, IMAGE, (4,), (4,)),
    "batch_norm": (lambda x, s, o, m, v: ops.batch_norm(x, s, o, m, v * v + 1), IMAGE, *[(4,)] * 4),
    "softmax": (ops.softmax, (3, 7)),
    "transpose": (partial(ops.transpose, perm=(2, 0, 1)), (2, 3, 4)),
    "divide": (lambda x, y: ops.divide(x, y * y + 1), (3, 4), (4,)),
    **{
        name: (getattr(ops, name), (3, 1, 4), (2, 4))
        for name in ("add", "subtract", "multiply", "maximum", "minimum")
    },
    **{
        f"reduce_{name}": (partial(getattr(ops, f"reduce_{name}"), axis=(0, 2)), (3, 4, 5))
        for name in ("sum", "mean", "max", "min")
    },
    **{row.name: (partial(ops.fused_matmul, activation=row.name), (3, 4), (4, 5)) for row in ACTIVATIONS},
}


def test_every_differentiable_op_is_listed():
    comparisons = {"equal", "not_equal", "less", "less_equal", "greater", "greater_equal"}
    quantized = {
        *(name for name in ops.__all__ if name.startswith("quantized_")),
    }
    assert set(ops.__all__) - set(CASES) == comparisons | quantized | {"Algorithm", "algorithms"}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("in_graph", [False, True])
def test_gradient(name, in_graph):
    function, *shapes = CASES[name]
    rng = np.random.default_rng(1)
    inputs = [rng.standard_normal(shape, np.float32) for shape in shapes]
    upstream = rng.standard_normal(function(*inputs).shape, np.float32)

    def gradients(*values):
        with tf.GradientTape() as tape:
            tape.watch(values)
            y = function(*values)
        return tape.gradient(y, values, tf.constant(upstream))

    found = (tf.function(gradients, autograph=False) if in_graph else gradients)(*map(tf.constant, inputs))
    for index, gradient in enumerate(found):
        direction, step = rng.standard_normal(shapes[index], np.float32), 1e-3
        moved = (
            [x + sign * step * direction if i == index else x for i, x in enumerate(inputs)]
            for sign in (1, -1)
        )
        above, below = (np.float64(function(*values)) for values in moved)
        terms = gradient.numpy() * direction
        assert (
            abs(terms.sum() - np.sum((above - below) * upstream) / (2 * step))
            < 5e-3 * np.linalg.norm(terms) + 1e-3
        )


@pytest.mark.parametrize("name", sorted(set(CASES) - {"channel_shuffle"}))
def test_shape_function(name):
    function, *shapes = CASES[name]
    expected = function(*(normal(*shape) for shape in shapes)).shape

    def inferred(*partial_shapes):
        return (
            tf.function(function, autograph=False)
            .get_concrete_function(*map(tf.TensorSpec, partial_shapes))
            .output_shapes
        )

    assert inferred(*shapes) == expected
    unknown_batch = inferred((None, *shapes[0][1:]), *shapes[1:])
    assert unknown_batch.rank == expected.rank and unknown_batch.is_compatible_with(expected)


def test_second_derivative_of_a_convolution():
    x, w = tf.constant(normal(*IMAGE)), tf.constant(normal(3, 3, 4, 2))

    def penalty_gradient(conv, x, w):
        with tf.GradientTape() as outer:
            outer.watch(w)
            with tf.GradientTape() as inner:
                inner.watch([x, w])
                y = tf.reduce_sum(conv(x, w) ** 2)
            penalty = sum(tf.reduce_sum(g**2) for g in inner.gradient(y, [x, w]))
        return outer.gradient(penalty, w)

    expected = penalty_gradient(
        lambda x, w: tf.nn.conv2d(x, w, 1, "VALID"), tf.cast(x, tf.float64), tf.cast(w, tf.float64)
    )
    assert_close(penalty_gradient(ops.fused_conv2d, x, w), expected, 1e-4)
