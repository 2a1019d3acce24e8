"""What must hold of a graph after every phase. The tests check it."""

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


def _edge_fault(node: Node, position: dict[Node, int]) -> str | None:
    for value in node.inputs:
        if node not in value.users:
            return "is not among the users of an input"
    for value in node.outputs:
        for user in value.users:
            if user not in position or value not in user.inputs:
                return "has a user that is gone, or does not read it"
    for follower in node.followers:
        if follower not in position or node not in follower.controls:
            return "has a follower that is gone, or does not wait for it"
    for earlier in node.predecessors():
        if earlier not in position:
            return "needs a node that is gone"
        if position[earlier] >= position[node] and not earlier.closes_a_loop:
            return "is on a cycle"
    return None


def _type_fault(node: Node) -> str | None:
    if (node.source is not None and not node.rewired) or not (
        definition := attributes.op_definition(node.op)
    ):
        return None
    for arguments, values in (definition.input_arg, node.inputs), (definition.output_arg, node.outputs):
        expected: list[int] = []
        for argument in arguments:
            if argument.type_list_attr:
                expected += node.attrs[argument.type_list_attr]
            else:
                count = node.attrs[argument.number_attr] if argument.number_attr else 1
                expected += [argument.type or node.attrs[argument.type_attr]] * count
        if expected != [value.dtype % _REFERENCE for value in values]:
            return f"has the types {[value.dtype for value in values]}, where its op takes {expected}"
    return None


def graph(graph: Graph) -> None:
    position = {node: index for index, node in enumerate(graph.in_order()) if node in graph.nodes}
    if len({node.name for node in graph.nodes}) < len(graph.nodes):
        raise MalformedGraphError("Two nodes have one name")
    for node in graph.nodes:
        if fault := _edge_fault(node, position) or _type_fault(node):
            raise MalformedGraphError(f"{node} {fault}")
