"""How one op holds others: as NodeDefs in text form."""

from __future__ import annotations

from collections.abc import Iterable

from google.protobuf import text_format
from tensorflow.core.framework import node_def_pb2

from tf_cpuopt.graph import attributes
from tf_cpuopt.graph.ir import Node


def as_text(node: Node, inputs: Iterable[int] = ()) -> str:
    attrs = {
        name: value for name, value in node.attrs.items() if name not in ("constant_inputs", "format_version")
    }
    definition = node_def_pb2.NodeDef(
        op=node.op, input=map(str, inputs), attr=attributes.encode(node.op, attrs)
    )
    return str(text_format.MessageToString(definition, as_one_line=True))
