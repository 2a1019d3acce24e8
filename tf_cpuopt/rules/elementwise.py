"""Gathers the elementwise nodes that no other op took, and their sums, into passes over memory.

A value is stored only if something else than such a pass needs it, or if that is cheaper than computing it
again in each pass that does. Each node has a level, which rises at every edge that one pass cannot contain.
Stored values and sums of one level and shape can therefore share a pass without closing a cycle.
"""

import math
from typing import NamedTuple

from tf_cpuopt.graph.groups import Groups
from tf_cpuopt.graph.ir import FLOAT, Graph, Node, Value
from tf_cpuopt.graph.sizes import Shape, is_broadcast_to, static
from tf_cpuopt.rewrite.builder import Builder
from tf_cpuopt.rules.program import Program, cost_of, is_elementwise, outside_inputs

_SMALL = 256  # elements
_LONGEST = 48  # operations; a longer program's values would outgrow the L1 cache
_WORTH_REPEATING = {1: 12, 2: 4}  # operations, by how many tensors they read


def _is_small(shape: Shape | None) -> bool:
    sizes = static(shape)
    return sizes is not None and math.prod(sizes) <= _SMALL


def _is_shape_arithmetic(node: Node) -> bool:
    """Grappler folds most of it, and shape inference reads it."""
    integers = FLOAT not in (node.output.dtype, node.inputs[0].dtype)
    return node.output.content is not None or (integers and _is_small(node.output.shape))


def _is_long_sum(node: Node) -> bool:
    if node.op != "CpuoptReduce" or node.foreign or node.attrs["reduction"] not in ("Sum", "Mean"):
        return False
    shape, axes = node.inputs[0].shape, node.attrs["axes"]
    if shape is None or not all(0 <= axis < len(shape) for axis in axes) or list(axes) != sorted(set(axes)):
        return False
    lengths = static([shape[axis] for axis in axes])
    return lengths is None or math.prod(lengths) >= 16


class _Cone(NamedTuple):
    """A node with the unstored nodes before it."""

    nodes: dict[Node, None]  # producers first
    reads: dict[Value, None]  # the stored values that are not broadcast
    cost: int


class _Planner:
    def __init__(self, graph: Graph) -> None:
        order = graph.in_order()
        self.position = {node: index for index, node in enumerate(order)}
        self._gates = graph.gates(order, waits=True)
        self.sums = set(filter(_is_long_sum, order))
        self._maps = {node for node in order if is_elementwise(node) and not _is_shape_arithmetic(node)}
        self.cones: dict[Node, _Cone] = {}
        self.stored: dict[Node, None] = {}
        self.levels: dict[Node, int] = {}
        for node in order:
            self._visit(node)

    def domain(self, node: Node) -> Shape | None:
        return (node.inputs[0] if node in self.sums else node.output).shape

    def can_inline(self, producer: Node, user: Node) -> bool:
        if producer not in self._maps or not (user in self._maps or user in self.sums):
            return False
        stretched = is_broadcast_to(producer.output.shape, self.domain(user))
        return producer.device == user.device and not stretched

    def key(self, node: Node) -> object:
        """Equal for the nodes that may share a pass, if their levels are equal too."""
        return node if self.domain(node) is None else (self.domain(node), node.device, self._gates[node])

    def _visit(self, node: Node) -> None:
        def rises(producer: Node) -> bool:
            if not self.can_inline(producer, node):
                return True
            return producer in self.stored and (
                self.key(producer) != self.key(node) or self.cones[producer].cost > _LONGEST
            )

        steps = [self.levels.get(v.node, 0) + rises(v.node) for v in node.inputs]
        self.levels[node] = max([*steps, *(self.levels.get(c, 0) + 1 for c in node.controls)], default=0)
        if node not in self._maps and node not in self.sums:
            return
        nodes: dict[Node, None] = {}
        reads: dict[Value, None] = {}
        for value in node.inputs:
            if value.node in self.cones and value.node not in self.stored:
                nodes |= self.cones[value.node].nodes
                reads |= self.cones[value.node].reads
            elif not is_broadcast_to(value.shape, self.domain(node)):
                reads[value] = None
        nodes[node] = None
        cone = self.cones[node] = _Cone(nodes, reads, sum(map(cost_of, nodes)))
        users = node.output.users
        repeats_too_much = len(users) > 1 and cone.cost > _WORTH_REPEATING.get(len(reads) or 2, 0)
        summed_apart = any(self.key(user) != self.key(node) for user in users if user in self.sums)
        if cone.cost > _LONGEST or repeats_too_much or summed_apart or self.is_needed_outside(node):
            self.stored[node] = None

    def is_needed_outside(self, node: Node) -> bool:
        users = node.output.users
        return bool(node.followers) or not users or not all(self.can_inline(node, user) for user in users)

    def passes(self) -> list[list[Node]]:
        """The stored nodes of each, earlier levels first. They share one if they read or make one tensor."""
        groups = Groups(self.stored)
        first: dict[object, Node] = {}
        for node in self.stored:
            cone = self.cones[node]
            shared = [v for v in cone.reads if v.node in self.stored or not _is_small(v.shape)]
            for value in (*shared, *(member.output for member in cone.nodes if member not in self.sums)):
                other = first.setdefault((value, self.levels[node], self.key(node)), node)
                groups.join(node, other)
        return sorted(groups, key=lambda group: self.levels[group[0]])


def _emit(graph: Graph, nodes: list[Node], results: list[Node], planner: _Planner) -> None:
    domain = planner.domain(results[0])
    inputs = sorted(outside_inputs(nodes), key=lambda value: is_broadcast_to(value.shape, domain))
    program = Program(inputs)
    for node in nodes:
        if node in planner.sums:
            number = program.numbers[node.inputs[0]]
            program.numbers[node.output] = (
                number if number >= len(inputs) else program.line("float32", number)
            )
        else:
            program.add(node)
    reductions = tuple(_reduction(node) if node in planner.sums else "" for node in results)
    b = Builder(graph, results[-1])
    fused = b.node(
        "CpuoptElementwise",
        inputs,
        [(node.output.dtype, node.output.shape) for node in results],
        program=tuple(program.lines),
        results=tuple(program.numbers[node.output] for node in results),
        reductions=reductions if any(reductions) else (),
    )
    b.commit({node.output: value for node, value in zip(results, fused.outputs, strict=True)}, nodes)
    graph.fired["elementwise"] += 1


def _reduction(node: Node) -> str:
    name = node.attrs["reduction"] + (":keep" if node.attrs["keep_dims"] else "")
    return " ".join([name, *map(str, node.attrs["axes"])])


def elementwise(graph: Graph) -> None:
    planner = _Planner(graph)
    passes = planner.passes()
    members = [
        sorted({n: None for s in stored for n in planner.cones[s].nodes}, key=planner.position.__getitem__)
        for stored in passes
    ]
    crossing = {value.node for nodes in members for value in outside_inputs(nodes)}
    results = [
        [node for node in stored if node in crossing or planner.is_needed_outside(node)] for stored in passes
    ]
    for nodes, outputs in zip(members, results, strict=True):
        alone = len(nodes) == 1 and nodes[0].op != "CpuoptEpilogue"
        gains_nothing = alone and (nodes[0].is_ours or _is_small(nodes[0].output.shape))
        if not gains_nothing and not planner.sums.issuperset(nodes):
            _emit(graph, nodes, outputs, planner)
