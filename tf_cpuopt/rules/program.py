"""Writes nodes as an elementwise program, in the text form of cc/operators/program.h."""

from __future__ import annotations

from collections.abc import Sequence

import tensorflow as tf

from tf_cpuopt.graph.ir import BOOL, FLOAT, INT32, INT64, Node, Value
from tf_cpuopt.rules import epilogue

_REAL = {FLOAT, tf.float64.as_datatype_enum}
_NUMBERS = _REAL | {INT32, INT64}
_ALL = _NUMBERS | {BOOL}
_SAME_NAME = "Add Sub Mul Maximum Minimum SquaredDifference Square Neg Abs Less LessEqual Greater GreaterEqual"

# A stock op's name in a program, and the types that its last input may have.
OPERATIONS: dict[str, tuple[str, set[int]]] = {
    **{name: (name, _NUMBERS) for name in _SAME_NAME.split()},
    **{name: (name, {FLOAT}) for name in ("Sqrt", "Rsqrt", "Reciprocal")},
    **{name: (name, {BOOL}) for name in ("LogicalAnd", "LogicalOr", "LogicalNot")},
    **{name: (name, _ALL) for name in ("Equal", "NotEqual", "Cast")},
    "AddV2": ("Add", _NUMBERS),
    "RealDiv": ("Div", _REAL),
    "Div": ("Div", _REAL),
    "SelectV2": ("Select", _ALL),
}


def is_elementwise(node: Node) -> bool:
    if node.foreign:
        return False
    if node.op == "CpuoptEpilogue":
        return all(name not in ("FusedBatchNorm", "BiasAdd") for name in node.attrs["fused_ops"]) and bool(node.attrs["fused_ops"])
    if node.op in ("BiasAdd", "AddN"):
        # These do not broadcast, so their shapes must be known to fit.
        shape = node.inputs[0].shape
        if shape is None or node.output.dtype != FLOAT or len(node.inputs) < 2:
            return False
        if node.op == "AddN":
            return all(value.shape == shape for value in node.inputs)
        return len(shape) >= 2 and node.attrs["data_format"] == "NHWC" and node.inputs[1].shape == shape[-1:]
    if node.op not in OPERATIONS or node.inputs[-1].dtype not in OPERATIONS[node.op][1]:
        return False
    plain = node.attrs.get("incompatible_shape_error", True) and not node.attrs.get("Truncate")
    return plain and node.output.dtype in _ALL and all(value.dtype in _ALL for value in node.inputs)


class Program:
    def __init__(self, inputs: Sequence[Value]) -> None:
        self.numbers = {value: number for number, value in enumerate(inputs)}
        self.lines: list[str] = []
        self._inputs = len(inputs)

    def _line(self, operation: str, *operands: int) -> int:
        self.lines.append(" ".join([operation, *map(str, operands)]))
        return self._inputs + len(self.lines) - 1

    def add_steps(self, node: Node, number: int) -> None:
        """The epilogue of `node`, applied to the value `number`."""
        for name, operands in epilogue.steps(node):
            operation = {"LeakyRelu": f"LeakyRelu:{node.attrs['leakyrelu_alpha']!r}", "BiasAdd": "Add"}.get(name, name)
            number = self._line(operation, number, *(self.numbers[value] for value in operands))
        self.numbers[node.output] = number

    def add(self, node: Node) -> None:
        """A node that `is_elementwise`, whose inputs are the program's or those of earlier nodes."""
        first, *rest = (self.numbers[value] for value in node.inputs)
        if node.op == "CpuoptEpilogue":
            self.add_steps(node, first)
        elif node.op in ("BiasAdd", "AddN"):
            for addend in rest:
                first = self.numbers[node.output] = self._line("Add", first, addend)
        else:
            name = tf.as_dtype(node.output.dtype).name if node.op == "Cast" else OPERATIONS[node.op][0]
            self.numbers[node.output] = self._line(name, first, *rest)


def outside_inputs(nodes: Sequence[Node]) -> list[Value]:
    inside = set(nodes)
    return list(dict.fromkeys(value for node in nodes for value in node.inputs if value.node not in inside))
