"""Winograd's algorithm, where a program relies on what the direct one gives."""

import numpy as np
import pytest
import tensorflow as tf

from tests import reference
from tests.support import normal, traced, watching
from tf_cpuopt import native, ops

FILTERS = {
    "winograd_4x4": (3, 3),
    "winograd_2x2": (3, 3),
    "winograd_2x2_of_5x5": (5, 5),
    "winograd_2x4x4": (3, 3, 3),
    "winograd_2x2x2": (3, 3, 3),
    "winograd_4x4x4": (3, 3, 3),
}
every_tile = pytest.mark.parametrize("algorithm", FILTERS)


def operands(algorithm, channels=(24, 70)):
    taps = FILTERS[algorithm]
    return normal(2, *[19 if len(taps) == 2 else 11] * len(taps), channels[0]), normal(*taps, *channels) / 8


def assert_each_close(actual, x, w, **window):
    """Each output within rounding of what its own window holds, and so exactly zero where that is."""
    terms = reference.conv(abs(x), (w != 0) * w.std(), padding="SAME", **window)
    assert (abs(actual.numpy() - reference.conv(x, w, padding="SAME", **window)) <= 2e-4 * terms).all()


@every_tile
@pytest.mark.parametrize("unit", [1, 1 / 16])
def test_round_weights_count_exactly(algorithm, unit):
    x, w = operands(algorithm)
    x, w = np.round(x * 3), np.round(w * 16) * np.float32(unit)
    y = ops.fused_conv(x, w, padding="SAME", algorithm=algorithm)
    np.testing.assert_array_equal(y, reference.conv(x, w, padding="SAME"))


def test_a_variable_that_becomes_round_counts_from_then_on():
    x, w = np.float32(normal(1, 32, 32, 64) > 0), tf.Variable(normal(3, 3, 64, 64))
    conv = traced(lambda x: tf.nn.conv2d(x, w, 1, "SAME"), x)
    with watching():
        conv(x), conv(x)
    w.assign(tf.ones_like(w))
    np.testing.assert_array_equal(conv(x), reference.conv(x, w.numpy(), padding="SAME"))


@every_tile
@pytest.mark.parametrize("marker", [0, 1e-6, -9999, 1e20])
@pytest.mark.parametrize("dilation", [1, 2])
def test_a_window_is_not_spoiled_by_pixels_outside_it(algorithm, marker, dilation):
    x, w = operands(algorithm)
    if abs(marker) < 1:  # a hole
        x[(slice(None), *[slice(2, 9)] * (x.ndim - 2))] *= marker
    else:
        x[(0, *[5] * (x.ndim - 2), 3)] = x[(1, *[0] * (x.ndim - 2))] = marker
    y = ops.fused_conv(x, w, padding="SAME", dilations=dilation, algorithm=algorithm)
    assert_each_close(y, x, w, dilations=dilation)


def test_a_marker_that_reaches_one_channel_only():
    x, w = operands("winograd_4x4")
    w[:, :, 0, 1:], x[0, 6, 6, 0] = 0, 1e20
    assert_each_close(ops.fused_conv(x, w, padding="SAME", algorithm="winograd_4x4"), x, w)


def test_a_mended_output_gets_the_epilogue():
    (x, w), bias = operands("winograd_4x4"), normal(70)
    x[:, 2:9, 2:9], x[0, 14, 14], residual = 0, 1e20, normal(2, 19, 19, 70)
    y = ops.fused_conv(
        x, w, padding="SAME", bias=bias, residual=residual, activation="tanh", algorithm="winograd_4x4"
    )
    np.testing.assert_allclose(y, np.tanh(reference.conv(x, w, padding="SAME") + bias + residual), atol=2e-4)


@pytest.mark.parametrize("stride", [1, 2])
def test_the_input_gradient_beside_a_huge_one(stride):
    size = 19 * stride
    dy, w = normal(1, 19, 19, 24), normal(3 * stride, 3 * stride, 40, 24)
    dy[0, 7, 7] = 1e20

    def gradient(dy, w, **options):
        return ops.fused_conv_transpose(dy, w, [1, size, size, 40], strides=stride, **options).numpy()

    exact = tf.nn.conv2d_transpose(np.float64(dy), np.float64(w), [1, size, size, 40], stride).numpy()
    assert (
        abs(gradient(dy, w, algorithm="winograd_4x4") - exact)
        <= 2e-4 * gradient(abs(dy), np.ones_like(w), algorithm="direct")
    ).all()


@pytest.mark.parametrize("case", ["round", "masked marker", "marker in one channel"])
def test_the_filter_gradient(case):
    x, dy = normal(4, 16, 16, 24), normal(4, 16, 16, 40)
    if case == "round":
        x, dy = np.round(x * 3), np.round(dy)
    else:
        x[0, 6, 6, : 24 if case == "masked marker" else 1], dy[0, 5:8, 5:8] = 1e20, 0
    window = {"strides": [1] * 4, "padding": "SAME"}
    dw = native.raw_ops.CpuoptConvFilterGrad(
        image=x, filter_shape=[3, 3, 24, 40], gradient=dy, algorithm="winograd_4x4", **window
    )
    exact = tf.compat.v1.nn.conv2d_backprop_filter(np.float64(x), [3, 3, 24, 40], np.float64(dy), **window)
    np.testing.assert_allclose(dw, exact, rtol=0, atol=0 if case == "round" else 1e-4 * np.abs(exact).max())
