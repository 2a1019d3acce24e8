"""Removes nodes that change nothing, which would otherwise hide patterns."""

from tf_cpuopt.graph.ir import BOOL, VIEWS, Graph, Value
from tf_cpuopt.rewrite.builder import Builder, bypass
from tf_cpuopt.rewrite.pattern import ANY, names, one_of, op
from tf_cpuopt.rewrite.rule import Declined, require, rule

x, y, paddings = names("x", "y", "paddings")


def identities(graph: Graph) -> None:
    """Gradients have been taken by now, so StopGradient is one too."""
    for node in graph.in_order():
        passes_on = node.op in ("Identity", "IdentityN", "StopGradient", "PreventGradient", "Cast")
        if passes_on and not node.foreign and node in graph.nodes:
            bypass(graph, node)


@rule(one_of(*VIEWS - {"Identity"})(x))
def same_shape(b: Builder, x: Value) -> Value:
    for _ in range(4):
        if b.shape is not None and x.shape == b.shape:
            return x
        if x.node.op not in VIEWS or x.node.controls:
            break
        x = x.node.inputs[0]
    raise Declined


@rule(op.Pad(x, paddings))
def no_padding(b: Builder, x: Value, paddings: Value) -> Value:
    require(paddings.ints == (0, 0) * (x.rank or 0))
    return x


@rule(x * 1 | x / 1)
def times_one(b: Builder, x: Value) -> Value:
    return x


_all_true = op.Fill(ANY, 1).shared().named("filled")
_first, _second = names("first", "second")
_mask = op.LogicalAnd(_all_true, _first) | op.LogicalAnd(op.LogicalAnd(_all_true, _first), _second)


@rule(op.SelectV2(_mask, x, y))
def mask_without_fill(
    b: Builder, filled: Value, x: Value, y: Value, first: Value, second: Value | None = None
) -> Value:
    """Keras stretches attention masks to the shape of the scores, which the selection does by itself."""
    require(x.shape is not None and filled.shape == x.shape)
    mask = b.op("LogicalAnd", [first, second], None, BOOL) if second else first
    return b.like(b.root, [mask, x, y], b.shape)


RULES = [same_shape, no_padding, times_one, mask_without_fill]
