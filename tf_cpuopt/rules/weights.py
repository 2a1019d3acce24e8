"""Marks the inputs from which a kernel may cache packed copies.

TensorFlow writes to a resource variable's buffer only while no one else refers to it, and never to a
constant's. That does not hold for reference variables or for fed tensors.
"""

import functools

from tf_cpuopt.graph.ir import FLOAT, VIEWS, Graph, Node, Value
from tf_cpuopt.rewrite.builder import Builder
from tf_cpuopt.rules.in_place import become

_PASS_ON = VIEWS | {"Enter", "Switch", "_SwitchN"}
_READS = {"ReadVariableOp", "VariableShape", "VarIsInitializedOp", "ResourceGather", "ResourceGatherNd"}


def _source(value: Value) -> Value:
    while value.node.op in _PASS_ON:
        value = value.node.inputs[0]
    return value


def is_weight(value: Value) -> bool:
    node = value.unviewed().node
    return node.is_constant or node.op == "ReadVariableOp"


def _is_only_read(handle: Value) -> bool:
    """A pinned variable is copied at its next update, which a graph that trains it would pay every step."""
    pending, seen = [handle], {handle}
    while pending:
        for user in pending.pop().users:
            if user.op in _PASS_ON | {"Merge", "NextIteration", "Exit"}:
                ahead = [value for value in user.outputs if value.dtype == handle.dtype and value not in seen]
                seen.update(ahead)
                pending += ahead
            elif user.op not in _READS and user.op != "_Retval":
                return False
    return True


def constant_weights(graph: Graph) -> None:
    is_only_read = functools.cache(_is_only_read)
    folded: set[Node] = set()  # what Grappler will turn into constants

    def is_constant(value: Value) -> bool:
        node = _source(value).node
        if node.op != "ReadVariableOp":
            return node in folded
        handle = _source(node.inputs[0])
        while handle.node.op == "Merge":  # carried around a loop
            handle = _source(min(handle.node.inputs, key=lambda value: value.node.closes_a_loop))
        return is_only_read(handle)

    for node in graph.in_order():
        if node.is_constant or (node.is_pure and node.inputs and all(v.node in folded for v in node.inputs)):
            folded.add(node)
        has_weights = node.is_ours and ("fused_ops" in node.attrs or node.op == "CpuoptProjections")
        if not has_weights or node.foreign:
            continue
        given = node.attrs["constant_inputs"]  # by an eager call, which sees that an input is a variable
        constant = tuple(
            index for index, value in enumerate(node.inputs) if index in given or is_constant(value)
        )
        if node.source is None:
            node.attrs["constant_inputs"] = constant
        elif constant != node.attrs["constant_inputs"] and len(node.outputs) == 1:
            b = Builder(graph, node)
            b.commit({node.output: b.like(node, node.inputs, b.shape, constant_inputs=constant)})
    _read_on_this_thread(graph)


def _read_on_this_thread(graph: Graph) -> None:
    """Unlike the stock read, ours is never handed to another thread, to compete with the kernels'."""
    for read in {_source(value).node for node in graph.nodes if node.is_ours for value in node.inputs}:
        if read.op == "ReadVariableOp" and not read.foreign and read.output.dtype == FLOAT:
            become(read, "CpuoptReadWeight")
