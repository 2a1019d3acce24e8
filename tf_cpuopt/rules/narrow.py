"""Stores in bfloat16 the activations around the products that round to it, and fuses casts into our ops.

The ops compute in float32 as before. A tensor stays float32 if one of its ops would need a float32 copy, and
if it only feeds elementwise passes, which take longer to widen it than they save by reading less.
"""

import itertools

from tf_cpuopt import native
from tf_cpuopt.graph.groups import Groups
from tf_cpuopt.graph.ir import BFLOAT16, FLOAT, VIEWS, Graph, Node, Value
from tf_cpuopt.rules import epilogue
from tf_cpuopt.rules.in_place import become
from tf_cpuopt.rules.precision import multiplied_bfloat16
from tf_cpuopt.rules.weights import is_weight

_MEASURE = ("Shape", "Size")
_BF16 = ("bf16", "allow_bf16")
_OTHER_WRITERS = ("CpuoptPool", "CpuoptLayerNorm", "CpuoptGroupNorm", "CpuoptAttention")
# The inputs that are multiplied, and can be bfloat16.
_FACTORS = {
    "CpuoptEinsum": (0, 1),
    "CpuoptFusedMatMul": (0, 1),
    "CpuoptProjections": (0,),
    "CpuoptFusedConv": (0,),
    "CpuoptFusedConvTranspose": (0,),
    "CpuoptConvFilterGrad": (0, 2),
}


def _casts(node: Node, source: int, target: int) -> bool:
    plain = node.op == "Cast" and not node.attrs["Truncate"]
    return plain and (node.attrs["SrcT"], node.attrs["DstT"]) == (source, target)


def _rounds(node: Node) -> bool:
    precision = node.attrs.get("precision") if node.is_ours else None
    return precision == "bf16" or (precision == "allow_bf16" and native.configuration["multiplies_bfloat16"])


def _places(value: Value, user: Node) -> set[int]:
    return {index for index, given in enumerate(user.inputs) if given is value}


def _is_rounded(graph: Graph, value: Value, user: Node) -> bool:
    """Whether all that `user` does with it is to multiply it in bfloat16."""
    if user.op == "CpuoptAttention":  # which multiplies in the type of its inputs
        allowed = graph.precision in _BF16 or multiplied_bfloat16(user)
        return allowed and max(_places(value, user)) < 3 and native.configuration["multiplies_bfloat16"]
    factors = range(user.attrs["parts"]) if user.op == "CpuoptFusedConv" else _FACTORS.get(user.op, ())
    return _rounds(user) and _places(value, user) <= set(factors)


def _is_residual(value: Value, user: Node) -> bool:
    if user.op not in _FACTORS or "fused_ops" not in user.attrs or value in epilogue.core_inputs(user):
        return False
    uses = [name for name, operands in epilogue.steps(user) if value in operands]
    return uses in (["Add"], ["ReluGrad"]) and value.shape is not None and value.shape == user.output.shape


def _can_read(value: Value, user: Node) -> bool:
    if user.op == "CpuoptLayerNorm":
        return value in epilogue.core_inputs(user)
    return user.op in ("CpuoptPool", "CpuoptElementwise") or _is_residual(value, user)


def _can_write(value: Value) -> bool:
    node = value.node
    if node.op == "CpuoptElementwise":
        return not node.attrs["reductions"] or not node.attrs["reductions"][value.index]
    return node.op in (*_FACTORS, *_OTHER_WRITERS) and "Tout" in node.attrs


def _was_bfloat16(node: Node) -> bool:
    """Whether the user's graph did all its work in that."""
    types = {old.output.dtype for old in node.covers if old.inputs and old.outputs and old.op != "Cast"}
    return BFLOAT16 in types and FLOAT not in types


def _should_narrow(graph: Graph, group: list[Value]) -> bool:
    if any(node.foreign for value in group for node in (value.node, *value.users)):
        return False
    made = [value for value in group if value.node.op not in VIEWS]
    widened = [value for value in made if _casts(value.node, BFLOAT16, FLOAT)]
    if any(map(is_weight, (value.node.inputs[0] for value in widened))):
        return False
    if not made or not all(value in widened or _can_write(value) for value in made):
        return False
    uses = [(v, user) for v in group for user in v.users if user.op not in VIEWS and user.op not in _MEASURE]
    others = [
        (v, user) for v, user in uses if not (_is_rounded(graph, v, user) or _casts(user, FLOAT, BFLOAT16))
    ]
    if not all(itertools.starmap(_can_read, others)):
        return False
    if made == widened or not others:
        return bool(uses)
    if graph.precision not in _BF16 and not all(_was_bfloat16(user) for _, user in others):
        return False
    between_layers = all(_rounds(v.node) for v in made) and all(u.op != "CpuoptElementwise" for _, u in uses)
    return len(others) < len(uses) or between_layers


def _cast_in_program(node: Node, narrowed: set[Value]) -> None:
    count = len(node.inputs)
    lines = [f"float32 {index}" for index, value in enumerate(node.inputs) if value in narrowed]
    casts = itertools.count(count)
    numbers = [next(casts) if value in narrowed else index for index, value in enumerate(node.inputs)]
    for operation, *operands in map(str.split, node.attrs["program"]):
        numbers.append(count + len(lines))
        lines.append(" ".join([operation, *(str(numbers[int(operand)]) for operand in operands)]))
    results = [numbers[result] for result in node.attrs["results"]]
    for value in filter(narrowed.__contains__, node.outputs):
        lines.append(f"bfloat16 {results[value.index]}")
        results[value.index] = count + len(lines) - 1
    node.attrs |= {"program": tuple(lines), "results": tuple(results)}


def _groups(graph: Graph) -> Groups[Value]:
    """Of float32 values that must have one type."""
    groups = Groups(value for node in graph.nodes for value in node.outputs if value.dtype == FLOAT)
    for node in (node for node in graph.nodes if node.is_ours or node.op in VIEWS):
        first: dict[str, Value] = {}
        for name, is_list, values in node.typed_together():
            for value in (value for value in values if value in groups and not is_list):
                groups.join(value, first.setdefault(name, value))
    return groups


def narrow(graph: Graph) -> None:
    if not any(_rounds(node) or node.op in ("Cast", "CpuoptAttention") for node in graph.nodes):
        return
    chosen = [value for group in _groups(graph) if _should_narrow(graph, group) for value in group]
    narrowed = set(chosen)
    for value in chosen:
        value.dtype = BFLOAT16
        graph.fired["narrow"] += 1
    for node in dict.fromkeys(node for value in chosen for node in (value.node, *value.users)):
        become(node, "Identity") if node.op == "Cast" else become(node, node.op, **node.attrs)
        if node.op == "CpuoptElementwise":
            _cast_in_program(node, narrowed)
        node.take_types()
