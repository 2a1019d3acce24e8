"""Marks the inputs from which a kernel may cache packed copies: constants, and variables that are only read.

cc/kernels/lease.h says how it then knows that a buffer has not changed.
"""

import functools

from tf_cpuopt.graph.ir import BYTES, FLOAT, VIEWS, Graph, Node, Value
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


def variable_of(handle: Value) -> Value:
    """The handle as it enters the graph."""
    handle = _source(handle)
    while handle.node.op == "Merge" and any(value.node.closes_a_loop for value in handle.node.inputs):
        handle = _source(min(handle.node.inputs, key=lambda value: value.node.closes_a_loop))
    return handle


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
        return is_only_read(variable_of(node.inputs[0]))

    for node in graph.in_order():
        if node.is_constant or (node.is_pure and node.inputs and all(v.node in folded for v in node.inputs)):
            folded.add(node)
        has_weights = node.is_ours and ("fused_ops" in node.attrs or node.op == "CpuoptProjections")
        if not has_weights or node.foreign:
            continue
        given = node.attrs["constant_inputs"]  # by an eager call, which has read its variables itself
        constant = tuple(
            index for index, value in enumerate(node.inputs) if index in given or is_constant(value)
        )
        if node.source is None:
            node.attrs["constant_inputs"] = constant
        elif constant != node.attrs["constant_inputs"] and len(node.outputs) == 1:
            b = Builder(graph, node)
            b.commit({node.output: b.like(node, node.inputs, b.shape, constant_inputs=constant)})
    _lease_variables(graph)


def _lease_variables(graph: Graph) -> None:
    """In every read, since a stock one would look like someone else holding the buffer.

    Unlike the stock read, ours is also never handed to another thread, to compete with the kernels'.
    """
    reads = {n: variable_of(n.inputs[0]) for n in graph.nodes if n.op == "ReadVariableOp" and not n.foreign}
    used = {reads.get(_source(value).node) for node in graph.nodes if node.is_ours for value in node.inputs}
    for read, variable in reads.items():
        if variable in used and read.output.dtype == FLOAT:
            become(read, "CpuoptReadWeight")
        elif variable in used and read.output.dtype in BYTES and not graph.is_stored:
            become(read, "_CpuoptReadBytes", dtype=read.output.dtype)
