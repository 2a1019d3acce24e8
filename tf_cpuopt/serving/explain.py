"""`explain`: what became of each node of a model."""

import itertools
import os
import re
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.framework import function_pb2

from tf_cpuopt import hook, native
from tf_cpuopt.graph.ir import CONTROL_FLOW, FLOAT, FLOATS, VIEWS, Graph, Node
from tf_cpuopt.graph.sizes import Shape
from tf_cpuopt.rules import WORTH_A_LOOK
from tf_cpuopt.serving import source
from tf_cpuopt.serving.freeze import rewrite_function
from tf_cpuopt.serving.profile import NodeTime, profile
from tf_cpuopt.serving.report import Report, Row
from tf_cpuopt.serving.signature import Signature
from tf_cpuopt.serving.state import changes_more_than_variables, nodes_reached, on_copies, random_state_kept

# These compute nothing.
_PLUMBING = {"_Arg", "_Retval", "Const", "Placeholder", "NoOp", "ReadVariableOp", "CpuoptReadWeight"}
_PLUMBING |= {"IdentityN", "Shape", "Snapshot", *VIEWS, *CONTROL_FLOW}
_CALL_SCOPE = re.compile(r"(Stateful)?PartitionedCall(_\d+)?|cpuopt_\d+")


def _keras_call(model: Any, inputs: Sequence[Any]) -> tuple[Callable[..., Any], Sequence[Any]]:
    if not inputs:
        if not getattr(model, "_functional", None) and not getattr(model, "inputs", None):
            raise ValueError("The model's inputs are not known; pass example inputs")
        given = getattr(model, "input", None) if len(model.inputs) > 1 else model.inputs[0]
        inputs = [tf.nest.map_structure(lambda x: tf.TensorSpec(x.shape, x.dtype), given)]
    return lambda *values: model(values[0] if len(values) == 1 else list(values), training=False), inputs


def _signature_call(
    path: source.PathLike, name: str, inputs: Sequence[Any]
) -> tuple[Callable[..., Any], Sequence[Any]]:
    with source.as_saved_model(path) as directory:
        graph = source.serving_graph(source.read(directory))
        signature = Signature(graph, name)
        model = tf.saved_model.load(str(directory), list(graph.meta_info_def.tags))
    names = [port.name for port in signature.inputs]
    arguments = (
        signature.bind(inputs, {})
        if inputs
        else [tf.TensorSpec(port.shape, tf.as_dtype(port.dtype)) for port in signature.inputs]
    )
    return lambda *values: model.signatures[name](**dict(zip(names, values, strict=True))), arguments


def _scopes(node: Node) -> list[str]:
    *scopes, name = node.name.split("/")
    return [scope for scope in scopes if not _CALL_SCOPE.fullmatch(scope)] or [name]


def _layers(node: Node) -> tuple[str, list[str]]:
    """A label such as "model/{conv, norm}", and the names of the layers in it."""
    paths = [_scopes(covered) for covered in node.covers if _computes(covered)] or [_scopes(node)]
    common = [
        level[0]
        for level in itertools.takewhile(lambda level: len(set(level)) == 1, zip(*paths, strict=False))
    ]
    names = list(dict.fromkeys(path[len(common)] for path in paths if len(path) > len(common)))
    if len(names) < 2:
        return "/".join(common), ["/".join(common)]
    return "/".join([*common, f"{{{', '.join(names)}}}"]), ["/".join([*common, name]) for name in names]


def _computes(node: Node) -> bool:
    return node.op not in _PLUMBING and not (node.outputs and node.output.content is not None)


def _planned_algorithm(node: Node) -> str:
    """For a batch of one, if that is all that is unknown."""

    def sizes(index: int) -> Shape | None:
        value = node.inputs[index]
        if "Tshape" in node.attrs and value.dtype not in FLOATS:
            return None if value.content is None else tuple(value.content.tolist())
        return value.shape

    shapes = [sizes(index) for index in range(len(node.inputs))]
    if any(shape is None or not all(isinstance(size, int) for size in shape[1:]) for shape in shapes):
        return "chosen at run time"
    known = [[size if isinstance(size, int) else 1 for size in shape or ()] for shape in shapes]
    types = [value.dtype for value in node.inputs]
    try:
        return str(native.candidates(node.op, node.attrs, known, types)["descriptions"][0])
    except ValueError:
        return "chosen at run time"


def _reason(graph: Graph, node: Node) -> str:
    if node.foreign:
        return node.foreign
    if node.op in ("If", "StatelessIf", "While", "StatelessWhile", "Case", "StatelessCase"):
        return "control flow; its body is listed separately"
    if node in graph.reasons:
        return graph.reasons[node]
    if node.op in WORTH_A_LOOK and all(value.dtype != FLOAT for value in node.inputs):
        return "its inputs are not float32"
    if node.op in WORTH_A_LOOK:
        return "too small to gain, or of a form that has no kernel"
    return "no kernel for this op"


def _rows(graph: Graph, times: Mapping[str, NodeTime]) -> Iterator[Row]:
    for node in filter(_computes, graph.in_order()):
        measured = times.get(node.name)
        milliseconds = measured.seconds * 1e3 if measured else 0.0 if times else None
        label, layers = _layers(node)
        if not node.is_ours:
            reason = _reason(graph, node)
            yield Row(label, node.op, "XLA" if "XLA" in reason else "TensorFlow", milliseconds, reason=reason)
            continue
        fused = dict(Counter(covered.op for covered in node.covers if _computes(covered)))
        algorithm = (
            measured.details["algorithm"] if measured and measured.details else _planned_algorithm(node)
        )
        isa = native.configuration["isa"]
        yield Row(label, node.op, "tf_cpuopt", milliseconds, fused, layers, algorithm, isa)


def _rewritten_graphs(concrete: Any) -> list[Graph]:
    """The function's own, and then the bodies of its control flow."""
    library = function_pb2.FunctionDefLibrary(
        function=[*concrete.graph.as_graph_def().library.function, concrete.function_def]
    )
    specs = {id(v.handle): tf.TensorSpec(v.shape, v.dtype) for v in concrete.variables}
    captured = enumerate(concrete.captured_inputs, start=len(concrete.inputs) - len(concrete.captured_inputs))
    variables = {index: specs[id(handle)] for index, handle in captured if id(handle) in specs}
    return rewrite_function(library, concrete.function_def.signature.name, variables, {})[1][::-1]


def _median_ms(calls: Sequence[Callable[[], object]]) -> list[float]:
    times: list[list[float]] = [[] for _ in calls]
    while len(times[0]) < 3 or (sum(map(sum, times)) < 1 and len(times[0]) < 200):
        for call, taken in zip(calls, times, strict=True):
            start = time.perf_counter()
            call()
            taken.append(time.perf_counter() - start)
    return [float(np.median(taken)) * 1e3 for taken in times]


@random_state_kept()
def explain(subject: Any, *example_inputs: Any, signature: str = "serving_default") -> Report:
    """For a Keras model, a function, or the path of a model.

    With arrays or tensors as inputs it also runs the subject, several times, to see where the time goes:
    on copies of its variables, and not at all if it would change anything else. A tf.TensorSpec gives an
    input's shape without that.
    """
    inputs: Sequence[Any] = example_inputs
    if isinstance(subject, str | os.PathLike):
        function, inputs = _signature_call(subject, signature, inputs)
    elif hasattr(subject, "layers") or hasattr(subject, "trainable_weights"):
        function, inputs = _keras_call(subject, inputs)
    elif callable(subject):
        function, inputs = subject, inputs or getattr(subject, "input_signature", None) or ()
    else:
        raise TypeError(f"Expected a model, a function or a path, not {type(subject).__name__}")
    inputs = tf.nest.map_structure(lambda x: tf.constant(x) if isinstance(x, np.ndarray) else x, list(inputs))

    def trace() -> Any:
        return tf.function(lambda *values: function(*values)).get_concrete_function(*inputs)

    concrete = trace()
    graphs = _rewritten_graphs(concrete)
    definition = concrete.graph.as_graph_def()
    has_values = example_inputs and not any(isinstance(x, tf.TensorSpec) for x in tf.nest.flatten(inputs))
    if not has_values or any(
        map(changes_more_than_variables, nodes_reached(definition.node, definition.library))
    ):
        return Report([row for graph in graphs for row in _rows(graph, {})])
    stock, ours = on_copies(trace(), inputs), on_copies(concrete, inputs)
    with hook.paused():
        stock()
    ours()
    before, after = _median_ms([stock, ours])
    times = profile(ours)
    by_op: Counter[str] = Counter()
    for timed in profile(stock).values():
        by_op[timed.op] += timed.seconds * 1e3  # type: ignore[assignment]
    rows = [row for graph in graphs for row in _rows(graph, times)]
    return Report(rows, before, after, dict(by_op.most_common()))
