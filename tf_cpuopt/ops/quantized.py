"""Ops on 8-bit tensors. A stored value q stands for (q - zero_point) * scale."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tf_cpuopt.graph import attributes
from tf_cpuopt.ops.call import Tensor, call, epilogue, floats
from tf_cpuopt.ops.images import Layout, Padding, PerAxis, avg_pool, max_pool
from tf_cpuopt.ops.tensors import elementwise
from tf_cpuopt.rules.program import Program


def _integers(value: Tensor) -> Tensor:
    tensor = value if isinstance(value, tf.Variable) else tf.convert_to_tensor(value)
    plain = {tf.qint8: tf.int8, tf.quint8: tf.uint8, tf.qint32: tf.int32}.get(tensor.dtype)
    return tf.bitcast(tensor, plain) if plain else tensor


def _dequantized(value: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
    inputs = [value, floats(zero_point), floats(scale)]
    return elementwise(inputs, ["float32 0", "Sub 3 1", "Mul 4 2"], tf.float32)


def _fusion(
    input: Tensor,
    *,
    input_scale: Tensor,
    weight_scale: Tensor,
    input_zero_point: Tensor = 0,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    residual_scale: Tensor = 1.0,
    residual_zero_point: int = 0,
    output_dtype: tf.DType = tf.float32,
    **fusion: Any,
) -> tuple[list[Any], dict[str, Any]]:
    """The op's last two inputs, and its attributes."""
    if isinstance(input_zero_point, int) and not input.dtype.min <= input_zero_point <= input.dtype.max:
        raise ValueError(f"input_zero_point is {input_zero_point}, which {input.dtype.name} cannot hold")
    operands, steps = [floats(input_scale) * floats(weight_scale)], ["Mul"]
    if bias is not None and _integers(bias).dtype == tf.int32:  # in the units of the sums
        operands, steps, bias = [tf.cast(_integers(bias), tf.float32), *operands], ["BiasAdd", *steps], None
    if residual is not None and _integers(residual).dtype.is_integer:
        residual = _dequantized(_integers(residual), residual_scale, residual_zero_point)
    operands, attrs = epilogue(operands, steps, bias=bias, residual=residual, Tout=output_dtype, **fusion)
    return [tf.cast(input_zero_point, tf.int32), operands], attrs


def quantized_matmul(a: Tensor, b: Tensor, *, transpose_b: bool = False, **quantization: Any) -> Tensor:
    """`a`, int8 or uint8 of any rank, times the int8 matrix `b`. See docs/precision.md for the arguments."""
    a = _integers(a)
    rest, attrs = _fusion(a, **quantization)
    return call("CpuoptQuantizedMatMul", a, _integers(b), *rest, transpose_b=transpose_b, **attrs)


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
    image = _integers(input)
    rest, attrs = _fusion(image, **quantization)
    attrs |= Layout("NHWC").window(strides, padding, dilations) | {"depthwise": depthwise}
    return call("CpuoptQuantizedConv", image, _integers(filter), *rest, **attrs)


def _pool(pool: Callable[..., Tensor], input: Tensor, *window: Any, **arguments: Any) -> Tensor:
    """The result has the input's type, scale and zero point."""
    image = _integers(input)
    pooled = pool(elementwise([image], ["float32 0"], tf.float32), *window, **arguments)
    return elementwise([pooled], ["Round 0", f"{image.dtype.name} 1"], image.dtype)


quantized_max_pool = functools.partial(_pool, max_pool)
quantized_avg_pool = functools.partial(_pool, avg_pool)


def quantized_add(
    terms: Sequence[Tensor],
    *,
    scales: Sequence[float],
    zero_points: Sequence[int],
    output_scale: float,
    output_zero_point: int = 0,
    output_dtype: tf.DType | None = None,
    activation: str | None = None,
) -> Tensor:
    """In one pass, with broadcasting. The result has the first term's type unless `output_dtype` is given."""
    inputs = list(map(_integers, terms))
    if not 0 < len(inputs) == len(scales) == len(zero_points) or not 0 < output_scale < math.inf:
        raise ValueError(
            "Each term needs a scale and a zero point, and output_scale must be positive and finite"
        )
    dtype, program = output_dtype or inputs[0].dtype, Program([], more=len(inputs))
    line = program.line

    def with_number(operation: str, value: int, number: float) -> int:
        return line(operation, value, line(f"Const:{float(number)!r}"))

    values = (
        with_number("Mul", with_number("Sub", line("float32", index), zero_point), scale)
        for index, (scale, zero_point) in enumerate(zip(scales, zero_points, strict=True))
    )
    total = functools.reduce(functools.partial(line, "Add"), values)
    for name in epilogue(activation=activation)[1]["fused_ops"]:
        total = line(f"{name}:{attributes.defaults('CpuoptEpilogue')['leakyrelu_alpha']!r}", total)
    line(
        dtype.name,
        with_number("Add", line("Round", with_number("Div", total, output_scale)), output_zero_point),
    )
    return elementwise(inputs, program.lines, dtype)


def quantized_concat(
    parts: Sequence[Tensor],
    axis: int,
    *,
    scales: Sequence[float],
    zero_points: Sequence[int],
    output_scale: float,
    output_zero_point: int = 0,
) -> Tensor:
    """Only the parts that differ from the output in type, scale or zero point are rescaled."""
    dtype = _integers(parts[0]).dtype
    output: dict[str, Any] = {
        "output_scale": output_scale,
        "output_zero_point": output_zero_point,
        "output_dtype": dtype,
    }
    return tf.concat(
        [
            part
            if (part.dtype, scale, zero_point) == (dtype, output_scale, output_zero_point)
            else quantized_add([part], scales=[scale], zero_points=[zero_point], **output)
            for part, scale, zero_point in zip(map(_integers, parts), scales, zero_points, strict=True)
        ],
        axis,
    )
