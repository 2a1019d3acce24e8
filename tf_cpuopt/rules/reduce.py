"""Reductions and softmax."""

from tf_cpuopt.graph.ir import Value
from tf_cpuopt.rewrite.builder import Builder
from tf_cpuopt.rewrite.pattern import Name, names, one_of, op
from tf_cpuopt.rewrite.rule import known, require, rule

x, axes = names("x", "axes")


@rule(one_of("Sum", "Mean", "Max", "Min")(x, axes))
def reduction(b: Builder, x: Value, axes: Value) -> Value:
    listed = known(axes.ints, "the list of axes")
    require(known(axes.rank) <= 1)
    if x.rank is not None:
        require(all(-x.rank <= axis < x.rank for axis in listed), "an axis is out of range")
        listed = tuple(sorted(axis % x.rank for axis in listed))
    require(len(set(listed)) == len(listed), "an axis is listed twice")
    return b.op(
        "CpuoptReduce", [x], b.shape, reduction=b.root.op, axes=listed, keep_dims=b.root.attrs["keep_dims"]
    )


@rule(one_of("Softmax", "_MklSoftmax")(x))
def softmax(b: Builder, x: Value) -> Value:
    return b.op("CpuoptSoftmax", [x], b.shape)


@rule(op.Reshape(op.CpuoptReduce(x, keep_dims=False, axes=Name("reduced")).named("y")))
def keep_dims(b: Builder, x: Value, y: Value, reduced: tuple[int, ...]) -> Value:
    require(b.shape == tuple(1 if axis in reduced else size for axis, size in enumerate(known(x.shape))))
    return b.like(y.node, [x], b.shape, keep_dims=True)


RULES = [reduction, softmax, keep_dims]
