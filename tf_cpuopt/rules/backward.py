"""Tidies what autodiff writes, so that a backward pass is made of the same parts as a forward one."""

import functools
from collections.abc import Sequence

from tf_cpuopt.graph.ir import FLOAT, Graph, Node, Value
from tf_cpuopt.graph.shapes import BROADCASTING, broadcast
from tf_cpuopt.graph.sizes import Shape, is_broadcast_to
from tf_cpuopt.rewrite.builder import Builder
from tf_cpuopt.rewrite.pattern import ANY, Name, Scalar, names, one_of, op
from tf_cpuopt.rewrite.rule import known, require, rule

x, y, shape = names("x", "y", "shape")


def _reads(node: Node, source: Node, depth: int) -> bool:
    return any(
        v.node is source or (depth > 0 and v.node.is_pure and _reads(v.node, source, depth - 1))
        for v in node.inputs
    )


def _meets(node: Node, control: Node) -> bool:
    """Whether the result of `node` goes nowhere before it is combined with that of `control`."""
    for _ in range(8):
        if _reads(node, control, 1):
            return True
        if len(successors := node.successors()) != 1 or node.followers or not successors[0].is_pure:
            break
        (node,) = successors
    return False


def implied_controls(graph: Graph) -> None:
    """Gradient functions make pure nodes wait for the incoming gradient, which they then meet anyway."""
    gates = graph.gates(graph.in_order())
    for node in graph.nodes:
        if not node.is_pure or (graph.has_control_flow and not node.inputs):
            continue
        # Such an edge may also be all that keeps a node from running outside its branch.
        taken = frozenset().union(*(gates[value.node] for value in node.inputs)) if node.controls else ()
        for control in list(node.controls):
            if control.is_pure and gates[control].issubset(taken) and _meets(node, control):
                graph.remove_control(node, control)


def summed(b: Builder, x: Value, axes: Sequence[int], keep_dims: bool, reduction: str = "Sum") -> Value:
    if not axes:
        return x
    kept = [(axis, size) for axis, size in enumerate(known(x.shape)) if keep_dims or axis not in axes]
    sizes = tuple(1 if axis in axes else size for axis, size in kept)
    return b.op("CpuoptReduce", [x], sizes, reduction=reduction, axes=tuple(axes), keep_dims=keep_dims)


def _stretches(small: Shape, full: Shape) -> bool:
    return len(small) <= len(full) and all(
        size in (1, wanted) for size, wanted in zip(small[::-1], full[::-1], strict=False)
    )


_broadcast_axes = Name("axes", lambda value: value.node.op == "BroadcastGradientArgs")


@rule(op.Reshape(op.Sum(x, _broadcast_axes), shape))
def undo_broadcast(b: Builder, x: Value, axes: Value, shape: Value) -> Value:
    full, small = known(x.shape), known(b.shape)
    own, other = (tuple(known(axes.node.inputs[i].content).tolist()) for i in (axes.index, 1 - axes.index))
    # A batch matmul's gradient leaves out the two axes of the matrices.
    matrix = small[len(own) :]
    require(own + matrix == small and _stretches(small, full))
    require((*(broadcast([own, other]) or ()), *matrix) == full)
    padded = (1,) * (len(full) - len(small)) + small
    result = summed(b, x, [axis for axis, size in enumerate(full) if size != padded[axis]], keep_dims=True)
    return result if result.shape == small else b.like(b.root, [result, shape], small)


@rule(op.BiasAddGrad(x))
def bias_gradient(b: Builder, x: Value) -> Value:
    rank = known(x.rank, "the input's rank")
    require(rank >= 2)
    channels = rank - 1 if b.root.attrs["data_format"] == "NHWC" else 1
    return summed(b, x, [axis for axis in range(rank) if axis != channels], keep_dims=False)


_ACTIVATION_GRADIENTS = (
    "ReluGrad Relu6Grad LeakyReluGrad EluGrad SigmoidGrad TanhGrad SqrtGrad RsqrtGrad ReciprocalGrad"
)


@rule(one_of(*_ACTIVATION_GRADIENTS.split())(x, y))
def activation_gradient(b: Builder, x: Value, y: Value) -> Value:
    """As a program, which unlike the stock op can take an operand that is only broadcast."""
    require(x.shape is not None and x.shape == y.shape, "its inputs' shapes are not known to be equal")
    line = f"{b.root.op}:{b.root.attrs.get('alpha', 0)!r} 0 1"
    return b.op("CpuoptElementwise", [x, y], b.shape, program=(line,), results=(2,))


def _is_affine(y: Value) -> bool:
    """Whether one tensor, scaled and shifted by smaller ones, makes `y`."""
    for _ in range(3):
        full = [value for value in y.node.inputs if not is_broadcast_to(value.shape, y.shape)]
        if y.node.op not in ("AddV2", "Mul", "Sub") or len(full) != 1:
            return False
        if y.node.op == "Mul":
            return True
        (y,) = full
    return False


@rule(op.CpuoptElementwise(ANY, op.CpuoptEpilogue(Name("y")).shared().named("activated")))
def mask_from_input(b: Builder, y: Value, activated: Value) -> Value:
    """A ReLU after a norm. The norm's gradient reads its input anyway, and the mask is cheaper to compute
    from that than to read.
    """
    steps = activated.node.attrs["fused_ops"]
    require(steps in (("Relu",), ("Relu6",)) and b.root.attrs["program"] == (f"{steps[0]}Grad:0 0 1",))
    require(_is_affine(y) and len(b.root.outputs) == 1)
    return b.like(b.root, [b.root.inputs[0], y], b.shape)


@rule(op.Pow(x, Scalar("exponent")))
def small_power(b: Builder, x: Value, exponent: float) -> Value:
    require(exponent in (1, 2, 3))
    return functools.reduce(
        lambda product, _: b.op("Mul", [product, x], b.shape, T=FLOAT), range(1, int(exponent)), x
    )


@rule(op.AddN)
def add_in_turn(b: Builder) -> Value:
    terms = b.root.inputs
    require(b.shape is not None and len(terms) <= 16 and all(term.shape == b.shape for term in terms))
    return functools.reduce(lambda total, term: b.op("AddV2", [total, term], b.shape, T=FLOAT), terms)


_stretched = one_of("BroadcastTo", "Tile", "Fill", "ZerosLike").shared()


def _unstretched(b: Builder, value: Value) -> Value:
    """What `value` only repeats, or else itself."""
    node = value.node
    if node.op not in _stretched.root_ops() or node.foreign or node.controls or value.shape is None:
        return value
    if node.op == "ZerosLike":
        return b.constant(0, FLOAT) if value.dtype == FLOAT and not b.graph.has_control_flow else value
    source = node.inputs[node.op == "Fill"]
    return source if source.shape is not None and _stretches(source.shape, value.shape) else value


_broadcasting = one_of(*BROADCASTING, "Neg", "CpuoptElementwise")


@rule(_broadcasting(_stretched) | _broadcasting(ANY, _stretched) | _broadcasting(ANY, ANY, _stretched))
def broadcast_late(b: Builder) -> Value:
    """Computes on the small operand, and stretches the result only if no other operand does."""
    inputs = [_unstretched(b, value) for value in b.root.inputs]
    require(inputs != b.root.inputs and len(b.root.outputs) == 1 and not b.root.attrs.get("reductions"))
    sizes = broadcast([value.shape for value in inputs])
    require(sizes is not None and None not in sizes and b.shape is not None)
    small: Shape = tuple(size for size in sizes or () if size is not None)
    result = b.like(b.root, inputs, small)
    if small == b.shape:
        return result
    full = next(
        (v for v in b.root.inputs if v.shape == b.shape and v.node.op in ("BroadcastTo", "Fill")), None
    )
    if full is not None:
        target = full.node.inputs[full.node.op == "BroadcastTo"]
    else:
        require(all(isinstance(size, int) for size in known(b.shape)))
        target = b.constant(b.shape)
    return b.op("BroadcastTo", [result, target], b.shape, T=FLOAT, Tidx=target.dtype)


LOWER = [undo_broadcast, bias_gradient, activation_gradient]
FOLD = [mask_from_input, small_power, add_in_turn, broadcast_late]
