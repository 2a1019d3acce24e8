"""Joins the ops of a training step between two sums over the batch into a region.

The kernel takes each part of the batch through as many of them as pays. A node's level rises at every
edge that a region cannot contain, so the connected nodes of one level can be joined without a cycle.
"""

import math
from collections.abc import Collection

from tf_cpuopt import native
from tf_cpuopt.graph.equation import Equation
from tf_cpuopt.graph.groups import Groups
from tf_cpuopt.graph.ir import FLOATS, Graph, Node, Value
from tf_cpuopt.graph.sizes import is_broadcast_to, static
from tf_cpuopt.rewrite.builder import Builder
from tf_cpuopt.rules.nested import nested, numbered
from tf_cpuopt.rules.program import is_elementwise, outside_inputs

_MULTIPLY = ("CpuoptFusedConv", "CpuoptFusedConvTranspose", "CpuoptConvFilterGrad", "CpuoptEinsum")
# The ops that a region may hold, and which of their inputs is a shape, or -1.
_STEPS = dict(
    zip(native.configuration["region_steps"], native.configuration["region_shape_inputs"], strict=True)
)
_LONGEST = 32  # all of a region's inputs and outputs are in memory at once
_LARGEST_SUM = 1 << 16  # elements; each part of the batch adds to a copy
_SMALLEST = 1 << 14  # elements, of the largest tensor


def _size(value: Value) -> float:
    sizes = static(value.shape)
    return math.inf if sizes is None else math.prod(sizes)


def _sums_the_batch(value: Value) -> bool:
    node = value.node
    match node.op:
        case "CpuoptEinsum":
            equation = Equation.parse(node.attrs["equation"])
            return equation.left[:1] not in equation.output
        case "CpuoptElementwise":
            return bool(node.attrs["reductions"]) and "0" in node.attrs["reductions"][value.index].split()
        case "CpuoptReduce":
            return 0 in node.attrs["axes"]
    return node.op == "CpuoptConvFilterGrad"


def _is_step(node: Node) -> bool:
    if node.op not in _STEPS or node.foreign or node.attrs["algorithm"]:
        return False
    if any(shape.rank != 1 for shape in _shapes(node)):
        return False
    batched = any((value.rank or 0) >= 2 and (value.shape or ())[0] != 1 for value in node.inputs)
    return batched and all(_size(v) <= _LARGEST_SUM for v in node.outputs if _sums_the_batch(v))


def _groups(graph: Graph) -> list[list[Node]]:
    order = graph.in_order()
    gates = graph.gates(order, waits=True)
    levels: dict[Node, int] = {}
    groups = Groups(filter(_is_step, order))

    def stays_inside(value: Value, user: Node) -> bool:
        source = value.node
        together = source.device == user.device and gates.get(source) == gates[user]
        divides = user in groups and source in groups and not _sums_the_batch(value)
        return together and divides and value not in _shapes(user)

    for node in order:
        edges = [(value.node, stays_inside(value, node)) for value in node.inputs]
        edges += [(control, False) for control in node.controls]
        levels[node] = max((levels.get(source, 0) + (not inside) for source, inside in edges), default=0)
        for source, inside in edges:
            if inside and levels[source] == levels[node]:
                groups.join(source, node)
    return sorted(groups, key=lambda group: levels[group[0]])


def _shapes(node: Node) -> list[Value]:
    return [node.inputs[_STEPS[node.op]]] if _STEPS[node.op] >= 0 else []


def _join(graph: Graph, steps: list[Node]) -> None:
    inputs = outside_inputs(steps)
    shapes = {value for step in steps for value in _shapes(step)}
    if any(value in shapes for step in steps for value in step.inputs if value not in _shapes(step)):
        return
    made = [value for step in steps for value in step.outputs]
    numbers = numbered(steps, inputs)
    results = [v for v in made if v.node.followers or any(user not in steps for user in v.users)]
    b = Builder(graph, steps[-1])
    region = b.node(
        "CpuoptRegion",
        inputs,
        [(value.dtype, value.shape) for value in results],
        shapes=tuple(value.shape for value in results),
        results=tuple(numbers[value] for value in results),
        shape_inputs=tuple(index for index, value in enumerate(inputs) if value in shapes),
        **nested(steps, inputs),
    )
    b.commit(dict(zip(results, region.outputs, strict=True)), steps)
    graph.fired["regions"] += 1


def _is_trained(node: Node) -> bool:
    """Or else a product of two activations. Those with fixed weights are for chains."""
    return node.op in _MULTIPLY and node.attrs.get("parts", 1) not in node.attrs["constant_inputs"]


def _is_weight_gradient(node: Node) -> bool:
    return node.op in _MULTIPLY and _sums_the_batch(node.output)


def _is_worth_repeating(value: Value, at_hand: Collection[Value]) -> bool:
    node = value.node
    if node.op != "CpuoptElementwise" or not is_elementwise(node) or node.controls:
        return False
    names = (line.split()[0] for line in node.attrs["program"])
    operations = [name for name in names if name not in ("float32", "bfloat16")]
    cheap = len(operations) <= 3 and set(operations) <= {"Add", "Sub", "Mul", "Relu", "Relu6"}
    return cheap and all(v in at_hand or is_broadcast_to(v.shape, value.shape) for v in node.inputs)


def _with_repeats(graph: Graph, steps: list[Node]) -> list[Node]:
    """A weight's gradient needs the normalized activation, and the norm's gradient what that was made from.
    Making it again spares the forward pass storing it.
    """
    at_hand, result = set(outside_inputs(steps)), []
    for step in steps:
        value = step.inputs[0]
        if _is_weight_gradient(step) and value in at_hand and _is_worth_repeating(value, at_hand):
            again = Builder(graph, step).like(value.node, value.node.inputs, value.shape)
            graph.add(again.node)
            graph.redirect(value, again, [step])
            result.append(again.node)
        result.append(step)
    return result


def regions(graph: Graph) -> None:
    # The backward pass first, which may leave the forward one less to store.
    for group in reversed(_groups(graph)):
        for start in range(0, len(group), _LONGEST):
            steps = group[start : start + _LONGEST]
            large = any(_size(v) >= _SMALLEST for step in steps for v in step.outputs if v.dtype in FLOATS)
            if len(steps) > 2 and large and any(map(_is_trained, steps)):
                # A weight's gradient may be better done whole, and must not then part the others.
                steps.sort(key=lambda step: _size(step.output) if _is_weight_gradient(step) else 0)
                _join(graph, _with_repeats(graph, steps))
