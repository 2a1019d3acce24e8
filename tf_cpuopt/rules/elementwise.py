"""Gathers the elementwise nodes that no other op took into regions, each one pass over memory."""

from __future__ import annotations

import math

from tf_cpuopt.graph.ir import FLOAT, Graph, Node
from tf_cpuopt.graph.sizes import is_broadcast_to, static
from tf_cpuopt.rewrite.builder import Builder
from tf_cpuopt.rules.program import OPERATIONS as OPERATIONS
from tf_cpuopt.rules.program import Program, is_elementwise, outside_inputs

_SMALL = 256  # elements
_LONGEST = 64  # nodes; a longer program's values would outgrow the L1 cache


def _is_small(node: Node) -> bool:
    shape = static(node.output.shape)
    return shape is not None and math.prod(shape) <= _SMALL


def _is_shape_arithmetic(node: Node) -> bool:
    """Grappler folds most of it, and shape inference reads it."""
    return node.output.content is not None or (_is_small(node) and node.output.dtype != FLOAT and node.inputs[0].dtype != FLOAT)


def _regions(graph: Graph) -> list[list[Node]]:
    """Each lists its last node first. Only that one's value is needed outside."""
    region_of: dict[Node, list[Node]] = {}
    regions = []
    for node in reversed(graph.in_order()):
        if not is_elementwise(node) or _is_shape_arithmetic(node):
            continue
        users = list(node.output.users)
        region = region_of.get(users[0]) if users and not node.followers else None
        if (
            region is None
            or any(region_of.get(user) is not region for user in users)
            or node.device != region[0].device
            or len(region) == _LONGEST
            or is_broadcast_to(node.output.shape, region[0].output.shape)  # it would be computed many times
        ):
            regions.append(region := [])
        region.append(node)
        region_of[node] = region
    return regions


def elementwise(graph: Graph) -> None:
    for region in _regions(graph):
        last = region[0]
        if len(region) == 1 and _is_small(last) and not last.is_ours:
            continue
        inputs = sorted(outside_inputs(region[::-1]), key=lambda value: is_broadcast_to(value.shape, last.output.shape))
        program = Program(inputs)
        for node in reversed(region):
            program.add(node)
        b = Builder(graph, last)
        types = {"Tin": tuple(value.dtype for value in inputs), "Tout": (last.output.dtype,)}
        attrs = {"program": tuple(program.lines), "results": (program.numbers[last.output],)}
        b.commit({last.output: b.op("CpuoptElementwise", inputs, b.shape, last.output.dtype, **types, **attrs)})
        graph.fired["elementwise"] += 1
