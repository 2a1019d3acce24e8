"""Spells out FusedBatchNorm in training, and its gradient, as reductions and elementwise nodes.

They then fuse with the activation and the residual as Keras 3's own spelling does.
"""

import contextlib
import math
from collections.abc import Sequence

from tf_cpuopt.graph.ir import FLOAT, INT32, Graph, Node, Value
from tf_cpuopt.graph.sizes import static
from tf_cpuopt.rewrite.builder import Builder, inverse
from tf_cpuopt.rewrite.rule import Declined, known, require
from tf_cpuopt.rules.backward import summed
from tf_cpuopt.rules.batch_norm import FUSED_BATCH_NORM
from tf_cpuopt.rules.formula import apply, cast
from tf_cpuopt.rules.layout import to_channels_last


class _Formula:
    """Arithmetic on one node's images, in channels-last order, and on their per-channel vectors."""

    def __init__(self, graph: Graph, node: Node, x: Value) -> None:
        self.b = Builder(graph, node)
        self._perm = to_channels_last(node.attrs["data_format"])
        require(x.rank == len(self._perm) and x.dtype == FLOAT and not node.foreign)
        self.x = self.image(x)
        self.channels = known(static(known(self.x.shape)[-1:]))
        require(0 not in known(self.x.shape))

    def image(self, value: Value) -> Value:
        return self.b.transpose(value, self._perm)

    def restored(self, value: Value) -> Value:
        return self.b.transpose(value, inverse(self._perm))

    def __call__(self, op: str, *operands: Value | float) -> Value:
        return apply(self.b, op, *operands)

    def reduced(self, reduction: str, image: Value) -> Value:
        return summed(self.b, image, range(len(self._perm) - 1), False, reduction)

    def replace(self, outputs: Sequence[Value]) -> None:
        self.b.commit({old: new for old, new in zip(self.b.root.outputs, outputs, strict=False) if old.users})

    def count(self) -> Value | float:
        if (sizes := static(known(self.x.shape)[:-1])) is not None:
            return math.prod(sizes)
        size = self.b.op("Size", [self.x], (), INT32, T=FLOAT)
        return self("RealDiv", cast(self.b, size, FLOAT), self.channels[0])


def _gradient(graph: Graph, node: Node) -> None:
    dy, x, scale, mean, variance = node.inputs[:5]
    f = _Formula(graph, node, x)
    dy, centered, count = f.image(dy), f("Sub", f.x, mean), f.count()
    inverse_deviation = f("Rsqrt", f("AddV2", variance, node.attrs["epsilon"]))
    d_offset = f.reduced("Sum", dy)
    d_scale = f("Mul", f.reduced("Sum", f("Mul", dy, centered)), inverse_deviation)
    slope = f("RealDiv", f("Mul", d_scale, inverse_deviation), count)
    free = f("Sub", f("Sub", dy, f("RealDiv", d_offset, count)), f("Mul", centered, slope))
    dx = f.restored(f("Mul", free, f("Mul", scale, inverse_deviation)))
    f.replace((dx, d_scale, d_offset))


def _is_its_gradient(user: Node, node: Node) -> bool:
    if not user.op.startswith("FusedBatchNormGrad") or not user.attrs["is_training"] or user.foreign:
        return False
    (dy, x, scale, *saved), (its_x, its_scale, *_) = user.inputs[:5], node.inputs
    same_tensors = x is its_x and saved == node.outputs[3:5] and scale.shape == its_scale.shape
    same_layout = dy.shape == x.shape and user.attrs["data_format"] == node.attrs["data_format"]
    read = [value.index for value in user.outputs if value.users]
    return same_tensors and same_layout and bool(read) and max(read) < 3


def _forward(graph: Graph, node: Node) -> None:
    x, scale, offset, old_mean, old_variance = node.inputs
    f, factor = _Formula(graph, node, x), node.attrs["exponential_avg_factor"]
    require(scale.shape == offset.shape == f.channels and node.output.users)
    require(factor == 1 or old_mean.shape == old_variance.shape == f.channels)
    # The last three outputs are private to a kernel and its gradient, so the two are replaced together.
    gradients = list(dict.fromkeys(user for value in node.outputs[3:] for user in value.users))
    require(all(_is_its_gradient(user, node) for user in gradients))
    for value in node.outputs[1:5]:
        value.shape = f.channels
    for user in gradients:
        _gradient(graph, user)

    mean = f.reduced("Mean", f.x)
    centered, count = f("Sub", f.x, mean), f.count()
    variance = f.reduced("Mean", f("Square", centered))
    multiplier = f("Mul", f("Rsqrt", f("AddV2", variance, node.attrs["epsilon"])), scale)
    y = f.restored(f("AddV2", f("Mul", centered, multiplier), offset))
    running = [mean, f("Mul", variance, f("RealDiv", count, f("Maximum", f("Sub", count, 1), 1)))]
    if factor != 1:
        running = [
            f("AddV2", f("Mul", old, 1 - factor), f("Mul", new, factor))
            for old, new in zip((old_mean, old_variance), running, strict=True)
        ]
    f.replace((y, *running, mean, variance))
    graph.fired["training_batch_norm"] += 1


def training_batch_norm(graph: Graph) -> None:
    for node in graph.in_order():
        if node.op in FUSED_BATCH_NORM.root_ops() and node.attrs["is_training"]:
            with contextlib.suppress(Declined):
                _forward(graph, node)
