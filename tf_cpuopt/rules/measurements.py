"""A Shape needs its input's sizes, not its values, but keeps it from being fused. This unties them."""

from tf_cpuopt.graph.ir import CONTROL_FLOW, Graph, Node, Value
from tf_cpuopt.graph.sizes import Shape, Size, Unknown, symbols_of
from tf_cpuopt.rewrite.builder import Builder
from tf_cpuopt.rewrite.rule import known

# For each unknown size of a value, the earliest value before it that has that size. Under the key 0, one
# that is in the same loop or branch, if there is any control flow.
type _Sources = dict[Size, Value]


def _sources(value: Value, of_inputs: list[_Sources]) -> _Sources:
    node = value.node
    inherited = {size: source for sources in of_inputs[::-1] for size, source in sources.items()}
    if node.op in CONTROL_FLOW or not node.is_pure or node.controls:
        inherited = {}
    unknown = [size for size in value.shape or () if isinstance(size, Unknown)]
    # A size that a reshape has multiplied into another may come back.
    symbols = symbols_of(value.shape)
    found: _Sources = {
        s: v for s, v in inherited.items() if isinstance(s, Unknown) and symbols >= set(s.symbols)
    }
    found |= {size: inherited.get(size, value) for size in unknown}
    if node.op in CONTROL_FLOW or any(0 in sources for sources in of_inputs):
        found[0] = inherited.get(0, value)
    return found


def _measure(b: Builder, sizes: Shape, sources: list[Value], dtype: int) -> Value:
    fixed = b.constant([size for size in sizes if isinstance(size, int)], dtype)
    if not sources:
        return fixed
    parts = [b.op("Shape", [v], (len(known(v.shape)),), dtype, T=v.dtype, out_type=dtype) for v in sources]
    if sources[0].shape == sizes and len(sources) == 1:
        return parts[0]
    listed = [size for part in (*parts, fixed) for size in known(part.content)]
    joined = b.op(
        "ConcatV2", [*parts, fixed, b.constant(0)], (len(listed),), dtype, T=dtype, N=len(parts) + 1
    )
    return b.gather(joined, [listed.index(size) for size in sizes])


def _split(graph: Graph, node: Node) -> None:
    b = Builder(graph, node)
    used = {new: old for old, new in zip(node.inputs, node.outputs, strict=True) if new.users}
    shapes = {
        new: b.op("Shape", [v], new.shape, new.dtype, T=v.dtype, out_type=new.dtype)
        for new, v in used.items()
    }
    b.commit(shapes)


def _is_free(node: Node, op: str) -> bool:
    return node.op == op and not node.foreign and not node.followers


def _shapes_with_sources(graph: Graph) -> dict[Node, list[Value]]:
    """For each Shape, the earliest values that have its sizes."""
    sources: dict[Value, _Sources] = {}
    shapes = {}
    for node in graph.in_order():
        of_inputs = [sources.get(value, {}) for value in node.inputs]
        sources |= {value: _sources(value, of_inputs) for value in node.outputs}
        if _is_free(node, "Shape") and node.output.content is not None:
            wanted = (0, *known(node.inputs[0].shape))
            shapes[node] = list(dict.fromkeys(v for size, v in of_inputs[0].items() if size in wanted))
    return shapes


def _needed_for_values(graph: Graph) -> set[Node]:
    """The nodes that run even if no Shape reads them."""
    needed: set[Node] = set()
    for node in reversed(graph.in_order()):
        if not node.is_pure or node in needed:
            needed.add(node)
            needed.update(node.controls if node.op == "Shape" else node.predecessors())
    return needed


def shapes_from_inputs(graph: Graph) -> None:
    for node in [node for node in graph.nodes if _is_free(node, "ShapeN")]:
        _split(graph, node)
    needed = _needed_for_values(graph)
    measured: dict[tuple[object, ...], Value] = {}
    for node, values in _shapes_with_sources(graph).items():
        (subject,) = node.inputs
        usable = all(v is not subject and v.node in graph.nodes and 1 <= (v.rank or 0) <= 8 for v in values)
        placed = values or not (graph.has_control_flow or node.controls)
        # A node that is only measured must still raise, if its unknown sizes turn out not to fit.
        checked = subject.node in needed or not values
        if not usable or not placed or not checked or node not in graph.nodes:
            continue
        b = Builder(graph, node)
        key = subject.shape, node.output.dtype, node.device, *values, *node.controls
        if key not in measured or measured[key].node not in graph.nodes:
            measured[key] = _measure(b, known(subject.shape), values, node.output.dtype)
        b.commit({node.output: measured[key]})
