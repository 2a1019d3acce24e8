"""The other rules, as tf.nn spells them, each beside a look-alike that it must leave."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.util import _pywrap_util_port

import tf_cpuopt
from tests import reference
from tests.support import assert_close, check, normal, stock, traced, watching

IMAGE = (2, 8, 9, 16)


def standardized(x, axes, other_axes=None):
    mean, variance = tf.nn.moments(x, axes, keepdims=True)
    if other_axes:
        variance = tf.nn.moments(x, other_axes, keepdims=True)[1]
    return (x - mean) * tf.math.rsqrt(variance + 0.01)


def attend(q, k, v, adjust=lambda s: s / 4):
    q, k, v = (tf.transpose(tf.reshape(x, [tf.shape(x)[0], -1, 2, 8]), [0, 2, 1, 3]) for x in (q, k, v))
    weights = tf.nn.softmax(adjust(tf.matmul(q, k, transpose_b=True)))
    return tf.transpose(weights @ v, [0, 2, 1, 3]), weights


def padded(x, pads=((0, 0), (1, 1), (1, 1), (0, 0)), **options):
    return tf.pad(x, pads, **options)


QKV = [(2, 30, 16)] * 3
CASES = {
    "instance_norm": (lambda x: tf.nn.relu(standardized(x, [1, 2])), [IMAGE], ["CpuoptGroupNorm"]),
    "norm_of_sum": (lambda x: standardized(x + tf.sin(x), [3]), [IMAGE], ["CpuoptLayerNorm", "Sin"]),
    "norm_over_the_batch": (lambda x: standardized(x, [0, 3]), [IMAGE], "normalization"),
    "norm_with_mixed_axes": (lambda x: standardized(x, [3], [2, 3]), [IMAGE], "normalization"),
    "rms_norm": (
        lambda x, g: g * (x / tf.sqrt(tf.reduce_mean(x**2, -1, keepdims=True) + 0.1)),
        [IMAGE, (16,)],
        ["CpuoptLayerNorm"],
    ),
    "rms_of_another": (
        lambda x, y: x * tf.math.rsqrt(tf.reduce_mean(y**2, -1, keepdims=True) + 0.1),
        [IMAGE, IMAGE],
        "rms_norm",
    ),
    "tensordot": (
        lambda x, w, b: tf.nn.relu(tf.tensordot(x, w, 1) + b),
        [IMAGE, (16, 5), (5,)],
        ["CpuoptEinsum"],
    ),
    "rows_regrouped": (
        lambda x, w: tf.reshape(tf.reshape(x, [-1, 16]) @ w, [-1, 9, 8, 5]),
        [IMAGE, (16, 5)],
        "tensordot",
    ),
    "einsum_with_transposes": (
        lambda x, y: tf.transpose(tf.transpose(x, [1, 0, 3, 2]) @ y, [2, 0, 1, 3]),
        [IMAGE, (8, 1, 9, 4)],
        ["CpuoptEinsum"],
    ),
    "trace": (lambda x, y: tf.einsum("bii,bij->bj", x, y), [(2, 3, 3), (2, 3, 4)], "contraction"),
    "attention": (lambda *x: attend(*x)[0], QKV, ["CpuoptAttention"]),
    "capped_attention": (
        lambda q, k, v, m: attend(q, k, v, lambda s: 5 * tf.tanh(s / 5) - m)[0],
        [*QKV, (1, 30)],
        ["CpuoptAttention"],
    ),
    "attention_weights_fetched": (attend, QKV, "attention"),
    "softmax_over_queries": (
        lambda q, k, v: tf.einsum("bts,btd->bsd", tf.nn.softmax(tf.einsum("btd,bsd->bts", q, k)), v),
        QKV,
        "attention",
    ),
    "pool_of_pad": (
        lambda x: tf.nn.max_pool(padded(x - 9), 3, 2, "VALID"),
        [IMAGE],
        ["CpuoptElementwise", "CpuoptPool"],
    ),
    "pad_with_ones": (
        lambda x, w: tf.nn.conv2d(padded(x, constant_values=1), w, 1, "VALID"),
        [IMAGE, (3, 3, 16, 4)],
        "conv_of_pad",
    ),
    "pad_before_same": (
        lambda x, w: tf.nn.conv2d(padded(x), w, 2, "SAME"),
        [IMAGE, (3, 3, 16, 4)],
        "conv_of_pad",
    ),
    "pad_of_channels": (
        lambda x, w: tf.nn.conv2d(padded(x, [(0, 0)] * 3 + [(1, 1)]), w, 1, "VALID"),
        [IMAGE, (3, 3, 18, 4)],
        "conv_of_pad",
    ),
    "atrous": (
        lambda x, w: tf.nn.atrous_conv2d(x, w, 2, "SAME"),
        [IMAGE, (3, 3, 16, 4)],
        ["CpuoptFusedConv"],
    ),
    "repeat": (lambda x: tf.repeat(x, 3, 2), [IMAGE], ["CpuoptAssemble"]),
    "tile": (
        lambda x: tf.reshape(tf.tile(x[:, :, None], [1, 1, 3, 1, 1]), [-1, 8, 27, 16]),
        [IMAGE],
        "repeat_pixels",
    ),
    "concat_of_rows": (lambda x: tf.concat([x, x], 1), [IMAGE], "concat_channels"),
    "channel_shuffle": (
        lambda x: tf.transpose(tf.reshape(x, [-1, 8, 9, 2, 8]), [0, 1, 2, 4, 3]),
        [IMAGE],
        ["CpuoptTranspose"],
    ),
    "transposes_cancel": (
        lambda x: tf.transpose(tf.abs(tf.transpose(x, [0, 3, 1, 2])), [0, 2, 3, 1]),
        [IMAGE],
        ["CpuoptElementwise"],
    ),
    "one_pass": (
        lambda x, y: tf.where(x > y, tf.exp(x) / (y * y + 1), tf.cast(tf.cast(x * 9, tf.int32) * 2, x.dtype)),
        [IMAGE, IMAGE[1:]],
        ["CpuoptElementwise"] * 2,
    ),
    "sum_of_a_chain": (lambda x: tf.reduce_sum(tf.square(x - 1), [0, 1, 2]), [IMAGE], ["CpuoptElementwise"]),
    "gather": (lambda x: tf.gather(x, [[1, 0, 1]]), [IMAGE], ["CpuoptGather"]),
    "gather_of_columns": (lambda x: tf.gather(x, [1, 0], axis=1), [IMAGE], "gather_rows"),
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("unknown", [(), (0,)])
def test_pattern(name, unknown):
    """A list is what must be left of the graph, and a string the rule that must not fire."""
    function, shapes, expected = CASES[name]
    rewrites = check(function, *(normal(*shape) for shape in shapes), unknown=unknown)
    assert expected not in rewrites.fired if isinstance(expected, str) else rewrites.computing() == expected


def test_norm_is_accurate_far_from_zero():
    x = normal(*IMAGE) + np.float32(5000)
    assert check(
        lambda x: standardized(x, [1, 2]), x, reference=lambda x: reference.standardize(x, (1, 2), 0.01)
    ).fired["normalization"]


@pytest.mark.parametrize("rank", [2, 3])
def test_max_pool_gradient_breaks_ties_as_tensorflow_does(rank):
    x = normal(2, *[6] * rank, 5).round()

    def gradient(x):
        return tf.gradients(tf.nn.max_pool(x, 3, 2, "SAME") * 2, x)[0]

    with stock():
        expected = traced(gradient, x)(x)
    rewrites = check(gradient, x, reference=lambda _: expected)
    assert rewrites.fired["max_pool_gradient"] == (rank == 2 or _pywrap_util_port.IsMklEnabled())


def test_projections_do_not_skip_an_update_between_them():
    first, second, x = tf.Variable(normal(4, 4)), tf.Variable(normal(4, 4)), normal(4, 4)

    def function(x):
        y = x @ first
        second.assign(y)
        return x @ second

    assert "projections" not in check(function, x, reference=lambda x: x @ x @ first.numpy()).fired


def inverted_residual(k, x):
    y = k.DepthwiseConv2D(3, padding="same", activation="relu")(k.Conv2D(96, 1, activation="relu")(x))
    return x + k.Conv2D(16, 1)(y)


def strided(k, x):
    y = k.Conv2D(48, 3, 2, "valid", activation="swish")(k.MaxPooling2D(3, 1, "same")(k.Conv2D(64, 1)(x)))
    return k.DepthwiseConv2D(5, padding="same")(y)


def squeeze_and_excite(k, x):
    y = k.DepthwiseConv2D(3, padding="same")(k.Conv2D(96, 1, activation="swish")(x))
    gate = k.Conv2D(96, 1, activation="sigmoid")(k.GlobalAveragePooling2D(keepdims=True)(y))
    return k.Conv2D(16, 1)(y * gate)


def conv_into_norm(k, x):
    return k.GroupNormalization(4)(k.Conv2D(16, 3, padding="same")(k.Conv2D(96, 1)(x)))


def feed_forward(k, x):
    return k.Dense(16)(k.Dense(256, "gelu")(x)) + x


@pytest.mark.parametrize(
    "block", [inverted_residual, strided, squeeze_and_excite, conv_into_norm, feed_forward]
)
@pytest.mark.parametrize("shape", [(1, 97, 101, 16), (5, 120, 91, 16), (3, 7, 7, 16)])
def test_chains_give_what_their_stages_do(block, shape):
    image = keras.Input(shape[1:])
    model, x = keras.Model(image, block(keras.layers, image)), normal(*shape)
    with stock():
        expected = traced(model, x)(x)
    with watching() as rewrites:
        assert_close(traced(model, x, unknown=[0])(x), expected, 1e-4)
    assert rewrites.fired["chains"]
    # Whether tiles pay depends on the caches, but this block's tensors are many times any two cores'.
    if shape[0] > 3 and block is inverted_residual and tf_cpuopt.native.intra_op_threads() <= 2:
        assert any("tiles]" in row.algorithm for row in tf_cpuopt.explain(model, tf.TensorSpec(shape)).rows)
