"""Computes equal scalars once. An optimizer reads its step and works out its rate again for each variable."""

from collections.abc import Hashable

from tf_cpuopt.graph.ir import EXITS, Graph, Node
from tf_cpuopt.rewrite.builder import retire
from tf_cpuopt.rules.program import OPERATIONS


def _key(node: Node) -> Hashable | None:
    if node.foreign or len(node.outputs) != 1 or node.output.shape != ():
        return None
    place = node.op, node.device, node.output.dtype, frozenset(node.controls)
    if node.op == "Const":
        content = node.output.content
        return None if content is None else (*place, repr(content.item()))
    # Two reads that wait for the same nodes may as well happen at once.
    if node.op in ("ReadVariableOp", "Pow") or node.op in OPERATIONS:
        return *place, *node.inputs, *sorted(node.attrs.items())
    return None


def equal_scalars(graph: Graph) -> None:
    first: dict[Hashable, Node] = {}
    for node in graph.in_order():
        if (key := _key(node)) is None or (same := first.setdefault(key, node)) is node:
            continue
        if not any(user.op in EXITS for user in node.output.users):
            graph.redirect(node.output, same.output, node.output.users)
            retire(graph, node, same)
            graph.fired["equal_scalars"] += node.op != "Const"
