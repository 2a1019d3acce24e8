"""Joins each producer to its only consumer. The kernel decides by size which to run tile by tile."""

from tf_cpuopt.graph.ir import FLOATS, Graph, Node
from tf_cpuopt.rewrite.builder import Builder
from tf_cpuopt.rules.nested import nested
from tf_cpuopt.rules.program import outside_inputs

_LONGEST = 8
_MULTIPLY = ("CpuoptFusedConv", "CpuoptEinsum")
_OTHERS = ("CpuoptPool", "CpuoptElementwise", "CpuoptEpilogue", "CpuoptGroupNorm")


def _is_stage(node: Node) -> bool:
    if node.op not in _MULTIPLY + _OTHERS or node.foreign or node.attrs["algorithm"] or len(node.outputs) > 1:
        return False
    if node.attrs.get("reductions"):
        return False
    weights = node.attrs.get("parts", 1)
    fixed = node.op not in _MULTIPLY or weights in node.attrs["constant_inputs"]
    floats = all(value.dtype in FLOATS for value in (*node.inputs, node.output))
    return fixed and floats and (node.output.rank or 0) >= 2


def _pools_globally(node: Node) -> bool:
    spatial = tuple(range(1, (node.inputs[0].rank or 0) - 1))
    plain = node.op == "CpuoptReduce" and not node.foreign and not node.controls
    return plain and node.attrs["reduction"] in ("Sum", "Mean") and node.attrs["axes"] == spatial != ()


def _next_stage(node: Node) -> Node | None:
    if len(node.output.users) != 1 or node.followers:
        return None
    (user,) = node.output.users
    reads_it_first = user.inputs[0] is node.output and user.inputs.count(node.output) == 1
    follows = reads_it_first and user.device == node.device
    return user if follows and _is_stage(user) and user.attrs.get("parts", 1) == 1 else None


def _join(graph: Graph, stages: list[Node], results: list[Node]) -> None:
    inputs = outside_inputs(stages)
    b = Builder(graph, results[0])
    chain = b.node(
        "CpuoptChain",
        inputs,
        [(result.output.dtype, result.output.shape) for result in results],
        shapes=tuple(result.output.shape for result in results),
        **nested(stages, inputs),
    )
    b.commit({result.output: value for result, value in zip(results, chain.outputs, strict=True)})
    graph.fired["chains"] += 1


def chains(graph: Graph) -> None:
    for first in graph.in_order():
        if first not in graph.nodes or not _is_stage(first):
            continue
        stages = [first]
        while len(stages) < _LONGEST and (stage := _next_stage(stages[-1])):
            stages.append(stage)
        last = stages[-1]
        # Its sums are taken while each tile is in the cache, whoever else reads the tensor.
        pools = [user for user in last.output.users if _pools_globally(user) and user.device == last.device]
        pooled = pools[:1]
        stages += pooled
        if len(stages) > 1 and any(stage.op in _MULTIPLY for stage in stages):
            shared = len(last.output.users) > 1 or last.followers
            _join(graph, stages, stages[-2:] if pooled and shared else stages[-1:])
