"""Tensors that are stored in bfloat16, or in bytes, between our ops."""

import numpy as np
import pytest
import tensorflow as tf

from tests.support import (
    BF16,
    JOINING,
    assert_close,
    assert_rounded,
    exact,
    normal,
    rounded,
    traced,
    watching,
)
from tf_cpuopt import ops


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


def test_float32_attention_of_widened_inputs_rounds_nothing():
    def function(x):
        wide = tf.cast(x, tf.float32)
        return ops.attention(wide, wide, wide)

    x = (normal(2, 30, 3, 16) / 2).astype(BF16.as_numpy_dtype)
    with watching() as rewrites:
        y = traced(function, x)(x)
    assert not rewrites.fired["narrow"]
    assert_close(y, function(x))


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
