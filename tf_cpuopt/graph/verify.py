"""What must hold of a graph after every phase. The tests check it."""

from collections.abc import Iterator

from tf_cpuopt.graph import attributes
from tf_cpuopt.graph.ir import Graph, Node, Value

_REFERENCE = 100  # what is added to a type's number for a reference to it


class MalformedGraphError(Exception):
    """A rule has a fault."""


def replacement(old: Value, new: Value) -> None:
    if old.dtype != new.dtype % _REFERENCE:
        raise MalformedGraphError(f"{new.node} has another type than {old.node}")
    if old.shape is None or new.shape is None:
        return
    sizes = zip(old.shape, new.shape, strict=False)
    if old.rank != new.rank or any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in sizes):
        raise MalformedGraphError(f"{new.node} has the shape {new.shape}, and {old.node} had {old.shape}")


def _edge_faults(graph: Graph, node: Node) -> Iterator[str]:
    if any(other not in graph.nodes for other in (*node.predecessors(), *node.successors())):
        yield "has an edge to a node that is gone"
    if any(node not in value.users or value.node.outputs[value.index] is not value for value in node.inputs):
        yield "is not among the users of an input"
    if any(value not in user.inputs for value in node.outputs for user in value.users):
        yield "has a user that does not read it"
    if any(node not in c.followers for c in node.controls) or any(
        node not in f.controls for f in node.followers
    ):
        yield "has a control edge that only one end knows"


def _type_faults(node: Node) -> Iterator[str]:
    definition = attributes.op_definition(node.op)
    if definition is None or (node.source is not None and not node.rewired):
        return
    for arguments, values in (definition.input_arg, node.inputs), (definition.output_arg, node.outputs):
        expected: list[int] = []
        for argument in arguments:
            if argument.type_list_attr:
                expected += node.attrs[argument.type_list_attr]
            else:
                count = node.attrs[argument.number_attr] if argument.number_attr else 1
                expected += [argument.type or node.attrs[argument.type_attr]] * count
        if expected != [value.dtype % _REFERENCE for value in values]:
            yield f"has the types {[value.dtype for value in values]}, where its op takes {expected}"


def graph(graph: Graph) -> None:
    position = {node: index for index, node in enumerate(graph.in_order())}
    if len({node.name for node in graph.nodes}) < len(graph.nodes):
        raise MalformedGraphError("Two nodes have one name")
    for node in graph.nodes:
        faults = [*_edge_faults(graph, node), *_type_faults(node)]
        if not faults and any(
            position[p] >= position[node] and not p.closes_a_loop for p in node.predecessors()
        ):
            faults.append("is on a cycle")
        if faults:
            raise MalformedGraphError(f"{node} {faults[0]}")
