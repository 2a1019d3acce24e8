"""Elementwise ops, reductions and transposes."""

import functools
from collections.abc import Sequence

import tensorflow as tf

from tf_cpuopt.ops.call import Tensor, call, floats


def elementwise(inputs: list[Tensor], program: list[str], dtype: tf.DType) -> Tensor:
    """The program's last value."""
    results = [len(inputs) + len(program) - 1]
    return call("CpuoptElementwise", inputs, Tout=[dtype], program=program, results=results)[0]


def _binary(operation: str, compares: bool, x: Tensor, y: Tensor) -> Tensor:
    """With broadcasting, on float32, float64, int32 and int64."""
    dtype = next((tf.as_dtype(value.dtype) for value in (x, y) if hasattr(value, "dtype")), None)
    x = tf.convert_to_tensor(x, dtype)
    y = tf.convert_to_tensor(y, x.dtype)
    program, result = [f"{operation} 0 1"], tf.bool if compares else x.dtype
    if operation == "Div" and x.dtype.is_integer:  # as in tf.divide
        program, result = ["float64 0", "float64 1", "Div 2 3"], tf.float64
    return elementwise([x, y], program, result)


add, subtract, multiply, divide, maximum, minimum = (
    functools.partial(_binary, name, False) for name in ("Add", "Sub", "Mul", "Div", "Maximum", "Minimum")
)
equal, not_equal, less, less_equal, greater, greater_equal = (
    functools.partial(_binary, name, True)
    for name in ("Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual")
)


def _reduce(
    reduction: str, x: Tensor, axis: int | Sequence[int] | None = None, keepdims: bool = False
) -> Tensor:
    x = floats(x)
    axes = range(len(x.shape)) if axis is None else [axis] if isinstance(axis, int) else axis
    return call("CpuoptReduce", x, reduction=reduction, axes=list(axes), keep_dims=keepdims)


reduce_sum, reduce_mean, reduce_max, reduce_min = (
    functools.partial(_reduce, name) for name in ("Sum", "Mean", "Max", "Min")
)


def transpose(x: Tensor, perm: Sequence[int], algorithm: str = "") -> Tensor:
    return call("CpuoptTranspose", floats(x), perm=list(perm), algorithm=algorithm)
