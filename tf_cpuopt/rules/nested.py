"""How one op holds others: as NodeDefs in text form."""

from collections.abc import Iterable, Sequence
from typing import Any

from google.protobuf import text_format
from tensorflow.core.framework import node_def_pb2

from tf_cpuopt.graph import attributes
from tf_cpuopt.graph.ir import Node, Value


def _as_text(node: Node, inputs: Iterable[int]) -> str:
    attrs = {
        name: value for name, value in node.attrs.items() if name not in ("constant_inputs", "format_version")
    }
    definition = node_def_pb2.NodeDef(
        op=node.op, input=map(str, inputs), attr=attributes.encode(node.op, attrs)
    )
    return str(text_format.MessageToString(definition, as_one_line=True))


def numbered(steps: Sequence[Node], inputs: Sequence[Value]) -> dict[Value, int]:
    return {value: n for n, value in enumerate([*inputs, *(v for step in steps for v in step.outputs)])}


def nested(steps: Sequence[Node], inputs: Sequence[Value]) -> dict[str, Any]:
    """The attributes of an op that takes `inputs` and holds `steps`."""
    numbers = numbered(steps, inputs)
    constant = {step.inputs[index] for step in steps for index in step.attrs["constant_inputs"]}
    return {
        "steps": tuple(_as_text(step, map(numbers.__getitem__, step.inputs)) for step in steps),
        "constant_inputs": tuple(index for index, value in enumerate(inputs) if value in constant),
    }
