"""The Python end of cc/kernels/graph_exchange.h: a snapshot comes in, and edits go out."""

from tensorflow.core.framework import graph_pb2

from tf_cpuopt import native
from tf_cpuopt.graph import attributes
from tf_cpuopt.graph.contents import content_of
from tf_cpuopt.graph.ir import BFLOAT16, CONTROL_FLOW, Graph, Node, Value
from tf_cpuopt.graph.shapes import ShapeReader


def read(snapshot: graph_pb2.GraphDef) -> Graph:
    graph, shapes = Graph(), ShapeReader()
    nodes = {source.name: Node(source.name, source.op, source.device, source) for source in snapshot.node}
    for node, source in zip(nodes.values(), snapshot.node, strict=True):
        node.foreign = source.attr["_foreign"].s.decode() if "_foreign" in source.attr else ""
        node.outputs = [
            Value(node, i, dtype, None) for i, dtype in enumerate(source.attr["_types"].list.type)
        ]
    for node, source in zip(nodes.values(), snapshot.node, strict=True):
        for edge in source.input:
            if edge[0] == "^":
                node.controls[nodes[edge[1:]]] = None
            else:
                name, _, index = edge.rpartition(":")
                node.inputs.append(nodes[name].outputs[int(index)])
        # Ours get bfloat16 tensors last of all, and no rule expects them.
        if node.is_ours and any(v.dtype == BFLOAT16 for v in (*node.inputs, *node.outputs)):
            node.foreign = "it has been rewritten already"
        graph.add(node)
        shapes.read(node, source.attr["_shapes"].list.shape)
        for value in node.outputs:
            value.content = content_of(value)
        graph.has_control_flow |= node.op in CONTROL_FLOW
    graph.original_names = set(nodes)
    # TensorFlow would prune these later. Until then they would only stand in the way of fusions.
    graph.prune(list(graph.nodes))
    return graph


def edits(graph: Graph) -> graph_pb2.GraphDef:
    """None at all unless one of our ops is in the graph: tidying alone is Grappler's job."""
    result = graph_pb2.GraphDef()
    changed = any(node.source is None for node in graph.nodes)
    if not changed or not any(node.is_ours for node in graph.nodes):
        return result
    for name in sorted(graph.original_names - {node.name for node in graph.nodes}):
        result.node.add(name=name).attr["_removed"].b = True
    for node in graph.nodes:
        inputs = [*map(repr, node.inputs), *(f"^{control.name}" for control in node.controls)]
        if node.source is None:
            attr = attributes.encode(node.op, node.attrs)
            if "format_version" in attr:
                attr["format_version"].i = native.configuration["format_version"]
            result.node.add(name=node.name, op=node.op, device=node.device, input=inputs, attr=attr)
        elif node.rewired:
            result.node.add(name=node.name, input=inputs)
    return result
