"""Moves biases, scales, residuals and activations into the op that makes their input."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tf_cpuopt.graph.equation import Equation
from tf_cpuopt.graph.ir import FLOAT, Node, Value
from tf_cpuopt.graph.sizes import Shape, is_broadcast_to, without_leading_ones
from tf_cpuopt.rewrite.builder import Builder
from tf_cpuopt.rewrite.pattern import Name, Pattern, one_of, op
from tf_cpuopt.rewrite.rule import require, rule

# The ops that end in an epilogue.
FUSED = (
    "CpuoptEinsum",
    "CpuoptFusedMatMul",
    "CpuoptFusedConv",
    "CpuoptFusedConvTranspose",
    "CpuoptLayerNorm",
    "CpuoptGroupNorm",
    "CpuoptEpilogue",
)
# Any other step is an activation.
OPERAND_COUNTS = {"BiasAdd": 1, "Add": 1, "Mul": 1, "ReluGrad": 1, "FusedBatchNorm": 4}


class Step(NamedTuple):
    name: str
    operands: Sequence[Value]


def core_inputs(node: Node) -> list[Value]:
    return node.inputs[: len(node.inputs) - len(node.attrs["Targs"])]


def args(node: Node) -> list[Value]:
    return node.inputs[len(node.inputs) - len(node.attrs["Targs"]) :]


def steps(node: Node) -> list[Step]:
    rest = iter(args(node))
    counts = [OPERAND_COUNTS.get(name, 0) for name in node.attrs["fused_ops"]]
    require(sum(counts) == len(node.attrs["Targs"]), "fused_ops does not match the arguments")
    return [
        Step(name, [next(rest) for _ in range(n)])
        for name, n in zip(node.attrs["fused_ops"], counts, strict=True)
    ]


def standalone(
    b: Builder, x: Value, names: Sequence[str], operands: Sequence[Value] = (), **attrs: Any
) -> Value:
    """Steps as an op of their own, which the rules here merge into the producer of `x` if they can."""
    return b.op("CpuoptEpilogue", [x, *operands], x.shape, fused_ops=tuple(names), **attrs)


def parameters(node: Node) -> dict[str, Any]:
    """The attributes that a node's steps use."""
    used = {"FusedBatchNorm": "epsilon", "LeakyRelu": "leakyrelu_alpha"}
    return {name: node.attrs[name] for step, name in used.items() if step in node.attrs["fused_ops"]}


def column_axes(node: Node) -> int:
    if node.op == "CpuoptEinsum":
        return Equation.parse(node.attrs["equation"]).column_axes()
    return int(node.attrs["axes"]) if node.op == "CpuoptLayerNorm" else 1


def per_column(node: Node, shape: Shape | None) -> bool:
    return shape is not None and len(without_leading_ones(shape)) <= column_axes(node)


def _is_residual(node: Node, step: Step) -> bool:
    return step.name == "ReluGrad" or (step.name == "Add" and not per_column(node, step.operands[0].shape))


def _extend(b: Builder, y: Value, more: Sequence[Step], **attrs: Any) -> Value:
    """Takes only what the kernel can do as it writes its output, although any steps would be right."""
    node = y.node
    taken = steps(node)
    for step in more:
        require(all(s.name in OPERAND_COUNTS for s in taken))
        if step.operands:
            require(not any(_is_residual(node, s) for s in taken) and y not in step.operands)
            require(step.name != "FusedBatchNorm" or step.name not in (s.name for s in taken))
        if step.name in ("Add", "Mul"):
            shape = step.operands[0].shape
            fits = per_column(node, shape) or (step.name == "Add" and not is_broadcast_to(shape, y.shape))
            require(fits and not is_broadcast_to(y.shape, shape))
        taken.append(step)
    operands = [operand for step in taken for operand in step.operands]
    fused_ops = tuple(step.name for step in taken)
    return b.like(node, [*core_inputs(node), *operands], b.shape, fused_ops=fused_ops, **attrs)


_y = one_of(*FUSED).named("y")
_operand = Name("operand", lambda value: value.dtype == FLOAT)


@rule(op.BiasAdd(_y, _operand))
def fuse_bias(b: Builder, y: Value, operand: Value) -> Value:
    require((y.rank or 0) >= 2 and (b.root.attrs["data_format"] == "NHWC" or y.rank == 2))
    return _extend(b, y, [Step("BiasAdd", [operand])])


@rule(_y + _operand)
def fuse_add(b: Builder, y: Value, operand: Value) -> Value:
    return _extend(b, y, [Step("Add", [operand])])


@rule(_y * _operand)
def fuse_scale(b: Builder, y: Value, operand: Value) -> Value:
    return _extend(b, y, [Step("Mul", [operand])])


@rule(op.CpuoptEpilogue(_y))
def fuse_epilogue(b: Builder, y: Value) -> Value:
    return _extend(b, y, steps(b.root), **parameters(b.root))


def relu_gradient(gradient: Pattern, output: Pattern) -> Pattern:
    """A program that is a ReLU's gradient and nothing else."""
    return op.CpuoptElementwise(gradient, output, program=("ReluGrad:0 0 1",), results=(2,), reductions=())


@rule(relu_gradient(_y, _operand))
def fuse_relu_gradient(b: Builder, y: Value, operand: Value) -> Value:
    """Only where the ReLU's output was stored by a product, and cannot be computed again more cheaply."""
    stored = operand.node.op in FUSED and operand.node.op != "CpuoptEpilogue"
    require(stored and y.node.op != "CpuoptEpilogue" and y.shape == operand.shape)
    return _extend(b, y, [Step("ReluGrad", [operand])])


RULES = [fuse_bias, fuse_add, fuse_scale, fuse_epilogue, fuse_relu_gradient]
