"""Sharpens TensorFlow's shape inference, which loses track of unknown sizes at most reshapes."""

import functools
import itertools
from collections.abc import Callable, Sequence

from tensorflow.core.framework import tensor_shape_pb2

from tf_cpuopt.graph.ir import Node
from tf_cpuopt.graph.sizes import Shape, Size, Unknown, product

# None stands for a size that this inference adds nothing about.
type _Partial = Sequence[Size | None] | None

BROADCASTING = frozenset(
    "Add AddV2 Sub Mul RealDiv Maximum Minimum SquaredDifference Less LessEqual Greater GreaterEqual "
    "LogicalAnd LogicalOr SelectV2 DivNoNan".split()
)
_ALSO_BROADCASTING = frozenset("Pow MulNoNan Xlogy Xdivy Div FloorDiv FloorMod".split())


def broadcast(shapes: Sequence[Shape | None]) -> _Partial:
    if None in shapes:
        return None
    result = []
    for sizes in itertools.zip_longest(*(reversed(shape or ()) for shape in shapes), fillvalue=1):
        stretched = set(sizes) - {1} or {1}
        result.append(stretched.pop() if len(stretched) == 1 else None)
    return result[::-1]


def _requested(node: Node, index: int) -> list[Size] | None:
    content = node.inputs[index].content
    return None if content is None or content.ndim != 1 else content.tolist()


def _reshape(node: Node) -> _Partial:
    source, sizes = node.inputs[0].shape, _requested(node, 1)
    if sizes is None or -1 not in sizes:
        return sizes
    try:
        rest = None if source is None else product(source) // product([s for s in sizes if s != -1])  # type: ignore[operator]
    except TypeError, ZeroDivisionError:
        rest = None
    return [rest if size == -1 else size for size in sizes]


def _tile(node: Node) -> _Partial:
    source, multiples = node.inputs[0].shape, _requested(node, 1)
    if source is None or multiples is None or len(source) != len(multiples):
        return None
    if any(isinstance(multiple, int) and multiple < 0 for multiple in multiples):
        return None
    return [size * multiple for size, multiple in zip(source, multiples, strict=True)]


def _batch_matmul(node: Node) -> _Partial:
    batch = broadcast([value.shape and value.shape[:-2] for value in node.inputs])
    return None if batch is None else [*batch, None, None]


def _transpose(node: Node) -> _Partial:
    source, perm = node.inputs[0].shape, node.inputs[1].ints
    if source is None or perm is None or sorted(perm) != list(range(len(source))):
        return None
    return [source[axis] for axis in perm]


def _reduce(node: Node) -> _Partial:
    source, axes = node.inputs[0].shape, node.inputs[1].ints
    if source is None or axes is None:
        return None
    reduced = [axis in axes or axis - len(source) in axes for axis in range(len(source))]
    kept = [
        (size, gone)
        for size, gone in zip(source, reduced, strict=True)
        if node.attrs["keep_dims"] or not gone
    ]
    return [1 if gone else size for size, gone in kept]


def _merge(node: Node) -> _Partial:
    shapes = [value.shape for value in node.inputs]  # a loop's last one is not known yet
    if None in shapes or len({len(shape or ()) for shape in shapes}) > 1:
        return None
    return [sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes, strict=True)]


_SHAPE_INPUTS = {
    **dict.fromkeys(
        "AvgPool3DGrad AvgPoolGrad Conv2DBackpropInput Conv3DBackpropInputV2 Fill RandomStandardNormal "
        "DepthwiseConv2dNativeBackpropInput RandomUniform StatelessRandomNormalV2 StatelessRandomUniformV2 "
        "StridedSliceGrad".split(),
        0,
    ),
    **dict.fromkeys(("BroadcastTo", "CpuoptPoolGrad"), 1),
    **dict.fromkeys(("ScatterNd", "Slice"), 2),
}
_RULES: dict[str, Callable[[Node], _Partial]] = {
    **dict.fromkeys(
        BROADCASTING | _ALSO_BROADCASTING, lambda node: broadcast([value.shape for value in node.inputs])
    ),
    # cc/kernels/graph_shapes.cc keeps a branch's sizes apart from those outside.
    **dict.fromkeys(("Switch", "_SwitchN"), lambda node: node.inputs[0].shape),
    "Enter": lambda node: node.inputs[0].shape if node.attrs["is_constant"] else None,
    "Merge": _merge,
    **dict.fromkeys(("Sum", "Mean", "Max", "Min"), _reduce),
    "Reshape": _reshape,
    "Tile": _tile,
    "Transpose": _transpose,
    # Grappler is not trusted with the sizes in a shape input, where an unknown one may stand for -1.
    **{op: functools.partial(_requested, index=index) for op, index in _SHAPE_INPUTS.items()},
    "BatchMatMulV2": _batch_matmul,
}


def is_understood(op: str) -> bool:
    """Whether Grappler too keeps apart the new sizes that it gives."""
    return op in _RULES or op == "BroadcastGradientArgs"


class ShapeReader:
    """Turns TensorFlow's shapes, in which equal negative sizes are equal, into ours. Producers go first."""

    def __init__(self) -> None:
        self._sizes: dict[int, Size] = {}

    def read(self, node: Node, inferred: Sequence[tensor_shape_pb2.TensorShapeProto]) -> None:
        better = _RULES[node.op](node) if node.op in _RULES else None
        if better is not None and any(isinstance(size, int) and size < 0 for size in better):
            better = None
        # The last two outputs of a batch norm's gradient are unused, and do not have the shapes declared.
        inferred = inferred[:3] if node.op.startswith("FusedBatchNormGrad") else inferred
        for value, shape in zip(node.outputs, inferred, strict=False):
            sizes = [-1] * len(better or ()) if shape.unknown_rank else [dim.size for dim in shape.dim]
            if shape.unknown_rank and better is None:
                continue
            hints = better if better is not None and len(better) == len(sizes) else [None] * len(sizes)
            value.shape = tuple(map(self._size, sizes, hints, strict=True))

    def _size(self, size: int, hint: Size | None) -> Size:
        if size >= 0:
            return size
        if hint is None:
            hint = self._sizes[size] if size in self._sizes else Unknown.new()
        if size < -1:
            self._sizes.setdefault(size, hint)
        return hint
