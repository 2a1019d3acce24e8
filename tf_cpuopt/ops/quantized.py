"""Products of 8-bit tensors. A stored value q stands for (q - zero_point) * scale."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from tf_cpuopt.ops.call import Tensor, call, epilogue, floats
from tf_cpuopt.ops.images import Layout, Padding, PerAxis


def _integers(value: Tensor) -> Tensor:
    tensor = value if isinstance(value, tf.Variable) else tf.convert_to_tensor(value)
    plain = {tf.qint8: tf.int8, tf.quint8: tf.uint8, tf.qint32: tf.int32}.get(tensor.dtype)
    return tf.bitcast(tensor, plain) if plain else tensor


def _epilogue(
    *,
    input_scale: Tensor,
    weight_scale: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    residual_scale: Tensor = 1.0,
    residual_zero_point: int = 0,
    output_dtype: tf.DType = tf.float32,
    **fusion: Any,
) -> tuple[list[Tensor], dict[str, Any]]:
    scale = floats(input_scale) * floats(weight_scale)
    if bias is not None and _integers(bias).dtype == tf.int32:  # in the units of the sums
        bias = tf.cast(_integers(bias), tf.float32) * scale
    if residual is not None and _integers(residual).dtype.is_integer:
        residual = (tf.cast(_integers(residual), tf.float32) - residual_zero_point) * residual_scale
    return epilogue([scale], ["Mul"], bias=bias, residual=residual, Tout=output_dtype, **fusion)


def quantized_matmul(a: Tensor, b: Tensor, *, transpose_b: bool = False, **quantization: Any) -> Tensor:
    """`a`, int8 or uint8 of any rank, times the int8 matrix `b`. See docs/precision.md for the arguments."""
    operands, attrs = _epilogue(**quantization)
    return call(
        "CpuoptQuantizedMatMul", _integers(a), _integers(b), operands, transpose_b=transpose_b, **attrs
    )


def quantized_conv2d(
    input: Tensor,
    filter: Tensor,
    *,
    strides: PerAxis = 1,
    padding: Padding = "VALID",
    dilations: PerAxis = 1,
    depthwise: bool = False,
    **quantization: Any,
) -> Tensor:
    """The same for an NHWC image, which is padded with its zero point."""
    operands, attrs = _epilogue(**quantization)
    attrs |= Layout("NHWC").window(strides, padding, dilations) | {"depthwise": depthwise}
    return call("CpuoptQuantizedConv", [_integers(input)], _integers(filter), operands, **attrs)
