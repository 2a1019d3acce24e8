"""Concatenated channels and repeated pixels, which a convolution can read without their being stored."""

from collections.abc import Sequence

from tf_cpuopt.graph.ir import Value
from tf_cpuopt.graph.sizes import static
from tf_cpuopt.rewrite.builder import Builder
from tf_cpuopt.rewrite.pattern import Name, names, op
from tf_cpuopt.rewrite.rule import known, require, rule

x, multiples = names("x", "multiples")

_FEWEST_CHANNELS = 8  # below this, copying pixel by pixel is no faster than TensorFlow's way


def _assembled(b: Builder, parts: Sequence[Value], repeats: Sequence[int] = ()) -> Value:
    for part in parts:
        require(part.rank in (3, 4, 5) and known(static(known(part.shape)[-1:]))[0] >= _FEWEST_CHANNELS)
    require(not repeats or (min(repeats) >= 1 and repeats[0] == repeats[-1] == 1))
    return b.op("CpuoptAssemble", parts, b.shape, parts=len(parts), repeats=tuple(repeats))


@rule(op.ConcatV2)
def concat_channels(b: Builder) -> Value:
    *parts, axis = b.root.inputs
    require(axis.ints in ((-1,), (known(parts[0].rank) - 1,)))
    return _assembled(b, parts)


@rule(op.Reshape(op.Tile(op.ExpandDims(x).named("column"), multiples)))
def repeat_pixels(b: Builder, x: Value, column: Value, multiples: Value) -> Value:
    """tf.repeat along one axis."""
    shape, factors = known(x.shape), known(multiples.ints)
    axis = max(range(len(factors)), key=factors.__getitem__, default=0)
    repeats = factors[1:]
    require(axis > 0 and sum(factor != 1 for factor in factors) == 1 and len(repeats) == len(shape))
    require(column.shape == (*shape[:axis], 1, *shape[axis:]) and min(factors) >= 1)
    require(b.shape == tuple(size * factor for size, factor in zip(shape, repeats, strict=True)))
    return _assembled(b, [x], repeats)


@rule(op.ResizeNearestNeighbor(x, align_corners=False))
def resize_by_repeating(b: Builder, x: Value) -> Value:
    before, after = known(static(known(x.shape)[1:3])), known(b.root.inputs[1].ints)
    # Only for these is TensorFlow's float arithmetic on positions exact.
    factors = [
        next((f for f in (1, 2, 4, 8) if old * f == new > 0), 0)
        for old, new in zip(before, after, strict=False)
    ]
    require(x.rank == 4 and len(after) == 2)
    return _assembled(b, [x], (1, *factors, 1))


@rule(
    op.CpuoptAssemble(op.CpuoptAssemble(repeats=Name("inner")).named("image"), parts=1, repeats=Name("outer"))
)
def merge_repeats(b: Builder, image: Value, inner: tuple[int, ...], outer: tuple[int, ...]) -> Value:
    repeats = [i * o for i, o in zip(inner or (1,) * len(outer), outer, strict=True)]
    return _assembled(b, image.node.inputs, repeats)


RULES = [concat_channels, repeat_pixels, resize_by_repeating, merge_repeats]
