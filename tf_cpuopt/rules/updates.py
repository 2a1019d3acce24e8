"""Joins the reads, arithmetic and assignments of an optimizer's step into one pass over its variables."""

import heapq
from typing import Any

from tf_cpuopt.graph.ir import FLOAT, Graph, Node, Value
from tf_cpuopt.graph.sizes import Shape, static
from tf_cpuopt.rewrite.builder import Builder, retire
from tf_cpuopt.rules.program import Program, is_elementwise, outside_inputs
from tf_cpuopt.rules.weights import variable_of

ASSIGNMENTS = {"AssignVariableOp": None, "AssignAddVariableOp": "Add", "AssignSubVariableOp": "Sub"}


def _is_access(node: Node) -> bool:
    return (node.op in ASSIGNMENTS or node.op == "ReadVariableOp") and node.attrs["dtype"] == FLOAT


def _shape(node: Node) -> Shape | None:
    return node.inputs[1].shape if node.op in ASSIGNMENTS else node.output.shape


def _declared_shape(handle: Value) -> Shape | None:
    node = variable_of(handle).node
    attr: Any = node.source.attr if node.source else {}
    if node.op == "VarHandleOp":
        shapes = [attr["shape"].shape]
    else:
        shapes = list(attr["_handle_shapes"].list.shape) if "_handle_shapes" in attr else []
    return next((tuple(dim.size for dim in shape.dim) for shape in shapes if shape.dim), None)


def _is_own_shape(node: Node) -> bool:
    """Whether an assignment is known to have its variable's shape: a pass would broadcast any other."""
    if node.op not in ASSIGNMENTS:
        return True
    reads = [u for u in node.inputs[0].users if u.op == "ReadVariableOp" and u.output.shape == _shape(node)]
    if node.op == "AssignVariableOp":  # which may also be the variable's first value
        return any(read in node.controls for read in reads)
    return bool(reads) or _declared_shape(node.inputs[0]) == _shape(node)


def _step_ending_in(last: Node, position: dict[Node, int], tails: set[Node]) -> list[Node]:
    """Producers first. Nothing outside needs any of them but `last`, or else only as the graph ends."""
    members = {last: None}
    pending = [(-position[node], id(node), node) for node in last.predecessors() if node in position]
    heapq.heapify(pending)
    while pending and len(members) < 64:
        *_, node = heapq.heappop(pending)
        if node in members or node.foreign or node.device != last.device:
            continue
        if not (_is_access(node) or is_elementwise(node)):
            continue
        needed = any(user not in members for value in node.outputs for user in value.users)
        awaited = any(follower not in members and follower not in tails for follower in node.followers)
        if not needed and not awaited and _shape(node) == _shape(last) and _is_own_shape(node):
            members[node] = None
            for earlier in (earlier for earlier in node.predecessors() if earlier in position):
                heapq.heappush(pending, (-position[earlier], id(earlier), earlier))
    return sorted(members, key=position.__getitem__)


def _join(graph: Graph, step: list[Node]) -> None:
    accesses = [node for node in step if _is_access(node)]
    handles = list(dict.fromkeys(node.inputs[0] for node in accesses))
    inputs = [value for value in outside_inputs(step) if value not in handles]
    program = Program([*handles, *inputs])
    state: dict[Value, int] = {}
    for node in step:
        handle = node.inputs[0]
        if not _is_access(node):
            program.add(node)
        elif node.op == "ReadVariableOp":
            program.numbers[node.output] = state.get(handle, program.numbers[handle])
        elif operation := ASSIGNMENTS[node.op]:
            current = state.get(handle, program.numbers[handle])
            state[handle] = program.line(operation, current, program.numbers[node.inputs[1]])
        else:
            state[handle] = program.line("float32", program.numbers[node.inputs[1]])
    # The variables are written last, when nothing reads their old values any more.
    results = tuple(program.line("float32", number) for number in state.values())

    b = Builder(graph, step[-1])
    update = b.node(
        "CpuoptUpdate",
        [*handles, *inputs],
        [],
        count=len(handles),
        program=tuple(program.lines),
        results=results,
        assigned=tuple(map(handles.index, state)),
    )
    update.covers = [covered for node in step for covered in ([node] if node.source else node.covers)]
    graph.add(update)
    graph.add_controls(update, [control for node in step for control in node.controls if control not in step])
    for node in reversed(step):
        retire(graph, node, update)
    graph.fired["updates"] += 1


def updates(graph: Graph) -> None:
    order = graph.in_order()
    position = {node: index for index, node in enumerate(order)}
    tails: set[Node] = set()
    for node in reversed(order):
        if node.op in ("NoOp", "Identity", "_Retval") and tails.issuperset(node.successors()):
            tails.add(node)
    gates = graph.gates(order)
    for last in reversed(order):
        assigns = last.op in ASSIGNMENTS and last in graph.nodes and _is_access(last) and not last.foreign
        if not assigns or static(_shape(last)) in (None, ()) or not _is_own_shape(last):
            continue
        step = _step_ending_in(last, position, tails)
        in_one_branch = all(gates[node] == gates[last] for node in filter(_is_access, step))
        if in_one_branch and any(map(is_elementwise, step)):
            _join(graph, step)
