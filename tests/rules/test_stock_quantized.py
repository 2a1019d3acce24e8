"""TensorFlow's quantized ops, against their formulas. Several of its own kernels are wrong or missing."""

from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.util import _pywrap_util_port

from tests import reference
from tests.ops.test_quantized import integers
from tests.support import assert_close, check, normal, stock, traced, watching
from tf_cpuopt.graph.attributes import op_definition
from tf_cpuopt.rules.stock_quantized import OPS

PLAIN = {tf.quint8: tf.uint8, tf.qint8: tf.int8, tf.qint32: tf.int32}
QUANTIZED = {plain: dtype for dtype, plain in PLAIN.items()}


def constant(array):
    dtype = QUANTIZED.get(tf.as_dtype(array.dtype), tf.float32)
    return tf.constant(array.astype(dtype.as_numpy_dtype), dtype)


def plain(outputs):
    return [tf.bitcast(y, PLAIN.get(y.dtype, y.dtype)) for y in tf.nest.flatten(outputs)]


@pytest.mark.parametrize("kind", ["matmul", "transposed", "VALID", "SAME"])
def test_unsigned_weights_give_tensorflows_own_sums(kind):
    def function(x, w):
        (a, *a_range), (b, *b_range) = (
            tf.quantization.quantize(v, tf.reduce_min(v), tf.reduce_max(v), tf.quint8, "MIN_FIRST")
            for v in (x, w)
        )
        if kind.isupper():
            return plain(tf.compat.v1.nn.quantized_conv2d(a, b, *a_range, *b_range, [1, 2, 2, 1], kind))
        ranges = dict(zip(("min_a", "max_a", "min_b", "max_b"), (*a_range, *b_range), strict=True))
        return plain(tf.raw_ops.QuantizedMatMul(a=a, b=b, transpose_b=kind == "transposed", **ranges))

    shapes = {"matmul": [(9, 3000), (3000, 21)], "transposed": [(9, 70), (21, 70)]}
    inputs = [normal(*shape) + 3 for shape in shapes.get(kind, [(2, 9, 8, 5), (3, 3, 5, 21)])]
    with stock():
        expected = traced(function, *inputs)(*inputs)
    assert check(function, *inputs, reference=lambda *_: expected, tolerance=1e-6).fired["stock_quantized"]


@pytest.mark.parametrize("whole_bias", [False, True])
@pytest.mark.parametrize("name", sorted(OPS - {"QuantizedMatMul"}))
def test_signed_weights(name, whole_bias):
    matmul, depthwise = "MatMul" in name, "Depthwise" in name
    x = integers(np.uint8, *((9, 12) if matmul else (2, 5, 6, 12)))
    w = integers(np.int8, *((12, 12) if matmul else (3, 3, 12, 1 if depthwise else 12)))
    per_channel = "PerChannel" in name or (not matmul and "Bias" in name)
    high = np.linspace(1, 2, 12, dtype=np.float32) if per_channel else np.float32(2)
    step = 3 / 255 * high / 127
    sums = (
        np.int64(x) @ w if matmul else reference.conv(np.float64(x), w.reshape(3, 3, -1, 12), padding="SAME")
    )
    arguments, expected = [x, w], sums * step
    if "Bias" in name:
        whole = whole_bias and name.endswith(("quantize", "MatMulWithBias"))
        arguments.append(np.int32(normal(12) * 1e4) if whole else normal(12))
        expected = expected + arguments[-1] * (step if whole else 1)
    arguments += [np.float32(0), np.float32(3), -high, high]
    if name.endswith("quantize"):
        arguments += [np.float32(-4), np.float32(20)]
    if "Sum" in name and "Requantize" in name:
        summand = integers(np.int8 if "Signed" in name else np.uint8, *sums.shape)
        arguments += [summand, np.float32(0), np.float32(5)]
        expected = expected + summand * (5 / np.iinfo(summand.dtype).max)
    elif "Sum" in name:
        arguments.append(normal(*sums.shape))
        expected = expected + arguments[-1]
    attrs = {"Toutput": tf.float32} if "Dequantize" in name else {}
    attrs |= {} if matmul else {"strides": [1] * 4, "padding": "SAME"}
    attrs |= {"out_type": tf.qint32} if "PerChannel" in name else {}
    names = [argument.name for argument in op_definition(name).input_arg]

    def function():
        return plain(
            getattr(tf.raw_ops, name)(**dict(zip(names, map(constant, arguments), strict=True)), **attrs)
        )

    with watching() as rewrites, mock.patch.object(_pywrap_util_port, "IsMklEnabled", lambda: False):
        y, *ends = tf.function(function, autograph=False)()
    assert rewrites.fired["stock_quantized"]
    expected = np.maximum(expected, 0) if "Relu" in name else expected
    if y.dtype == tf.float32:
        assert_close(y, expected)
    elif y.dtype == tf.int32:
        np.testing.assert_allclose(y, expected / step, atol=0.6)
        assert_close(np.broadcast_to(ends[1], 12), np.broadcast_to(step * 2**31, 12))
    else:
        np.testing.assert_allclose(
            y, np.clip(expected / 20 * y.dtype.max, y.dtype.min, y.dtype.max), atol=0.501
        )
        assert ends == [-4, 20]


@pytest.mark.parametrize("mode", ["MIN_FIRST", "SCALED"])
def test_the_modes_of_a_matmuls_input(mode):
    def function():
        ranges = {"min_a": -1.0, "max_a": 3.0, "min_b": -2.0, "max_b": 1.0}
        frozen = {"min_freezed_output": 0.0, "max_freezed_output": 1.0}
        return tf.raw_ops.QuantizedMatMulWithBiasAndDequantize(
            a=constant(a),
            b=constant(b),
            bias=bias,
            Toutput=tf.float32,
            input_quant_mode=mode,
            **ranges,
            **frozen,
        )

    a, b, bias = integers(np.uint8, 9, 70), integers(np.int8, 70, 21), normal(21)
    real = a * (4 / 255) - 1 if mode == "MIN_FIRST" else a * (3 / 255)
    assert check(function, reference=lambda: real @ b * (2 / 127) + bias).fired["stock_quantized"]
