"""Channels-first graphs. Each of our ops is wrapped in transposes, which then sink until they cancel."""

from collections.abc import Callable, Sequence

import numpy as np

from tf_cpuopt.graph.ir import FLOAT, Value
from tf_cpuopt.graph.shapes import BROADCASTING
from tf_cpuopt.graph.sizes import is_broadcast_to, static
from tf_cpuopt.rewrite.builder import Builder, inverse, permuted
from tf_cpuopt.rewrite.pattern import ANY, Name, names, one_of, op
from tf_cpuopt.rewrite.rule import known, require, rule
from tf_cpuopt.rules.program import is_elementwise

x, perm, bias, paddings = names("x", "perm", "bias", "paddings")


def to_channels_last(layout: str) -> tuple[int, ...]:
    """The permutation from a `data_format` such as NCHW."""
    require(layout in ("NHWC", "NCHW", "NDHWC", "NCDHW"), f"the layout {layout} is not supported")
    return (0, *range(2, len(layout)), 1) if layout[1] == "C" else tuple(range(len(layout)))


def in_channels_last(b: Builder, layout: str, x: Value, compute: Callable[[Value], Value]) -> Value:
    if layout[-1] == "C":
        return compute(x)
    perm = to_channels_last(layout)
    y = compute(b.transpose(x, perm))
    y.shape = permuted(b.shape, perm)
    return b.transpose(y, inverse(perm))


def shape_in_channels_last(b: Builder, layout: str, shape: Value) -> Value:
    if layout[-1] == "C":
        return shape
    require(shape.shape == (len(layout),), "the rank is not known")
    return b.gather(shape, to_channels_last(layout))


@rule(one_of("Transpose", "_MklTranspose")(x, perm))
def transpose(b: Builder, x: Value, perm: Value) -> Value:
    order = known(perm.ints, "the permutation")
    require(perm.rank == 1 and sorted(order) == list(range(len(order))) and x.rank in (None, len(order)))
    return b.transpose(x, order)


_transposed = op.CpuoptTranspose(x, perm=perm).shared()


@rule(op.CpuoptTranspose(_transposed))
def merge_transposes(b: Builder, x: Value, perm: tuple[int, ...]) -> Value:
    require(len(perm) == len(b.root.attrs["perm"]))
    return b.transpose(x, [perm[axis] for axis in b.root.attrs["perm"]])


def _ends_channels_last(perm: tuple[int, ...]) -> bool:
    """Such a transpose stays where it is, which also keeps two from chasing each other."""
    return len(perm) >= 4 and perm == (0, *range(2, len(perm)), 1)


def _is_transposed(value: Value, perm: tuple[int, ...]) -> bool:
    return value.node.op == "CpuoptTranspose" and value.node.attrs["perm"] == perm


def _untransposed(b: Builder, operand: Value, perm: tuple[int, ...]) -> Value:
    """Declines unless that adds no pass over a large tensor."""
    if operand.rank == 0:
        return operand
    if _is_transposed(operand, perm):
        return b.transpose(operand, inverse(perm))
    shape, back = known(operand.shape), inverse(perm)
    require(operand.dtype == FLOAT and len(shape) <= len(perm))
    sizes = static((1,) * (len(perm) - len(shape)) + shape)
    if sizes is not None and sum(size != 1 for size in sizes) <= 1:
        return b.reshape(operand, tuple(sizes[axis] for axis in back))

    require(len(shape) == len(perm))
    at_hand = _ends_channels_last(back) and b.existing_transpose(operand, back)
    require(at_hand or is_broadcast_to(shape, b.shape))
    return b.transpose(operand, back)


def _sunk(b: Builder, perm: tuple[int, ...], inputs: Sequence[Value], **changes: object) -> Value:
    require(b.shape is not None and len(b.shape) == len(perm))
    require(not _ends_channels_last(perm))
    return b.transpose(b.like(b.root, inputs, permuted(b.shape, inverse(perm)), **changes), perm)


_elementwise = one_of(
    *BROADCASTING, "Neg", "Abs", "Square", "Sqrt", "Rsqrt", "Reciprocal", "CpuoptElementwise"
)


@rule(_elementwise(_transposed) | _elementwise(ANY, _transposed))
def sink_through_elementwise(b: Builder, x: Value, perm: tuple[int, ...]) -> Value:
    require(x.rank == len(perm), "the input's rank is not known")  # or the transpose would have to stay too
    require(not is_broadcast_to(permuted(x.shape, perm), b.shape) and is_elementwise(b.root))
    return _sunk(b, perm, [_untransposed(b, operand, perm) for operand in b.root.inputs])


@rule(op.CpuoptEpilogue(_transposed, Targs=()))
def sink_through_activation(b: Builder, x: Value, perm: tuple[int, ...]) -> Value:
    return _sunk(b, perm, [x])


@rule(op.BiasAdd(_transposed, bias))
def sink_through_bias(b: Builder, x: Value, perm: tuple[int, ...], bias: Value) -> Value:
    require(len(perm) >= 2 and perm[1 if b.root.attrs["data_format"] == "NCHW" else -1] == len(perm) - 1)
    return _sunk(b, perm, [x, bias], data_format="NHWC")


@rule(one_of("Pad", "PadV2", "MirrorPad")(_transposed, paddings))
def sink_through_pad(b: Builder, x: Value, perm: tuple[int, ...], paddings: Value) -> Value:
    require(paddings.shape == (len(perm), 2))
    moved = np.reshape(known(paddings.ints), (-1, 2))[list(inverse(perm))]
    return _sunk(b, perm, [x, b.constant(moved, paddings.dtype), *b.root.inputs[2:]])


@rule(op.ConcatV2(_transposed) | op.ConcatV2(ANY, _transposed))
def sink_through_concat(b: Builder, x: Value, perm: tuple[int, ...]) -> Value:
    *parts, axis = b.root.inputs
    position = known(axis.ints)[0]
    require(-len(perm) <= position < len(perm) and all(part.rank == len(perm) for part in parts))
    # A thin part that is transposed in its turn must not send the concatenation back.
    is_thin = is_broadcast_to(permuted(x.shape, perm), b.shape)
    require(not is_thin or all(_is_transposed(part, perm) for part in parts))
    return _sunk(
        b, perm, [*(_untransposed(b, part, perm) for part in parts), b.constant(perm[position], axis.dtype)]
    )


@rule(op.CpuoptReduce(_transposed, axes=Name("axes")))
def sink_through_reduction(b: Builder, x: Value, perm: tuple[int, ...], axes: tuple[int, ...]) -> Value:
    require(x.rank == len(perm) and all(0 <= axis < len(perm) for axis in axes))
    moved = tuple(sorted(perm[axis] for axis in axes))
    if b.root.attrs["keep_dims"]:
        return _sunk(b, perm, [x], axes=moved)
    kept = [axis for axis in perm if axis not in moved]
    return _sunk(b, tuple(sorted(kept).index(axis) for axis in kept), [x], axes=moved)


LOWER = [transpose]
SINK = [
    merge_transposes,
    sink_through_elementwise,
    sink_through_activation,
    sink_through_bias,
    sink_through_pad,
    sink_through_concat,
    sink_through_reduction,
]
