import numpy as np
import pytest
import tensorflow as tf

from tests import reference
from tests.ops.test_contractions import by_every_algorithm
from tests.support import assert_close, normal, stock
from tf_cpuopt import native, ops

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

SAME = {"padding": "SAME"}
CONVOLUTIONS = [
    ((2, 9, 11, 5), (1, 1, 5, 70), {}),
    ((1, 13, 9, 3), (7, 7, 3, 20), {"strides": 2, **SAME}),
    ((3, 14, 15, 19), (3, 3, 19, 35), SAME),
    ((1, 30, 30, 64), (3, 3, 64, 130), {}),
    ((2, 2, 1, 4), (3, 3, 4, 5), SAME),
    ((1, 12, 11, 6), (5, 5, 6, 17), SAME),
    ((1, 17, 19, 9), (9, 7, 9, 3), SAME),
    ((2, 15, 14, 8), (3, 3, 8, 2), {"dilations": (2, 3), **SAME}),
    ((2, 9, 10, 4), (2, 3, 4, 6), {"strides": (3, 2), "padding": [(0, 0), (3, 0), (1, 4), (0, 0)]}),
    ((2, 10, 10, 4), (1, 1, 4, 6), {"strides": 3}),
    ((1, 9, 9, 4), (3, 2, 4, 6), {"strides": 2, "dilations": 2, **SAME}),
    ((2, 8, 9, 12), (3, 3, 4, 15), SAME),
    ((2, 8, 17, 22), (3, 2, 2, 22), SAME),
    ((1, 9, 16, 40), (3, 3, 4, 40), {"strides": 2}),
    ((2, 8, 9, 37), (3, 3, 1, 37), SAME),
    ((1, 11, 20, 5), (5, 4, 1, 15), {"strides": 2, **SAME}),
    ((3, 50, 6), (4, 6, 18), {"dilations": 3, **SAME}),
    ((2, 7, 6, 9, 5), (3, 3, 3, 5, 18), SAME),
    ((1, 6, 8, 6, 4), (2, 2, 2, 4, 3), {"strides": 2}),
    ((1, 5, 6, 7, 20), (3, 3, 3, 1, 20), SAME),
]


@pytest.mark.parametrize(("image", "taps", "window"), CONVOLUTIONS)
@pytest.mark.parametrize("weight", [tf.constant, tf.Variable])
def test_conv(image, taps, window, weight):
    x, w, bias = normal(*image), normal(*taps), normal(taps[-1])
    expected = reference.conv(x, w, **window)
    residual = normal(*expected.shape)
    for y in by_every_algorithm(
        ops.fused_conv, x, weight(w), bias=bias, residual=residual, activation="elu", **window
    ):
        assert_close(y, reference.ACTIVATIONS["Elu"](expected + bias + residual), 1e-4)


@pytest.mark.parametrize(("image", "taps", "window"), CONVOLUTIONS)
def test_conv_transpose(image, taps, window):
    w, bias = normal(*taps), normal(image[-1])
    dy = normal(*reference.conv(np.zeros(image), w, **window).shape)
    for dx in by_every_algorithm(
        ops.fused_conv_transpose, dy, tf.Variable(w), image, bias=bias, **{"padding": "VALID", **window}
    ):
        assert_close(dx, reference.conv_input_gradient(image, w, dy, **window) + bias, 1e-4)


def filter_gradient(x, shape, dy, algorithm="", strides=1, padding="VALID", dilations=1):
    window = ops.images.Layout(None, tf.constant(x)).window(strides, padding, dilations)
    return ops.call.call(
        "CpuoptConvFilterGrad",
        tf.constant(x),
        tf.constant(shape),
        tf.constant(dy),
        algorithm=algorithm,
        **window,
    )


@pytest.mark.parametrize(("image", "taps", "window"), [*CONVOLUTIONS, ((40, 20, 20, 8), (3, 3, 8, 8), SAME)])
def test_filter_gradient(image, taps, window):
    x = normal(*image)
    dy = normal(*reference.conv(x, np.zeros(taps), **window).shape)
    for dw in by_every_algorithm(filter_gradient, x, taps, dy, **window):
        assert_close(dw, reference.conv_filter_gradient(x, taps, dy, **window), 1e-4)


def test_the_cases_above_reach_every_algorithm():
    found = {
        a.name
        for image, taps, window in CONVOLUTIONS
        for a in ops.algorithms(ops.fused_conv, normal(*image), normal(*taps), **window)
    }
    winograd = {f"winograd_{tile}" for tile in ("2x2", "4x4", "2x2_of_5x5", "2x2x2", "2x4x4", "4x4x4")}
    assert found >= {"direct", "depthwise", "thin"} | winograd
    assert ("onednn" in found) == (native.configuration["onednn_version"] != "none")


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize(
    ("image", "taps"),
    [((2, 12, 12, 16), (3, 3, 16, 16)), ((2, 9, 9, 8), (5, 5, 8, 2)), ((2, 8, 8, 8, 4), (3, 3, 3, 4, 8))],
)
def test_a_non_finite_input_reaches_only_its_windows(image, taps, bad):
    x, w = normal(*image), normal(*taps)
    x[1, 5, 6].flat[3] = bad
    expected = reference.conv(x, w, **SAME)
    for y in by_every_algorithm(ops.fused_conv, x, w, activation="relu", **SAME):
        assert_close(y, np.maximum(expected, 0), 1e-4)
    dy = normal(*expected.shape)
    for dw in by_every_algorithm(filter_gradient, x, taps, dy, **SAME):
        assert_close(dw, reference.conv_filter_gradient(x, taps, dy, **SAME), 1e-4)


@pytest.mark.parametrize(
    ("image", "taps"), [((1, 14, 14, 512), (3, 3, 512, 64)), ((1, 8, 8, 8, 128), (3, 3, 3, 128, 32))]
)
def test_winograd_stays_within_its_bound_on_deep_layers(image, taps):
    x, w = np.maximum(normal(*image), 0), normal(*taps)
    expected = reference.conv(x, w, **SAME)
    for y in by_every_algorithm(ops.fused_conv, x, w, **SAME):
        assert_close(y, expected, 1e-4)


def test_batch_norm_step_is_accurate_far_from_zero():
    x, w = normal(2, 5, 5, 1) + 4096, np.ones((1, 1, 1, 3), np.float32)
    vectors = [np.full(3, value, np.float32) for value in (1.5, 0.25, 4096, 2)]
    y = ops.fused_conv2d(x, w, vectors, fused_ops=["FusedBatchNorm"], epsilon=0.5)
    assert_close(y, np.repeat((np.float64(x) - 4096) / np.sqrt(2.5) * 1.5 + 0.25, 3, -1), 1e-6)


def test_channels_first_with_flat_explicit_padding():
    x, w, residual = normal(2, 6, 7, 3), normal(3, 3, 3, 4), normal(2, 4, 5, 4)
    window = {"strides": [1, 1, 2, 1], "padding": "EXPLICIT", "explicit_paddings": [0, 0, 0, 0, 1, 2, 0, 0]}
    y = ops.fused_conv2d(
        x.transpose(0, 3, 1, 2), w, residual=residual.transpose(0, 3, 1, 2), data_format="NCHW", **window
    )
    expected = reference.conv(x, w, strides=(2, 1), padding=[(0, 0), (1, 2), (0, 0), (0, 0)]) + residual
    assert_close(y, expected.transpose(0, 3, 1, 2))


def test_depthwise_on_a_very_wide_image_and_separable():
    x, w, mix = normal(1, 5, 9000, 3), normal(3, 3, 3, 2), normal(1, 1, 6, 4)
    assert_close(ops.fused_depthwise_conv2d(x, w, **SAME), reference.depthwise(x, w, **SAME))
    assert_close(
        ops.fused_separable_conv2d(x, w, mix, strides=2),
        reference.conv(reference.depthwise(x, w, strides=2), mix),
    )


@pytest.mark.parametrize("image", [(0, 5, 5, 3), (2, 0, 5, 3)])
def test_empty_images(image):
    x = normal(*image)
    assert ops.fused_conv2d(x, normal(3, 3, 3, 4), **SAME).shape == (*image[:3], 4)
    assert ops.max_pool(x, 2, 1, "SAME").shape == image
    assert ops.fused_instance_norm(x).shape == image
    assert_close(filter_gradient(x, (3, 3, 3, 4), normal(*image[:3], 4), **SAME), np.zeros((3, 3, 3, 4)))


POOLS = [
    ((2, 9, 11, 19), 3, 2, "SAME"),
    ((2, 8, 8, 32), 2, 2, "VALID"),
    ((1, 9, 9, 3), 11, 1, "SAME"),
    ((3, 20, 5), 4, 3, "SAME"),
    ((2, 5, 6, 7, 17), (2, 3, 2), (1, 2, 3), "SAME"),
]


@pytest.mark.parametrize(("image", "ksize", "strides", "padding"), POOLS)
@pytest.mark.parametrize("name", ["max_pool", "avg_pool"])
def test_pool(name, image, ksize, strides, padding):
    x = normal(*image)
    x.flat[7] = np.nan
    assert_close(
        getattr(ops, name)(x, ksize, strides, padding), getattr(reference, name)(x, ksize, strides, padding)
    )


@pytest.mark.parametrize(("image", "ksize", "strides", "padding"), POOLS)
def test_the_first_of_tied_maxima_takes_the_gradient(image, ksize, strides, padding):
    x = tf.constant(normal(*image).round())
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = ops.max_pool(x, ksize, strides, padding)
    dy = normal(*y.shape)
    assert_close(
        tape.gradient(y, x, tf.constant(dy)),
        reference.max_pool_gradient(x.numpy(), dy, ksize, strides, padding),
    )


def test_global_pools_and_channel_shuffle():
    x = normal(2, 3, 4, 6)
    assert_close(ops.global_avg_pool(x), x.mean((1, 2)))
    assert_close(ops.global_max_pool(x, "NCHW"), x.max((2, 3)))
    assert_close(ops.channel_shuffle(x, 2), x[..., [0, 3, 1, 4, 2, 5]])


def test_a_convolution_reads_parts_and_repeats():
    first, second, w = normal(2, 4, 5, 9), normal(2, 4, 5, 20), normal(3, 3, 29, 18)
    expected = reference.conv(np.concatenate([first, second], -1).repeat(2, 1).repeat(3, 2), w, **SAME)
    for algorithm in "direct", "winograd_4x4":
        attrs = {"repeats": [1, 2, 3, 1], "strides": [1] * 4, "algorithm": algorithm, **SAME}
        assert_close(
            native.raw_ops.CpuoptFusedConv(images=[first, second], filter=w, args=[], **attrs), expected, 1e-4
        )


@pytest.mark.parametrize(("batch", "size", "channels"), [(9, 33, 24), (40, 17, 130), (3, 4, 150)])
def test_winograd_filter_gradient_of_few_and_many_tiles(batch, size, channels):
    x, dy, shape = normal(batch, size, size, channels), normal(batch, size, size, 70), (3, 3, channels, 70)
    actual = native.raw_ops.CpuoptConvFilterGrad(
        image=x, filter_shape=shape, gradient=dy, strides=[1] * 4, padding="SAME", algorithm="winograd_4x4"
    )
    assert_close(actual, reference.conv_filter_gradient(x, shape, dy, padding="SAME"), 1e-4)


def test_transposed_convolution_of_many_large_images():
    x, w, residual = normal(16, 50, 51, 8), normal(3, 3, 9, 8), normal(16, 100, 102, 9)
    with stock():
        expected = tf.nn.conv2d_transpose(np.float64(x), np.float64(w), residual.shape, 2) + residual
    assert_close(ops.fused_conv_transpose(x, w, residual.shape, strides=2, residual=residual), expected)
