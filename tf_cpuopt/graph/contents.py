"""Works out small tensors ahead of time: constants, shapes, and the arithmetic on both."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tf_cpuopt.graph.ir import BFLOAT16, BOOL, FLOAT, INT32, INT64, Value
from tf_cpuopt.graph.sizes import Unknown, product, static

_MOST_ELEMENTS = 32
_NUMPY = {FLOAT: np.float32, tf.float64.as_datatype_enum: np.float64, BOOL: np.bool_}
_NUMPY[BFLOAT16] = tf.bfloat16.as_numpy_dtype


def _strided_slice(attrs: dict[str, Any], x: Any, *bounds: Any) -> Any:
    index: list[Any] = []
    for axis, (begin, end, step) in enumerate(zip(*bounds, strict=True)):
        has = {
            name.removesuffix("_mask") for name in attrs if name.endswith("_mask") and attrs[name] >> axis & 1
        }
        if has & {"ellipsis", "new_axis"}:
            index.append(... if "ellipsis" in has else None)
        elif "shrink_axis" in has:
            index.append(begin)
        else:
            index.append(slice(None if "begin" in has else begin, None if "end" in has else end, step))
    return x[tuple(index)]


def _slice(attrs: dict[str, Any], x: Any, begin: Any, size: Any) -> Any:
    return x[tuple(slice(b, None if n == -1 else b + n) for b, n in zip(begin, size, strict=True))]


def _gather(attrs: dict[str, Any], x: Any, indices: Any, axis: Any) -> Any:
    if attrs["batch_dims"] or (indices < 0).any():
        raise ValueError("TensorFlow's to compute or to reject")
    return np.take(x, indices.astype(int), axis.item())


def _range(attrs: dict[str, Any], *bounds: Any) -> Any:
    return list(range(*(bound.item() for bound in bounds))[: _MOST_ELEMENTS + 1])


def _stitch(attrs: dict[str, Any], *parts: Any) -> Any:
    count = attrs["N"]
    items = {
        i: item
        for indices, data in zip(parts[:count], parts[count:], strict=True)
        for i, item in zip(indices.flat, data.flat, strict=True)
    }
    return np.array([items[index] for index in range(len(items))], object)


def _fill(attrs: dict[str, Any], shape: Any, item: Any) -> Any:
    return np.full(shape.tolist(), item, item.dtype) if product(shape.tolist()) <= _MOST_ELEMENTS else None  # type: ignore[operator]


def _prod(attrs: dict[str, Any], x: Any, axes: Any) -> Any:
    return np.prod(x, tuple(axes.flat), keepdims=attrs["keep_dims"])


def _plain(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda attrs, *operands: function(*operands)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Identity": _plain(lambda x: x),
    "Cast": _plain(lambda x: x),
    "AddV2": _plain(operator.add),
    "Sub": _plain(operator.sub),
    "Mul": _plain(operator.mul),
    "Neg": _plain(operator.neg),
    "RealDiv": _plain(operator.truediv),
    "FloorDiv": _plain(lambda x, y: x // y if x.dtype == object else np.floor(x / y)),
    "FloorMod": _plain(operator.mod),
    "Sqrt": _plain(np.sqrt),
    "Rsqrt": _plain(lambda x: 1 / np.sqrt(x)),
    "Reshape": _plain(lambda x, shape: x.reshape(shape.tolist())),
    "ExpandDims": _plain(lambda x, axis: np.expand_dims(x, axis.item())),
    "ConcatV2": _plain(lambda *parts: np.concatenate(parts[:-1], parts[-1].item())),
    "Pack": lambda attrs, *parts: np.stack(parts, attrs["axis"]),
    "Prod": _prod,
    "StridedSlice": _strided_slice,
    "Slice": _slice,
    "GatherV2": _gather,
    "Range": _range,
    "InvertPermutation": _plain(lambda perm: [perm.tolist().index(axis) for axis in range(len(perm))]),
    "DynamicStitch": _stitch,
    "Fill": _fill,
}


def _evaluate(value: Value) -> Any:
    node = value.node
    match node.op:
        case "Const":
            shape = static(node.output.shape)
            if shape is None or math.prod(shape) > _MOST_ELEMENTS:
                return None
            return node.attrs["value"] if node.source is None else tf.make_ndarray(node.attrs["value"])
        case "Shape" | "ShapeN" | "Size" | "Rank" if (sizes := node.inputs[value.index].shape) is not None:
            return {"Size": product(sizes), "Rank": len(sizes)}.get(node.op, sizes)
        case op if op in _FUNCTIONS and all(operand.content is not None for operand in node.inputs):
            return _FUNCTIONS[op](node.attrs, *(operand.content for operand in node.inputs))
    return None


def _integer(item: Any, dtype: int) -> int | Unknown:
    if not isinstance(item, Unknown) and abs(item) >= 2 ** (31 if dtype == INT32 else 63):
        raise OverflowError("TensorFlow's result would wrap")
    return item if isinstance(item, Unknown) else int(item)


def content_of(value: Value) -> np.ndarray | None:
    """None if it is not known."""
    if (dtype := value.dtype) not in (INT32, INT64, *_NUMPY):
        return None
    try:
        with np.errstate(all="ignore"):
            if (result := _evaluate(value)) is None or np.size(result) > _MOST_ELEMENTS:
                return None
            if dtype in _NUMPY:
                unknown = any(isinstance(item, Unknown) for item in np.ravel(result))
                return None if unknown else np.asarray(result).astype(_NUMPY[dtype])
        integers = np.array([_integer(item, dtype) for item in np.ravel(result)], object)
        return integers.reshape(np.shape(result))
    except TypeError, ValueError, LookupError, ArithmeticError:
        return None  # a sum of unknown sizes, or a mistake that TensorFlow will report
