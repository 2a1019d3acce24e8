import numpy as np
import pytest
import tensorflow as tf

import tf_cpuopt
from tests import reference
from tests.support import assert_close, normal, succeeds
from tf_cpuopt import ops

rng = np.random.default_rng(0)
UNIT = {"input_scale": 1.0, "weight_scale": 1.0}
types = pytest.mark.parametrize(("dtype", "zero"), [(np.int8, -3), (np.uint8, 0), (np.uint8, 200)])


def integers(dtype, *shape):
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


@types
@pytest.mark.parametrize("weight", [tf.constant, tf.Variable])
@pytest.mark.parametrize(("m", "k", "n"), [(1, 1, 1), (0, 4, 3), (3, 0, 2), (7, 13, 5), (300, 515, 130)])
def test_matmul_is_exact(m, k, n, weight, dtype, zero):
    a, b = integers(dtype, m, k), integers(np.int8, k, n)
    for transposed in False, True:
        y = ops.quantized_matmul(
            a, weight(b.T if transposed else b), transpose_b=transposed, input_zero_point=zero, **UNIT
        )
        np.testing.assert_array_equal(y, (np.int64(a) - zero) @ b)


@types
@pytest.mark.parametrize(
    ("channels", "depthwise"), [(1, False), (8, False), (19, False), (1, True), (19, True)]
)
@pytest.mark.parametrize("window", [{}, {"strides": 2}, {"dilations": 2}], ids=str)
def test_convolution_is_exact(window, channels, depthwise, dtype, zero):
    x, w = integers(dtype, 2, 9, 11, channels), integers(np.int8, 3, 3, channels, 2 if depthwise else 20)
    y = ops.quantized_conv2d(
        x, tf.Variable(w), padding="SAME", depthwise=depthwise, input_zero_point=zero, **window, **UNIT
    )
    grouped = w.reshape(3, 3, 1, -1) if depthwise else w
    np.testing.assert_array_equal(y, reference.conv(np.float64(x) - zero, grouped, padding="SAME", **window))


@pytest.mark.parametrize("whole_bias", [False, True])
def test_bias_residual_activation_and_requantization(whole_bias):
    a, b, residual = integers(np.uint8, 50, 40), integers(np.int8, 40, 30), integers(np.int8, 50, 30)
    scales, bias = abs(normal(30)) / 100, np.int32(normal(30) * 1e4)
    arguments = {
        "input_scale": 0.02,
        "input_zero_point": 100,
        "weight_scale": scales,
        "bias": bias if whole_bias else np.float32(bias * scales * 0.02),
        "residual": residual,
        "residual_scale": 0.1,
        "residual_zero_point": 5,
        "activation": "relu",
    }
    expected = np.maximum(((np.int64(a) - 100) @ b + bias) * scales * 0.02 + (residual - 5.0) * 0.1, 0)
    assert_close(ops.quantized_matmul(a, b, **arguments), expected)
    y = ops.quantized_matmul(
        a, b, output_dtype=tf.int8, output_scale=0.05, output_zero_point=-100, **arguments
    )
    assert y.dtype == tf.int8 and np.max(y) == 127
    np.testing.assert_allclose(y, np.minimum(expected / 0.05 - 100, 127), atol=0.501)


def test_weights_are_packed_once_and_followed_as_they_change():
    a, b = integers(np.uint8, 5, 70), tf.Variable(tf.ones([70, 40], tf.int8))
    multiply = tf.function(lambda a: ops.quantized_matmul(a, b, **UNIT))
    multiply(a)
    packs = tf_cpuopt.stats()["weight_packs"]
    multiply(a)
    assert tf_cpuopt.stats()["weight_packs"] == packs
    b.assign(tf.fill([70, 40], np.int8(-2)))
    np.testing.assert_array_equal(multiply(a), np.int64(a) @ b.numpy())
    assert tf_cpuopt.stats()["weight_packs"] > packs


@pytest.mark.parametrize("isa", ["avx", "avx2", "avx512", "best"])
def test_sums_of_extreme_values_do_not_saturate(isa):
    code = """
        import numpy as np
        from tf_cpuopt import ops
        a, b = np.full((7, 512), 255, np.uint8), np.resize(np.int8([127, -128]), (512, 40))
        y = ops.quantized_matmul(a, b, input_scale=1.0, weight_scale=1.0)
        np.testing.assert_array_equal(y, np.int64(a) @ b)
    """
    succeeds(code, TF_CPUOPT_MAX_ISA=isa)


def test_a_zero_point_out_of_range_is_refused():
    with pytest.raises(ValueError, match="input_zero_point"):
        ops.quantized_matmul(integers(np.int8, 2, 2), integers(np.int8, 2, 2), input_zero_point=128, **UNIT)
    x, w = integers(np.uint8, 1, 4, 4, 4), integers(np.int8, 3, 3, 4, 2)
    with pytest.raises(tf.errors.InvalidArgumentError, match="input_zero_point"):
        ops.quantized_conv2d(x, w, padding="SAME", input_zero_point=tf.constant(256), **UNIT)


@types
def test_a_valid_convolution_that_skips_the_last_pixels(dtype, zero):
    x, w = integers(dtype, 3, 10, 12, 8), integers(np.int8, 3, 3, 8, 70)
    y = ops.quantized_conv2d(x, w, strides=2, input_zero_point=zero, **UNIT)
    np.testing.assert_array_equal(y, reference.conv(np.float64(x) - zero, w, strides=2))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_pooling_stays_in_eight_bits(dtype):
    x = integers(dtype, 2, 6, 8, 19)
    windows = x.reshape(2, 3, 2, 4, 2, 19)
    largest, mean = ops.quantized_max_pool(x, 2, 2), ops.quantized_avg_pool(x, 2, 2)
    assert largest.dtype == mean.dtype == dtype
    np.testing.assert_array_equal(largest, windows.max((2, 4)))
    np.testing.assert_array_equal(mean, np.rint(windows.mean((2, 4))))


def test_add_and_concat_rescale():
    a, b = integers(np.uint8, 40, 30), integers(np.int8, 40, 30)
    scales = {"scales": [0.5, 0.25], "zero_points": [10, -3], "output_scale": 0.5, "output_zero_point": 10}
    total = ops.quantized_add([a, b[0]], activation="relu", **scales)
    joined = ops.quantized_concat([a, b], 1, **scales)
    assert total.dtype == joined.dtype == tf.uint8
    np.testing.assert_array_equal(
        total, np.minimum(np.rint(np.maximum(a - 10.0 + (b[0] + 3.0) / 2, 0)) + 10, 255)
    )
    np.testing.assert_array_equal(joined, np.hstack([a, np.maximum(np.rint((b + 3.0) / 2) + 10, 0)]))
