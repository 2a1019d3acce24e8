"""Tensors that are stored in bfloat16, or in bytes, between our ops."""

import numpy as np
import pytest
import tensorflow as tf

from tests import reference
from tests.support import JOINING, assert_close, normal, traced, watching
from tf_cpuopt import native, ops

raw, BF16 = native.raw_ops, tf.bfloat16
SAME = {"strides": [1] * 4, "padding": "SAME"}


def rounded(x):
    return np.float32(np.float32(x).astype(BF16.as_numpy_dtype))


def exact(*shape):
    return rounded(normal(*shape))


def assert_rounded(actual, expected, dtype):
    """Within one rounding to `dtype`."""
    assert actual.dtype == dtype
    np.testing.assert_allclose(
        np.float32(actual), expected, rtol=2**-8 if dtype == BF16 else 0, atol=3e-5 * abs(expected).max()
    )


TYPES = pytest.mark.parametrize(
    ("given", "residual", "result"),
    [(BF16, BF16, BF16), (BF16, tf.float32, tf.float32), (tf.float32, BF16, tf.float32)],
    ids=["all", "input", "residual"],
)


@TYPES
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("equation", ["mk,kn->mn", "km,kn->mn", "mk,nk->mn"])
@pytest.mark.parametrize(("m", "k", "n"), [(1, 1, 1), (7, 13, 5), (61, 4502, 130), (700, 34, 96)])
def test_matmul(m, k, n, equation, precision, given, residual, result):
    sizes = {"m": m, "k": k, "n": n}
    a, b, other = (exact(*map(sizes.get, term)) for term in equation.replace("->", ",").split(","))
    y = raw.CpuoptEinsum(
        a=tf.cast(a, given),
        b=tf.cast(b, given),
        args=[bias := normal(n), tf.cast(other, residual)],
        fused_ops=["BiasAdd", "Add", "Relu"],
        equation=equation,
        precision=precision,
        Tout=result,
    )
    assert_rounded(y, np.maximum(np.einsum(equation, np.float64(a), b) + bias + other, 0), result)


@TYPES
@pytest.mark.parametrize(
    ("algorithm", "channels", "filter"),
    [
        ("direct", 19, (3, 3, 19, 21)),
        ("direct_bf16", 19, (3, 3, 19, 21)),
        ("direct_bf16", 20, (3, 3, 20, 70)),
        ("direct_bf16", 20, (1, 1, 20, 70)),
        ("direct_bf16", 600, (3, 3, 600, 70)),
        ("winograd_4x4", 19, (3, 3, 19, 21)),
        ("depthwise", 150, (3, 3, 1, 150)),
        ("thin", 6, (3, 3, 6, 2)),
    ],
    ids=str,
)
def test_convolution(algorithm, channels, filter, given, residual, result):
    x, w, other = exact(2, 9, 37, channels), exact(*filter), exact(2, 9, 37, filter[-1])
    y = raw.CpuoptFusedConv(
        images=[tf.cast(x, given)],
        filter=w,
        args=[tf.cast(other, residual)],
        fused_ops=["Add", "LeakyRelu"],
        precision="allow_bf16",
        algorithm=algorithm,
        Tout=result,
        **SAME,
    )
    total = reference.conv(x, w, padding="SAME") + other
    assert_rounded(y, np.maximum(total, total / 5), result)


@pytest.mark.parametrize(
    ("algorithm", "taps", "stride"),
    [("direct", 3, 2), ("direct_bf16", 3, 2), ("direct_bf16", 1, 1), ("winograd_4x4", 3, 1)],
)
def test_the_gradients_of_a_convolution(algorithm, taps, stride):
    x, w = tf.constant(exact(3, 10, 12, 20), tf.float64), tf.constant(exact(taps, taps, 20, 34), tf.float64)
    with tf.GradientTape() as tape:
        tape.watch([x, w])
        y = tf.nn.conv2d(x, w, stride, "SAME")
    dy = tf.cast(exact(*y.shape), BF16)
    dx, dw = tape.gradient(y, [x, w], tf.cast(dy, tf.float64))
    attrs = SAME | {"strides": [1, stride, stride, 1], "precision": "allow_bf16", "algorithm": algorithm}
    to_image = raw.CpuoptFusedConvTranspose(
        image=dy, filter=np.float32(w), output_shape=x.shape, args=[], Tout=BF16, **attrs
    )
    to_filter = raw.CpuoptConvFilterGrad(image=tf.cast(x, BF16), filter_shape=w.shape, gradient=dy, **attrs)
    assert_rounded(to_image, dx.numpy(), BF16)
    assert_rounded(to_filter, dw.numpy(), tf.float32)


@pytest.mark.parametrize("channels", [5, 38])
def test_pools_and_norms(channels):
    x, other = exact(2, 6, 8, channels), exact(2, 6, 8, channels)
    narrow, windows = tf.cast(x, BF16), x.reshape(2, 3, 2, 4, 2, channels)
    for reduction, expected in ("Max", windows.max((2, 4))), ("Mean", windows.mean((2, 4))):
        size = [1, 2, 2, 1]
        y = raw.CpuoptPool(
            image=narrow, reduction=reduction, ksize=size, strides=size, padding="VALID", Tout=BF16
        )
        assert_rounded(y, expected, BF16)

    def standard(values, axes):
        return (values - values.mean(axes, keepdims=True)) / values.std(axes, keepdims=True)

    y = raw.CpuoptLayerNorm(x=[narrow, tf.cast(other, BF16)], args=[], variance_epsilon=0, Tout=BF16)
    assert_rounded(y, standard(np.float64(x) + other, -1), BF16)
    y = raw.CpuoptGroupNorm(
        x=narrow, args=[narrow], fused_ops=["Add"], groups=1, variance_epsilon=0, Tout=BF16
    )
    assert_rounded(y, standard(np.float64(x), (1, 2, 3)) + x, BF16)


@pytest.mark.parametrize(("keys", "depth"), [(1, 2), (33, 7), (131, 70)])
def test_attention(keys, depth):
    query, key, value = (exact(2, length, 3, depth) / 2 for length in (100, keys, keys))
    y = raw.CpuoptAttention(
        **{name: tf.cast(x, BF16) for name, x in {"query": query, "key": key, "value": value}.items()},
        args=[],
        scores_equation="bqhd,bkhd->bhqk",
        output_equation="bhqk,bkhd->bqhd",
    )
    weights = np.exp(np.einsum("bqhd,bkhd->bhqk", np.float64(query), key))
    assert_close(y, np.einsum("bhqk,bkhd->bqhd", weights / weights.sum(-1, keepdims=True), value), 5e-3)


def test_int8_takes_the_same_ranges_from_bfloat16():
    x = exact(2, 9, 9, 200)
    x[1, 0, 0, 199] = -np.inf
    for w in normal(1, 1, 200, 20), normal(3, 3, 200, 20):
        for batch in x[:1], x:
            wide, narrow = (
                raw.CpuoptFusedConv(images=[image], filter=w, args=[], precision="int8", **SAME)
                for image in (batch, tf.cast(batch, BF16))
            )
            np.testing.assert_array_equal(narrow, wide)


def types_of(node):
    return [tf.as_dtype(value.dtype) for value in (node.inputs[0], node.output)]


@pytest.mark.parametrize("skip", [JOINING, ()], ids=["apart", "joined"])
def test_what_a_product_would_round_is_stored_rounded(skip):
    x, first, second = normal(4, 40, 40, 32), normal(1, 1, 32, 64), normal(3, 3, 64, 32)

    def function(x):
        hidden = ops.fused_conv2d(x, first, activation="relu", precision="bf16")
        return ops.fused_conv2d(hidden, second, padding="SAME", precision="bf16")

    with watching(skip) as rewrites:
        y = traced(function, x)(x)
    assert rewrites.fired["narrow"] == 1 and rewrites.fired["chains"] == (not skip)
    np.testing.assert_allclose(y, function(x), atol=1e-3)


def test_a_value_that_float32_code_reads_is_not_rounded():
    x, w = normal(50, 64), normal(64, 64)

    def function(x):
        hidden = ops.fused_matmul(x, w)
        return ops.fused_matmul(hidden, w, precision="bf16"), ops.layer_norm(hidden), tf.cast(hidden, BF16)

    with watching(JOINING) as rewrites:
        actual = traced(function, x)(x)
    assert not rewrites.fired["narrow"]
    assert_close(actual[1], function(x)[1])


def test_casts_are_fused_into_the_ops():
    x, w = exact(50, 64), normal(64, 32)

    def function(x):
        y = ops.fused_matmul(tf.cast(x, tf.float32), w, precision="bf16")
        return tf.cast(tf.reshape(y, [-1]), BF16)

    narrow = x.astype(BF16.as_numpy_dtype)
    with watching(JOINING) as rewrites:
        y = traced(function, narrow)(narrow)
    assert rewrites.computing() == ["CpuoptFusedMatMul"]
    assert types_of(rewrites.only("CpuoptFusedMatMul")) == [BF16, BF16]
    assert_rounded(y, (np.float64(x) @ rounded(w)).ravel(), BF16)


@pytest.mark.parametrize("poison", [0, np.nan])
@pytest.mark.parametrize(("size", "taps"), [(7, 1), (120, 1), (120, 3)])
def test_a_chain_keeps_a_fixed_range_in_bytes(size, taps, poison):
    x, spatial, mixing = normal(2, size, size, 72), normal(3, 3, 72, 1), normal(taps, taps, 72, 24)
    x[1, 3, 3, 5] += poison

    def function(x):
        hidden = ops.fused_depthwise_conv2d(x, spatial, padding="SAME", activation="relu6")
        return ops.fused_conv2d(hidden, mixing, padding="SAME", precision="int8", input_range=[0, 6])

    with watching() as rewrites:
        y = traced(function, x)(x)
    assert rewrites.fired["chains"] and np.isnan(y).sum() == (24 * (2 + taps) ** 2 if poison else 0)
    assert_close(y, function(x))


def test_a_residual_block_leaves_its_shared_input_alone():
    x, first, second = normal(2, 20, 20, 64), normal(1, 1, 64, 16), normal(1, 1, 16, 64)

    def block(x):
        return x + tf.nn.conv2d(tf.nn.relu(tf.nn.conv2d(x, first, 1, "SAME")), second, 1, "SAME")

    def function(x):
        shared = block(tf.sin(x))
        return shared, block(shared)

    with watching() as rewrites:
        actual = traced(function, x)(x)
    assert rewrites.fired["chains"] == 2
    expected = np.sin(np.float64(x))
    for y in actual:
        assert_close(y, expected := expected + np.maximum(expected @ first[0, 0], 0) @ second[0, 0])
