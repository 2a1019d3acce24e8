"""Layer, RMS, group and instance normalization, which differ in the axes of their statistics."""

from typing import Any

from tf_cpuopt.graph.ir import FLOAT, Value
from tf_cpuopt.graph.sizes import Shape, product, static, without_leading_ones
from tf_cpuopt.rewrite.builder import Builder, inverse
from tf_cpuopt.rewrite.pattern import ANY, Name, Pattern, Scalar, names, op, squared
from tf_cpuopt.rewrite.rule import known, require, rule
from tf_cpuopt.rules.batch_norm import FUSED_BATCH_NORM, inverse_deviation, normalized
from tf_cpuopt.rules.epilogue import args

x, first, second = names("x", "first", "second")


def _reduced(reduction: str, value: Pattern) -> Pattern:
    return op.CpuoptReduce(value, reduction=reduction, axes=Name("axes"), keep_dims=True)


def _mean(value: Pattern) -> Pattern:
    # tf-keras' group norm takes a weighted mean, with weights of one when there is no mask.
    ones = op.Reshape(op.OnesLike(ANY).shared()).shared().named("ones")
    weighted = op.DivNoNan(_reduced("Sum", ones * value), _reduced("Sum", ones + op.ZerosLike(x)))
    return _reduced("Mean", value) | weighted


_spread = _mean(op.SquaredDifference(x, _mean(x)) | squared(x - _mean(x)))
_corrected = _spread - op.Square(_mean(x - _mean(x))) | _mean(squared(x)) - squared(_mean(x))
_variance = _spread | _corrected | op.Maximum(_corrected, 0)


def _affine(b: Builder, y: Value, gamma: Value | None, beta: Value | None) -> Value:
    for name, operand in ("Mul", gamma), ("AddV2", beta):
        y = b.op(name, [y, operand], y.shape, T=FLOAT) if operand else y
    return y


def _layer_norm(b: Builder, x: Value, axes: tuple[int, ...], epsilon: float, center: bool = True) -> Value:
    rank = known(x.rank, "the input's rank")
    require(axes and axes == tuple(range(rank - len(axes), rank)), "it does not normalize the last axes")
    attrs: dict[str, Any] = {"axes": len(axes), "variance_epsilon": epsilon, "center": center}
    return b.op("CpuoptLayerNorm", [x], x.shape, summands=1, **attrs)


def _group_norm(b: Builder, x: Value, channel_axis: int, groups: int, epsilon: float) -> Value:
    perm = (*(axis for axis in range(known(x.rank)) if axis != channel_axis), channel_axis)
    last = b.transpose(x, perm)
    y = b.op("CpuoptGroupNorm", [last], last.shape, groups=groups, variance_epsilon=epsilon)
    return b.transpose(y, inverse(perm))


def _split_channels(x: Value, axis: int) -> tuple[int, ...] | None:
    """The sizes into which a reshape has split the channels at `axis` to make `x`, if it has."""
    shape: Shape = known(x.shape)
    split = static(shape[axis : axis + 2])
    if x.node.op != "Reshape" or x.node.controls or split is None or len(split) < 2:
        return None
    return split if x.node.inputs[0].shape == (*shape[:axis], product(split), *shape[axis + 2 :]) else None


@rule(normalized(x, _mean(x), _variance))
def normalization(
    b: Builder,
    x: Value,
    axes: tuple[int, ...],
    epsilon: float,
    gamma: Value | None = None,
    beta: Value | None = None,
    ones: Value | None = None,
) -> Value:
    rank = known(x.rank, "the input's rank")
    require(b.shape == x.shape and (ones is None or ones.shape == x.shape))
    kept = [axis for axis in range(rank) if axis not in axes]
    if len(kept) == 2 and kept[0] == 0 and rank > 3 and (split := _split_channels(x, kept[1])):
        trailing = (1,) * (rank - kept[1] - 2)
        given = [v for v in (gamma, beta) if v]
        if all(without_leading_ones(known(v.shape)) == without_leading_ones(split + trailing) for v in given):
            gamma, beta = (v and b.reshape(v, (split[0] * split[1], *trailing)) for v in (gamma, beta))
            y = _affine(b, _group_norm(b, x.node.inputs[0], kept[1], split[0], epsilon), gamma, beta)
            return b.like(x.node, [y, x.node.inputs[1]], x.shape)
    if len(kept) == 2 and kept[0] == 0 and (rank > 3 or kept[1] == 2):
        return _affine(b, _group_norm(b, x, kept[1], -1, epsilon), gamma, beta)
    return _affine(b, _layer_norm(b, x, axes, epsilon), gamma, beta)


_mean_square = _reduced("Mean", squared(x))


@rule(x * inverse_deviation(_mean_square) | x / op.Sqrt(_mean_square + Scalar("epsilon")))
def rms_norm(b: Builder, x: Value, axes: tuple[int, ...], epsilon: float) -> Value:
    return _layer_norm(b, x, axes, epsilon, center=False)


_rows = op.Reshape(x).shared().named("rows")
_ones, _zeros = op.Fill(ANY, 1).shared(), op.Fill(ANY, 0).shared()
_each_row = FUSED_BATCH_NORM(
    _rows, _ones, _zeros, is_training=True, data_format="NCHW", epsilon=Name("epsilon")
)


@rule(op.Reshape(_each_row))
def layer_norm_as_batch_norm(b: Builder, x: Value, rows: Value, epsilon: float) -> Value:
    """tf-keras makes each row a channel of a one-image batch."""
    shape = known(x.shape)
    cuts = [
        cut for cut in range(len(shape)) if rows.shape == (1, product(shape[:cut]), product(shape[cut:]), 1)
    ]
    require(cuts and b.shape == shape)
    return _layer_norm(b, x, tuple(range(cuts[-1], len(shape))), epsilon)


@rule(op.CpuoptLayerNorm(first + second, summands=1))
def norm_of_sum(b: Builder, first: Value, second: Value) -> Value:
    require(first.shape is not None and first.shape == second.shape)
    return b.like(b.root, [first, second, *args(b.root)], b.shape, summands=2)


RECOGNIZE = [normalization, rms_norm, layer_norm_as_batch_norm]
FOLD = [norm_of_sum]
