"""Gives each signature of a TensorFlow 1 model a function, as those of later models have.

Nodes are only added, so the savers, the collections and whatever is fetched by its name stay as they were.
"""

import tensorflow as tf
from tensorflow.core.framework import function_pb2
from tensorflow.core.protobuf import meta_graph_pb2
from tensorflow.python.framework.graph_to_function_def import graph_to_function_def

from tf_cpuopt.graph.ir import is_pure
from tf_cpuopt.serving import source
from tf_cpuopt.serving.signature import VERSION_1_CALL, tensor_infos

_READS = {"ReadVariableOp", "ResourceGather"}


def _upstream(outputs: list[tf.Tensor], fed: set[str], only_movable: bool) -> list[tf.Operation]:
    """What the outputs are made from, producers first."""
    found: set[tf.Operation] = set()
    pending = [y.op for y in outputs if y.name not in fed]
    while pending:
        op = pending.pop()
        if op not in found and (not only_movable or _is_movable(op)):
            found.add(op)
            pending += [*(x.op for x in op.inputs if x.name not in fed), *op.control_inputs]
    return [op for op in outputs[0].graph.get_operations() if op in found]


def _is_movable(op: tf.Operation) -> bool:
    """Any other node stays where it is, and its result is passed in. So does the read of a reference."""
    plain = not op.control_inputs and not any(x.dtype._is_ref_dtype for x in op.inputs)
    return plain and (op.type in _READS or is_pure(op.type))


def _writes(op: tf.Operation) -> bool:
    """Reads must not change places with it."""
    takes_reference = any(a.is_ref and a.type != tf.string for a in op.op_def.input_arg)
    takes_variable = any(x.dtype == tf.resource and x.op.type != "HashTableV2" for x in op.inputs)
    return takes_reference or op.type.startswith("Inplace") or (takes_variable and op.type not in _READS)


def _add_function(model: meta_graph_pb2.MetaGraphDef, graph: tf.Graph, name: str) -> None:
    signature = model.signature_def[name]
    fed = {graph.get_tensor_by_name(info.name).name for info in tensor_infos(signature.inputs)}
    infos = tensor_infos(signature.outputs)
    outputs = [graph.get_tensor_by_name(info.name) for info in infos]
    if not outputs or any(map(_writes, _upstream(outputs, fed, only_movable=False))):
        return
    body = dict.fromkeys(_upstream(outputs, fed, only_movable=True))
    results = list(dict.fromkeys(y for y in outputs if y.op in body and y.name not in fed))
    if not results:
        return
    arguments = list(dict.fromkeys(x for op in body for x in op.inputs if x.op not in body or x.name in fed))
    function = _as_function(graph, list(body), arguments, results)
    call = model.graph_def.node.add(name=graph.unique_name(VERSION_1_CALL), op="StatefulPartitionedCall")
    call.input.extend(x.name.removesuffix(":0") for x in arguments)
    call.attr["f"].func.name = function.signature.name = f"__{call.name}"
    for attribute, tensors in ("Tin", arguments), ("Tout", results):
        call.attr[attribute].list.SetInParent()
        call.attr[attribute].list.type.extend(x.dtype.as_datatype_enum for x in tensors)
    call.attr["_output_shapes"].list.shape.extend(y.shape.as_proto() for y in results)
    model.graph_def.library.function.append(function)
    moved = {y.name: f"{call.name}:{index}" for index, y in enumerate(results)}
    for info, y in zip(infos, outputs, strict=True):
        info.name = moved.get(y.name, info.name)


def _as_function(
    graph: tf.Graph, body: list[tf.Operation], arguments: list[tf.Tensor], results: list[tf.Tensor]
) -> function_pb2.FunctionDef:
    function = graph_to_function_def(graph, body, arguments, results)
    for node in function.node_def:
        node.attr.pop("_class", None)  # it may name a node that stayed outside
    for index, argument in enumerate(arguments):
        if argument.op.type == "Placeholder":  # no other's shape is checked as it runs
            function.arg_attr[index].attr["_output_shapes"].list.shape.append(argument.shape.as_proto())
    return function


def add_functions(model: meta_graph_pb2.MetaGraphDef, graph: tf.Graph) -> None:
    """`graph` is the model's, imported."""
    for name in source.signature_names(model):
        _add_function(model, graph, name)
