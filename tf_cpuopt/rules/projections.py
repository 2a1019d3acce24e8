"""Joins the projections of one input, such as attention's query, key and value."""

from collections import defaultdict

from tf_cpuopt.graph.ir import Graph, Node
from tf_cpuopt.rewrite.builder import Builder
from tf_cpuopt.rules import epilogue
from tf_cpuopt.rules.weights import is_weight


def _is_projection(node: Node) -> bool:
    if node.op != "CpuoptEinsum" or node.foreign or node.attrs["algorithm"]:
        return False
    wide = node.output.shape is not None and node.output.shape[-1:] != (1,)
    affine = set(node.attrs["fused_ops"]) <= {"BiasAdd", "Add", "Mul"}
    return wide and affine and all(map(is_weight, node.inputs[1:]))


def _independent(group: list[Node]) -> bool:
    """Whether no weight waits for one of the group, as it would after an update. A long search says no."""
    pending = [value.node for node in group for value in node.inputs[1:]]
    seen = set(pending)
    while pending and len(seen) < 64 * len(group):
        ahead = [node for node in pending.pop().predecessors() if node not in seen]
        seen.update(ahead)
        pending += ahead
    return not pending and seen.isdisjoint(group)


def projections(graph: Graph) -> None:
    groups = defaultdict(list)
    for node in filter(_is_projection, graph.in_order()):
        rounding = node.attrs["precision"], node.attrs["input_range"]
        groups[node.inputs[0], node.device, frozenset(node.controls), rounding].append(node)
    for group in groups.values():
        if len(group) < 2 or not _independent(group):
            continue
        args = [value for node in group for value in epilogue.args(node)]
        b = Builder(graph, group[0])
        joined = b.node(
            "CpuoptProjections",
            [group[0].inputs[0], *(node.inputs[1] for node in group), *args],
            [(node.output.dtype, node.output.shape) for node in group],
            count=len(group),
            precision=group[0].attrs["precision"],
            input_range=group[0].attrs["input_range"],
            equations=tuple(node.attrs["equation"] for node in group),
            epilogues=tuple(" ".join(node.attrs["fused_ops"]) for node in group),
        )
        b.commit({node.output: value for node, value in zip(group, joined.outputs, strict=True)})
        graph.fired["projections"] += 1
