"""Each op and algorithm, on tensors that are stored in bfloat16."""

import numpy as np
import pytest
import tensorflow as tf

from tests import reference
from tests.support import BF16, assert_close, assert_rounded, exact, normal
from tf_cpuopt import native

raw = native.raw_ops
SAME = {"strides": [1] * 4, "padding": "SAME"}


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
