"""Hands Grappler, which runs after us, a graph that it cannot misread.

Several of its rewrites name a node where they mean one of its outputs, and so read the first: those of a
stack of one tensor, of upsampling, and of norms and activations that it fuses. Each later output therefore
gets a node of its own. Grappler must keep that, and the executor drops it.
"""

from tf_cpuopt.graph.attributes import KEPT
from tf_cpuopt.graph.ir import CONTROL_FLOW, EXITS, FLOATS, Graph, Node, Value
from tf_cpuopt.rewrite.builder import Builder


def _is_exposed(value: Value, user: Node) -> bool:
    """Whether a stock node reads it, which did not read a later output in the user's own graph."""
    if user.is_ours or user.op in EXITS:
        return False
    if value.node.is_ours:
        return True
    # Integers are left for Grappler to fold.
    return value.dtype in FLOATS and (user.source is None or repr(value) not in user.source.input)


def guard_ports(graph: Graph) -> None:
    for node in [node for node in graph.nodes if len(node.outputs) > 1 and node.op not in CONTROL_FLOW]:
        for value in node.outputs[1:]:
            if users := [user for user in value.users if _is_exposed(value, user)]:
                guard = Builder(graph, node).op("Identity", [value], value.shape, value.dtype, T=value.dtype)
                guard.node.attrs[KEPT] = True
                graph.add(guard.node)
                graph.redirect(value, guard, users)
                graph.fired["guard_ports"] += 1
