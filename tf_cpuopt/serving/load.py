"""`load`: a model behind a plain function, on a session, which costs far less per call than tf.function."""

from pathlib import Path
from typing import Any, override

import numpy as np
import tensorflow as tf
from tensorflow.core.framework import function_pb2, graph_pb2
from tensorflow.core.protobuf import config_pb2, meta_graph_pb2
from tensorflow.python.eager import context
from tensorflow.python.saved_model.loader_impl import SavedModelLoader

from tf_cpuopt import hook, native
from tf_cpuopt.rules.precision import ATTRIBUTES
from tf_cpuopt.serving import source
from tf_cpuopt.serving.freeze import Freezer
from tf_cpuopt.serving.signature import Signature, call_node


def open_session(directory: Path, graph: meta_graph_pb2.MetaGraphDef) -> tf.compat.v1.Session:
    """With the variables restored and the tables filled."""
    config = config_pb2.ConfigProto()
    config.CopyFrom(context.context().config)
    config.inter_op_parallelism_threads = -1  # nodes run on the calling thread
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.do_function_inlining = True
    config.graph_options.optimizer_options.opt_level = config_pb2.OptimizerOptions.L0
    session = tf.compat.v1.Session(graph=tf.Graph(), config=config)
    try:
        with hook.paused():
            SavedModelLoader(str(directory)).load(session, list(graph.meta_info_def.tags))
    except (tf.errors.OpError, RuntimeError, ValueError) as error:
        session.close()
        raise ValueError(f"{directory} is damaged or incomplete: {source.cause_of(error)}") from error
    return session


class Model:
    """Takes arrays by position or by name, from any number of threads, and returns a dict of arrays."""

    def __init__(
        self, session: tf.compat.v1.Session, signature: Signature, fetches: list[str] | None = None
    ) -> None:
        self.signature = signature
        if not signature.outputs:
            raise ValueError(f"The signature '{signature.name}' has no outputs, so a call could show nothing")
        self._names = [port.name for port in signature.outputs]
        feeds = [port.tensor for port in signature.inputs]
        options = config_pb2.CallableOptions(feed=feeds)
        for name in fetches or [port.tensor for port in signature.outputs]:
            if name in feeds:  # which a session cannot fetch as well
                with session.graph.as_default() as graph:
                    name = tf.raw_ops.DeepCopy(x=graph.get_tensor_by_name(name)).name
            options.fetch.append(name)
        self._run = session._make_callable_from_options(options)

    def __call__(self, /, *inputs: Any, **named: Any) -> dict[str, np.ndarray]:
        return dict(zip(self._names, self._run(*self.signature.bind(inputs, named)), strict=True))

    @override
    def __repr__(self) -> str:
        return f"<tf_cpuopt model {self.signature}>"


def add_call(
    session: tf.compat.v1.Session,
    graph: meta_graph_pb2.MetaGraphDef,
    signature: Signature,
    library: function_pb2.FunctionDefLibrary,
) -> list[str]:
    """Calls the last function of `library` as the signature calls its own. Returns the outputs' names."""
    addition = graph_pb2.GraphDef(library=library, versions=graph.graph_def.versions)
    call = addition.node.add()
    call.CopyFrom(call_node(graph, signature.name))
    scope = session.graph.unique_name("cpuopt")
    # The session may hold other versions of these functions.
    names = {function.signature.name for function in library.function}
    for node in (call, *(node for function in addition.library.function for node in function.node_def)):
        for value in node.attr.values():
            for called in (f for f in (value.func, *value.list.func) if f.name in names):
                called.name += f"_{scope}"
    for function in addition.library.function:
        function.signature.name += f"_{scope}"
    inputs = {
        name: session.graph.get_tensor_by_name(name if ":" in name else f"{name}:0") for name in call.input
    }
    wanted = [port.tensor for port in signature.outputs if port.tensor.partition(":")[0] == call.name]
    with session.graph.as_default():
        outputs = tf.graph_util.import_graph_def(addition, inputs, wanted, f"{scope}_call")
    made = {name: output.name for name, output in zip(wanted, outputs, strict=True)}
    return [made.get(port.tensor, port.tensor) for port in signature.outputs]


def load(path: source.PathLike, signature: str = "serving_default") -> Model:
    """Loads a SavedModel, stock or optimized, or a .keras file, with its weights frozen."""
    with source.as_saved_model(path) as directory:
        graph = source.serving_graph(source.read(directory))
        ports = Signature(graph, signature)
        session = open_session(directory, graph)
    if call_node(graph, signature) is None:
        return Model(session, ports)  # a TensorFlow 1 graph, which the remapper gets as any session's
    with hook.paused():
        if not native.configuration["enabled"] or not graph.HasField("object_graph_def"):
            return Model(session, ports)
        optimized = source.format_version(graph)
        precision = ATTRIBUTES["fp32" if optimized else native.configuration["precision"]]
        # An optimized model has passed its check as it is.
        skipped = set(hook.remapper.rule_names) - {"constant_weights"} if optimized else ()
        library, _ = Freezer(graph, session).rewritten(signature, precision, skipped=skipped, freezes=True)
        return Model(session, ports, add_call(session, graph, ports, library))
