"""Changes the op of a stateful node, which must keep its name and its edges."""

from typing import Any

from tf_cpuopt.graph import attributes
from tf_cpuopt.graph.ir import Node


def become(node: Node, op: str, **attrs: Any) -> None:
    node.op, node.attrs, node.source = op, attributes.defaults(op) | attrs, None
    for successor in node.successors():
        successor.rewired = True
