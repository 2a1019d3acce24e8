"""Hands Grappler, which runs after us, a graph that it cannot misread."""

from collections.abc import Iterable, Iterator
from typing import Any

from tf_cpuopt.graph.attributes import KEPT
from tf_cpuopt.graph.ir import BOOL, CONTROL_FLOW, DOUBLE, EXITS, FLOATS, INT32, INT64, Graph, Node, Value
from tf_cpuopt.graph.shapes import is_understood
from tf_cpuopt.graph.sizes import static, symbols_of
from tf_cpuopt.rewrite.builder import Builder


def _insert(graph: Graph, op: str, value: Value, users: Iterable[Node], **attrs: Any) -> None:
    if users := list(users):
        after = Builder(graph, value.node).op(op, [value], value.shape, value.dtype, T=value.dtype, **attrs)
        after.node.device = users[0].device
        graph.add(after.node)
        graph.redirect(value, after, users)


def _is_exposed(value: Value, user: Node) -> bool:
    """Whether a stock node reads it, which did not read a later output in the user's own graph."""
    if user.is_ours or user.op in EXITS or user.op == "_CpuoptBarrier":
        return False
    if value.node.is_ours:
        return True
    # Integers are left for Grappler to fold.
    return value.dtype in FLOATS and (user.source is None or repr(value) not in user.source.input)


def guard_ports(graph: Graph) -> None:
    """Several of its rewrites name a node where they mean one of its outputs, and so read the first: those of
    a stack of one tensor, of upsampling, and of the norms and activations that it fuses. Each later output
    therefore gets a node of its own. Grappler must keep that, and the executor drops it.
    """
    for node in [node for node in graph.nodes if node.op not in CONTROL_FLOW]:
        for value in node.outputs[1:]:
            _insert(
                graph, "Identity", value, (u for u in value.users if _is_exposed(value, u)), **{KEPT: True}
            )


def _misleading(graph: Graph) -> Iterator[Value]:
    seen: set[int] = set()
    for node in graph.in_order():
        unknown = [
            v
            for v in node.outputs
            if v.dtype in (*FLOATS, DOUBLE, INT32, INT64, BOOL) and static(v.shape) is None
        ]
        new = {symbol for value in unknown for symbol in symbols_of(value.shape)} - seen
        seen |= new
        if "Switch" in node.op:
            yield from unknown if node.inputs[1].node.op != "LoopCond" else ()
        elif node.inputs and node.op not in CONTROL_FLOW and not node.is_ours and not is_understood(node.op):
            yield from unknown if len(new) + sum(value.shape is None for value in unknown) > 1 else ()


def guard_sizes(graph: Graph) -> None:
    """It folds sizes that it takes for known or equal. It takes for true outside a branch what the branch
    requires, and believes the shape functions that use one symbol for several new sizes.
    """
    if graph.is_stored:
        return
    for value in list(_misleading(graph)):
        # What Grappler makes of a Switch's reader stays in its branch only behind an Identity.
        passed = [user.output for user in value.users if user.op == "Identity"]
        for each in value, *passed:
            users = (
                user
                for user in each.users
                if user.op not in ("Identity", "Merge", *EXITS) and not user.foreign
            )
            _insert(graph, "_CpuoptBarrier", each, users)
