"""Rewrites a function ahead of time. For `load`, the small variables that it only reads become constants."""

import ctypes
import functools
from collections.abc import Callable, Collection, Mapping

import numpy as np
import tensorflow as tf
from tensorflow.core.framework import attr_value_pb2, function_pb2
from tensorflow.core.protobuf import meta_graph_pb2

from tf_cpuopt import hook, native
from tf_cpuopt.graph.ir import Graph
from tf_cpuopt.rewrite.builder import Builder
from tf_cpuopt.rewrite.driver import Remapper
from tf_cpuopt.rules import PHASES
from tf_cpuopt.rules.simplify import identities
from tf_cpuopt.serving.signature import POSITION, argument_order, call_node

_List = attr_value_pb2.AttrValue.ListValue

_READS = ("ReadVariableOp", "CpuoptReadWeight")
# Larger weights stay variables: a graph is limited to 2 GB, and is held in several copies.
_LARGEST_FROZEN = 64 << 10
_MOST_FROZEN = 16 << 20


def _freeze(graph: Graph, values: Mapping[int, np.ndarray]) -> None:
    identities(graph)
    for read in list(graph.nodes):
        handle = read.inputs[0].node if read.op in _READS else None
        if handle is None or handle.op != "_Arg" or handle.attrs["index"] not in values:
            continue
        constant = Builder(graph, read).constant(values[handle.attrs["index"]], read.output.dtype)
        graph.add(constant.node)
        graph.redirect(read.output, constant, read.output.users)
        for follower in list(read.followers):
            graph.remove_control(follower, read)
            graph.add_controls(follower, read.controls)
        graph.remove(read)


def rewrite_function(
    library: function_pb2.FunctionDefLibrary,
    name: str,
    variables: Mapping[int, tf.TensorSpec],
    frozen: Mapping[int, np.ndarray],
    prepare: Callable[[Graph], None] = lambda graph: None,
    skipped: Collection[str] = (),
) -> tuple[function_pb2.FunctionDefLibrary, list[Graph]]:
    """Returns the function, last, after all that it calls; and the graphs as the remapper left them.

    `variables` and the values of those that are `frozen` go by their position among the function's arguments.
    """
    arguments = next(function for function in library.function if function.signature.name == name).arg_attr
    for index, spec in variables.items():
        arguments[index].attr["_handle_dtypes"].list.CopyFrom(_List(type=[spec.dtype.as_datatype_enum]))
        arguments[index].attr["_handle_shapes"].list.CopyFrom(_List(shape=[spec.shape.as_proto()]))
    graphs: list[Graph] = []
    remapper = Remapper(PHASES, [*hook.remapper.skipped, *skipped]) if skipped else hook.remapper

    def remap(graph: Graph, is_body: bool) -> None:
        graph.is_stored = True
        if not is_body and frozen:
            _freeze(graph, frozen)
        prepare(graph)
        remapper.run(graph)
        graphs.append(graph)

    data = library.SerializeToString()
    answer = native.ask(
        "rewrite_function", hook.callback_for(remap), data, ctypes.c_size_t(len(data)), name.encode()
    )
    return function_pb2.FunctionDefLibrary.FromString(answer["library"].string_val[0]), graphs


class Freezer:
    """For the signatures of one model, which `session` has loaded."""

    def __init__(self, graph: meta_graph_pb2.MetaGraphDef, session: tf.compat.v1.Session) -> None:
        self._graph, self._session = graph, session
        self._functions = {function.signature.name: function for function in graph.graph_def.library.function}
        self._written_arguments = functools.cache(self._find_written_arguments)
        self._variables = {
            node.name: tf.TensorSpec(node.attr["shape"].shape, node.attr["dtype"].type)
            for node in graph.graph_def.node
            if node.op == "VarHandleOp"
        }

    def _find_written_arguments(self, name: str) -> set[int]:
        """Any use but a read counts as writing."""
        function, written = self._functions[name], set()
        positions = {argument.name: index for index, argument in enumerate(function.signature.input_arg)}
        for node in function.node_def:
            if node.op not in (*_READS, "ResourceGather", "VariableShape"):
                calls = node.op.endswith("PartitionedCall")
                slots = self._written_arguments(node.attr["f"].func.name) if calls else range(len(node.input))
                written |= {positions[node.input[slot]] for slot in slots if node.input[slot] in positions}
        return written

    def _small_values(self, arguments: Mapping[int, str]) -> dict[int, np.ndarray]:
        reads, total = {}, 0
        for index, name in arguments.items():
            dtype, count = self._variables[name].dtype, self._variables[name].shape.num_elements()
            if dtype not in (tf.float32, tf.int32, tf.int64) or count is None:
                continue
            if count * dtype.size <= min(_LARGEST_FROZEN, _MOST_FROZEN - total):
                total += count * dtype.size
                with self._session.graph.as_default() as graph:
                    handle = graph.get_tensor_by_name(f"{name}:0")
                    reads[index] = tf.raw_ops.ReadVariableOp(resource=handle, dtype=dtype)
        return dict(self._session.run(reads)) if reads else {}

    def rewritten(
        self,
        signature: str,
        precision: str,
        kept: Mapping[str, str] | None = None,
        skipped: Collection[str] = (),
        freezes: bool = False,
    ) -> tuple[function_pb2.FunctionDefLibrary, list[str]]:
        """The signature's function, last, after those that it needs and the model lacks; and the names of
        the layers that have the attribute `precision`. Those in `kept` get its value instead.

        Only a function that no one else can reach may be one that `freezes`.
        """

        def prepare(graph: Graph) -> None:
            graph.precision, graph.kept = precision, kept or {}

        call = call_node(self._graph, signature)
        names = {index: name for index, name in enumerate(call.input) if name in self._variables}
        written = {call.input[index] for index in self._written_arguments(call.attr["f"].func.name)}
        frozen = self._small_values({i: name for i, name in names.items() if freezes and name not in written})
        variables = {index: self._variables[name] for index, name in names.items()}
        library, graphs = rewrite_function(
            self._graph.graph_def.library, call.attr["f"].func.name, variables, frozen, prepare, skipped
        )
        *needed, function = library.function
        for position, index in enumerate(argument_order(self._functions[function.signature.name])):
            function.arg_attr[index].attr[POSITION].i = position
        functions = [*(f for f in needed if f.signature.name not in self._functions), function]
        return function_pb2.FunctionDefLibrary(function=functions), [n for g in graphs for n in g.reduced]
