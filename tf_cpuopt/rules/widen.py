"""Computes the bfloat16 parts of a mixed-precision graph, and float16 matmuls, on float32 tensors.

A connected region of bfloat16 nodes is widened if it multiplies. Values are rounded where they leave it, and
may carry more digits within. The products still round their operands; see precision.py.
"""

from collections.abc import Iterator

from tf_cpuopt.graph.ir import BFLOAT16, FLOAT, HALF, VIEWS, Graph, Node, Value
from tf_cpuopt.rewrite.builder import Builder
from tf_cpuopt.rules.formula import cast
from tf_cpuopt.rules.weights import is_weight

_MATMULS = frozenset({"MatMul", "BatchMatMul", "BatchMatMulV2", "Einsum"})
MULTIPLY = _MATMULS | frozenset(
    "Conv2D Conv2DBackpropInput Conv2DBackpropFilter Conv3D Conv3DBackpropInputV2 Conv3DBackpropFilterV2 "
    "DepthwiseConv2dNative DepthwiseConv2dNativeBackpropInput DepthwiseConv2dNativeBackpropFilter".split()
)
# No comparison is among these: it must see on both sides what a node outside the region would see.
_OTHERS = VIEWS | frozenset(
    "Add AddV2 AddN Sub Mul RealDiv Maximum Minimum SquaredDifference Square Neg Abs Sqrt Rsqrt Pow Exp Erf "
    "Erfc Relu Relu6 LeakyRelu Elu Sigmoid Tanh Softplus Softmax BiasAdd SelectV2 Sum Mean Max Min "
    "ReluGrad Relu6Grad LeakyReluGrad EluGrad SigmoidGrad TanhGrad RsqrtGrad BiasAddGrad "
    "MaxPool MaxPool3D AvgPool AvgPool3D MaxPoolGrad AvgPoolGrad AvgPool3DGrad "
    "FusedBatchNormV3 FusedBatchNormGradV3 Transpose Pad ConcatV2 Slice StridedSlice StridedSliceGrad Tile "
    "BroadcastTo Fill ZerosLike OnesLike Shape ShapeN Size SpaceToBatchND BatchToSpaceND".split()
)


def _can_widen(node: Node) -> bool:
    known = (node.op in MULTIPLY or node.op in _OTHERS) and not node.foreign
    return known and any(value.dtype == BFLOAT16 for value in (node.inputs[0], node.output))


def _regions(graph: Graph) -> Iterator[list[Node]]:
    left = set(filter(_can_widen, graph.nodes))
    while left:
        region = [left.pop()]
        for node in region:
            for value in (v for v in (*node.inputs, *node.outputs) if v.dtype == BFLOAT16):
                joined = left.intersection((value.node, *value.users))
                left -= joined
                region += joined
        yield region


def _is_stored_narrow(node: Node) -> bool:
    """Widening such an operand on every call would cost more than the stock op does."""
    operands = [value for value in node.inputs if value.dtype == BFLOAT16]
    return any(map(is_weight, operands)) or all(value.node.op == "_Arg" for value in operands)


def _narrows(node: Node) -> bool:
    plain = node.op == "Cast" and not node.foreign and not node.attrs["Truncate"]
    return plain and node.inputs[0].dtype == FLOAT and node.output.dtype == BFLOAT16


def _widen(graph: Graph, node: Node) -> None:
    b, narrow = Builder(graph, node), node.attrs["T"]
    skipped = [value.node for value in node.inputs if _narrows(value.node) and value.content is None]

    def wide(value: Value) -> Value:
        if value.node in skipped:
            return value.node.inputs[0]
        return cast(b, value, FLOAT) if value.dtype == narrow else value

    like = [(FLOAT if value.dtype == narrow else value.dtype, value.shape) for value in node.outputs]
    outputs = b.node(node.op, list(map(wide, node.inputs)), like, **(node.attrs | {"T": FLOAT})).outputs
    results = {
        old: cast(b, new, narrow) if old.dtype == narrow else new
        for old, new in zip(node.outputs, outputs, strict=True)
        if old.users or not old.index
    }
    for rounding in filter(_narrows, b.commit(results, skipped)):
        for user in list(rounding.output.users):
            if user.op == "Cast" and user.output.dtype == FLOAT and not user.foreign:
                Builder(graph, user).commit({user.output: rounding.inputs[0]}, [rounding])
    graph.fired["widen"] += 1


def widen(graph: Graph) -> None:
    chosen = {n for n in graph.nodes if n.op in _MATMULS and not n.foreign and n.attrs["T"] == HALF}
    for region in _regions(graph):
        products = [node for node in region if node.op in MULTIPLY]
        stored = list(filter(_is_stored_narrow, products))
        graph.reasons |= dict.fromkeys(stored, "widen: its operands are stored in bfloat16")
        if products and not stored:
            chosen.update(region)
    for node in graph.in_order() if chosen else ():
        if node in chosen and node in graph.nodes:
            _widen(graph, node)
