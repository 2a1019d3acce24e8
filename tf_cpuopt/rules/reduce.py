"""Reductions and softmax."""

from tf_cpuopt.graph.ir import Value
from tf_cpuopt.rewrite.builder import Builder
from tf_cpuopt.rewrite.pattern import Name, names, one_of, op
from tf_cpuopt.rewrite.rule import known, require, rule

x, axes = names("x", "axes")


def _in_order(axes: tuple[int, ...], rank: int | None) -> tuple[int, ...]:
    """Counted from the first and sorted, as the other rules expect them if the rank is known."""
    if rank is not None:
        require(all(-rank <= axis < rank for axis in axes), "an axis is out of range")
        axes = tuple(sorted(axis % rank for axis in axes))
    require(len(set(axes)) == len(axes), "an axis is listed twice")
    return axes


@rule(one_of("Sum", "Mean", "Max", "Min")(x, axes))
def reduction(b: Builder, x: Value, axes: Value) -> Value:
    require(known(axes.rank) <= 1)
    listed = _in_order(known(axes.ints, "the list of axes"), x.rank)
    return b.op(
        "CpuoptReduce", [x], b.shape, reduction=b.root.op, axes=listed, keep_dims=b.root.attrs["keep_dims"]
    )


@rule(op.CpuoptReduce(x, axes=axes))
def sort_axes(b: Builder, x: Value, axes: tuple[int, ...]) -> Value:
    """Of a reduction that was called by hand."""
    require((listed := _in_order(axes, x.rank)) != axes)
    return b.like(b.root, [x], b.shape, axes=listed)


@rule(one_of("Softmax", "_MklSoftmax")(x))
def softmax(b: Builder, x: Value) -> Value:
    return b.op("CpuoptSoftmax", [x], b.shape)


@rule(op.Reshape(op.CpuoptReduce(x, keep_dims=False, axes=Name("reduced")).named("y")))
def keep_dims(b: Builder, x: Value, y: Value, reduced: tuple[int, ...]) -> Value:
    require(b.shape == tuple(1 if axis in reduced else size for axis, size in enumerate(known(x.shape))))
    return b.like(y.node, [x], b.shape, keep_dims=True)


RULES = [reduction, sort_axes, softmax, keep_dims]
