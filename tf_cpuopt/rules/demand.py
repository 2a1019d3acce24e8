"""Computes only the part of a tensor that its users read: one token of a sequence, or every other pixel."""

from typing import NamedTuple

from tf_cpuopt.graph.equation import Equation
from tf_cpuopt.graph.ir import FLOAT, INT32, Graph, Node, Value
from tf_cpuopt.graph.sizes import static
from tf_cpuopt.rewrite.builder import Builder
from tf_cpuopt.rewrite.rule import known
from tf_cpuopt.rules import epilogue
from tf_cpuopt.rules.program import is_elementwise


class _Position(NamedTuple):
    axis: int
    at: int


def _picked(node: Node) -> _Position | None:
    """For x[:, i] and the like."""
    if node.op != "StridedSlice" or node.foreign or node.output.dtype != FLOAT:
        return None
    begin, steps, attrs = node.inputs[1].ints, node.inputs[3].ints, node.attrs
    axis = attrs["shrink_axis_mask"].bit_length() - 1
    if not begin or not steps or set(steps) != {1} or attrs["ellipsis_mask"] or attrs["new_axis_mask"]:
        return None
    whole = attrs["begin_mask"] & attrs["end_mask"] | 1 << max(axis, 0)
    plain = axis >= 0 and attrs["shrink_axis_mask"] == 1 << axis and whole == 2 ** len(begin) - 1
    return _Position(axis, begin[axis]) if plain and node.inputs[0].shape else None


def _pick(b: Builder, x: Value, position: _Position, keep_axis: bool) -> Value:
    axis, at = position
    shape = known(x.shape)
    bounds = [b.constant([0] * axis + [last]) for last in (at, at + 1)]
    return b.op(
        "StridedSlice",
        [x, *bounds, b.constant([1] * (axis + 1))],
        (*shape[:axis], *[1] * keep_axis, *shape[axis + 1 :]),
        x.dtype,
        T=x.dtype,
        Index=INT32,
        begin_mask=2**axis - 1,
        end_mask=2 ** (axis + (at == -1)) - 1,
        shrink_axis_mask=0 if keep_axis else 1 << axis,
    )


def _input_axes(node: Node, axis: int) -> list[int | None] | None:
    """If the node treats each position of an output axis by itself, the matching axis of each input."""
    shape = node.output.shape
    if node.foreign or len(node.outputs) > 1 or not shape or any(v.shape is None for v in node.inputs):
        return None
    axes: list[int | None] = []
    if node.op == "CpuoptEinsum":
        equation = Equation.parse(node.attrs["equation"])
        # An epilogue may give the result more axes than the product has.
        label = (
            equation.output[axis] if "." not in str(equation) and len(equation.output) == len(shape) else None
        )
        if label is None or (label in equation.left) == (label in equation.right):
            return None
        axes = [term.index(label) if label in term else None for term in equation[:2]]
        sizes = [known(v.shape)[own] for v, own in zip(node.inputs, axes, strict=False) if own is not None]
        if sizes != [shape[axis]]:  # or stretch it
            return None
    elif node.op not in ("CpuoptLayerNorm", "CpuoptEpilogue") and not is_elementwise(node):
        return None
    if axis >= len(shape) - (epilogue.column_axes(node) if node.op in epilogue.FUSED else 1):
        return None
    if node.op == "CpuoptLayerNorm" and node.inputs[0].shape != shape:
        return None
    for value in node.inputs[len(axes) :]:
        own = axis - len(shape) + known(value.rank)
        size = known(value.shape)[own] if own >= 0 else 1
        if size not in (1, shape[axis]):
            return None
        axes.append(None if size == 1 else own)
    return axes


def one_position(graph: Graph) -> None:
    """A classifier reads one token of its last layer."""
    order = graph.in_order()
    picks = {node: position for node in order if (position := _picked(node))}
    reads: dict[Node, list[_Position | None]] = {node: [position] for node, position in picks.items()}
    narrowed: dict[Node, _Position] = {}
    for node in reversed(order) if picks else ():
        if node in picks or not node.outputs or node.followers:
            continue
        wanted = {
            position
            for user in node.output.users
            for value, position in zip(user.inputs, reads.get(user, [None] * len(user.inputs)), strict=False)
            if value is node.output
        }
        position = wanted.pop() if len(wanted) == 1 else None
        if position and (axes := _input_axes(node, position.axis)) and any(a is not None for a in axes):
            narrowed[node] = position
            reads[node] = [None if axis is None else _Position(axis, position.at) for axis in axes]

    places = {node: index for index, node in enumerate(narrowed)}  # consumers first
    for pick in (pick for pick in picks if pick.inputs[0].node in narrowed):
        b = Builder(graph, pick)
        made: dict[Value, Value] = {}
        members = _ancestors(pick, narrowed)
        for node in sorted(members, key=lambda node: -places[node]):
            inputs = [
                made.get(value) or _pick(b, value, position, keep_axis=True) if position else value
                for value, position in zip(node.inputs, reads[node], strict=True)
            ]
            whole, axis = known(node.output.shape), narrowed[node].axis
            made[node.output] = b.like(node, inputs, (*whole[:axis], 1, *whole[axis + 1 :]))
            made[node.output].node.covers, node.covers = node.covers, []
        result = _pick(b, made[pick.inputs[0]], _Position(picks[pick].axis, 0), keep_axis=False)
        b.commit({pick.output: result}, members)
        graph.fired["one_position"] += 1


def _ancestors(node: Node, among: dict[Node, _Position]) -> dict[Node, None]:
    found: dict[Node, None] = {}
    pending = [node]
    while pending:
        earlier = [v.node for v in pending.pop().inputs if v.node in among and v.node not in found]
        found |= dict.fromkeys(earlier)
        pending += earlier
    return found


def _skips_pixels(user: Node, image: Value) -> tuple[int, ...] | None:
    """The strides of a convolution with one tap that reads `image` as its input, and no padding."""
    if user.op != "CpuoptFusedConv" or user.foreign or user.attrs["parts"] > 1 or user.attrs["repeats"]:
        return None
    taps = static(user.inputs[1].shape)
    plain = taps and set(taps[:-2]) == {1} and not any(user.attrs["explicit_paddings"])
    return user.attrs["strides"] if plain and image not in user.inputs[1:] else None


def _with_strides(graph: Graph, node: Node, strides: tuple[int, ...]) -> None:
    image, taps = node.output, static(node.inputs[node.attrs["parts"]].shape)
    sizes = static((image.shape or ())[1:])
    operands = [v for v in epilogue.args(node) if not epilogue.per_column(node, v.shape)]
    if not sizes or not taps or len(sizes) + 1 != len(strides):
        return
    if any(operand.shape != image.shape for operand in operands):
        return
    b = Builder(graph, node)
    shape = (known(image.shape)[0], *(-(-n // s) for n, s in zip(sizes, strides[1:], strict=True)))
    window: dict[str, object] = {"strides": strides}
    if node.attrs["padding"] == "SAME":
        dilations = (node.attrs["dilations"] or (1,) * len(strides))[1:-1]
        spans = [(count - 1) * dilation for count, dilation in zip(taps, dilations, strict=False)]
        pads = (0, 0, *(pad for span in spans for pad in (span // 2, span - span // 2)), 0, 0)
        window |= {"padding": "EXPLICIT", "explicit_paddings": pads}
    ones = (1,) * len(strides)
    inputs = [
        b.op("CpuoptPool", [v], shape, reduction="Mean", ksize=ones, strides=strides, padding="VALID")
        if index > node.attrs["parts"] and v in operands
        else v
        for index, v in enumerate(node.inputs)
    ]
    for user in image.users:
        user.attrs["strides"] = ones
    image.shape = shape
    b.commit({image: b.like(node, inputs, shape, **window)})
    graph.fired["every_other_pixel"] += 1


def every_other_pixel(graph: Graph) -> None:
    """Strided 1x1 convolutions hand their stride to the convolution before them."""
    for node in reversed(graph.in_order()):
        if node.op != "CpuoptFusedConv" or node.source or set(node.attrs["strides"]) != {1}:
            continue
        users = node.output.users
        wanted = {None if user.source else _skips_pixels(user, node.output) for user in users}
        if len(wanted) == 1 and (strides := wanted.pop()) and max(strides) > 1:
            _with_strides(graph, node, strides)
