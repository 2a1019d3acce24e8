"""Writes nodes as an elementwise program, in the text form of cc/operators/program.h."""

from collections.abc import Sequence

import tensorflow as tf

from tf_cpuopt.graph.ir import BOOL, FLOAT, INT32, INT64, Node, Value
from tf_cpuopt.rules import epilogue

_REAL = {FLOAT, tf.float64.as_datatype_enum}
_NUMBERS = _REAL | {INT32, INT64}
_ALL = _NUMBERS | {BOOL}
_SAME_NAME = (
    "Add Sub Mul Maximum Minimum SquaredDifference Square Neg Abs Less LessEqual Greater GreaterEqual"
)

# A stock op's name in a program, and the types that its last input may have.
OPERATIONS: dict[str, tuple[str, set[int]]] = {
    **{name: (name, _NUMBERS) for name in _SAME_NAME.split()},
    **{name: (name, {FLOAT}) for name in ("Sqrt", "Rsqrt", "Reciprocal", "DivNoNan")},
    **{name: (name, {BOOL}) for name in ("LogicalAnd", "LogicalOr", "LogicalNot")},
    **{name: (name, _ALL) for name in ("Equal", "NotEqual", "Cast")},
    "AddV2": ("Add", _NUMBERS),
    "BiasAdd": ("Add", {FLOAT}),
    "RealDiv": ("Div", _REAL),
    "Div": ("Div", _REAL),
    "SelectV2": ("Select", _ALL),
}


def is_elementwise(node: Node) -> bool:
    if node.foreign:
        return False
    if node.op == "CpuoptElementwise":
        last = len(node.inputs) + len(node.attrs["program"]) - 1
        return len(node.outputs) == 1 and not node.attrs["reductions"] and node.attrs["results"] == (last,)
    if node.op == "CpuoptEpilogue":
        names = set(node.attrs["fused_ops"])
        return bool(names) and names.isdisjoint(("FusedBatchNorm", "BiasAdd"))
    if node.op == "BiasAdd":  # it does not broadcast, so its shapes must be known to fit
        shape = node.inputs[0].shape or ()
        fits = len(shape) >= 2 and node.attrs["data_format"] == "NHWC" and node.inputs[1].shape == shape[-1:]
        return fits and node.output.dtype == FLOAT
    if node.op not in OPERATIONS or node.inputs[-1].dtype not in OPERATIONS[node.op][1]:
        return False
    plain = node.attrs.get("incompatible_shape_error", True) and not node.attrs.get("Truncate")
    return plain and node.output.dtype in _ALL and all(value.dtype in _ALL for value in node.inputs)


def cost_of(node: Node) -> int:
    """In additions."""
    if node.op == "CpuoptEpilogue":
        return sum(1 if name in ("Add", "Mul", "Relu", "Relu6") else 8 for name in node.attrs["fused_ops"])
    return 4 if node.op in ("RealDiv", "Div", "DivNoNan", "Sqrt", "Rsqrt", "Reciprocal") else 1


class Program:
    def __init__(self, inputs: Sequence[Value], more: int = 0) -> None:
        """`more` inputs follow, which are known by their numbers alone."""
        self.numbers = {value: number for number, value in enumerate(inputs)}
        self.lines: list[str] = []
        self._inputs = len(inputs) + more

    def line(self, operation: str, *operands: int) -> int:
        self.lines.append(" ".join([operation, *map(str, operands)]))
        return self._inputs + len(self.lines) - 1

    def add_steps(self, node: Node, number: int) -> None:
        """The epilogue of `node`, applied to the value `number`."""
        renamed = {"LeakyRelu": f"LeakyRelu:{node.attrs['leakyrelu_alpha']!r}", "BiasAdd": "Add"}
        for name, operands in epilogue.steps(node):
            number = self.line(renamed.get(name, name), number, *(self.numbers[value] for value in operands))
        self.numbers[node.output] = number

    def add(self, node: Node) -> None:
        """A node that `is_elementwise`, whose inputs are the program's or those of earlier nodes."""
        first, *rest = (self.numbers[value] for value in node.inputs)
        if node.op == "CpuoptEpilogue":
            self.add_steps(node, first)
        elif node.op == "CpuoptElementwise":
            numbers = [first, *rest]
            for operation, *operands in map(str.split, node.attrs["program"]):
                numbers.append(self.line(operation, *(numbers[int(operand)] for operand in operands)))
            self.numbers[node.output] = numbers[-1]
        else:
            name = tf.as_dtype(node.output.dtype).name if node.op == "Cast" else OPERATIONS[node.op][0]
            self.numbers[node.output] = self.line(name, first, *rest)


def outside_inputs(nodes: Sequence[Node]) -> list[Value]:
    inside = set(nodes)
    return list(dict.fromkeys(value for node in nodes for value in node.inputs if value.node not in inside))
