"""Runs a random graph as a function, in a session or as a SavedModel; and runs its reference.

That takes the same steps eagerly in float64 on stock kernels, so no graph optimizer sees it.
"""

import contextlib
import tempfile
from unittest import mock

import numpy as np
import tensorflow as tf
from tensorflow.python import pywrap_tfe
from tensorflow.python.eager import context
from tensorflow.python.ops import control_flow_util, control_flow_util_v2

import tf_cpuopt
from tests.safety.graphs import Graph
from tests.safety.recipe import Inconclusive
from tf_cpuopt import hook


def _inputs(recipe):
    batches = recipe.batches if 0 in recipe.unknown else recipe.batches[1:] * 2
    rng = np.random.default_rng(recipe.steps[0].seed)
    inputs = [rng.standard_normal((batch, *recipe.sizes), np.float32) for batch in batches]
    if recipe.poison and inputs[1].size:
        inputs[1].flat[rng.integers(inputs[1].size)] = recipe.poison
    return inputs


def _results(graph, call, evaluate=lambda values: values):
    """Of two calls, between which every other variable changes."""
    results = {}
    for index, x in enumerate(_inputs(graph.recipe)):
        values, gradients = call(x.astype(graph.dtype.as_numpy_dtype), np.int32(index))
        variables = {} if graph.recipe.runner == "load" else graph.variables  # it has copies of its own
        state = evaluate({key: tf.convert_to_tensor(w) for key, w in variables.items()})
        results |= {f"value {i} of call {index}": value for i, value in enumerate(values)}
        results |= {f"gradient {key} of call {index}": value for key, value in gradients.items()}
        results |= {f"variable {key} after call {index}": value for key, value in state.items()}
        for key, w in variables.items() if index == 0 else ():
            if w.trainable and key[1] % 2:
                evaluate(w.assign(np.asarray(state[key]) * -0.5))
    return {name: np.asarray(value) for name, value in results.items()}


@contextlib.contextmanager
def bare_kernels():
    """Otherwise each eager op is wrapped in a function, which takes milliseconds and reaches our pass."""
    context.ensure_initialized()
    pywrap_tfe.TFE_ContextSetRunEagerOpAsFunction(context.context()._handle, False)
    try:
        yield
    finally:
        pywrap_tfe.TFE_ContextSetRunEagerOpAsFunction(context.context()._handle, True)


def run_reference(recipe, noise=None):
    graph, calls = Graph(recipe, noise=noise), tf_cpuopt.stats()["kernel_calls"]
    try:
        with bare_kernels():
            results = _results(graph, lambda x, call: graph(tf.constant(x), tf.constant(call)))
    except LookupError as error:
        if "gradient registry has no entry" not in str(error):
            raise
        raise Inconclusive("an op has no second derivative") from error
    assert tf_cpuopt.stats()["kernel_calls"] == calls
    return results, graph


def _in_session(recipe, reference, specs):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        fed = [tf.compat.v1.placeholder(spec.dtype, spec.shape) for spec in specs]
        graph = Graph(recipe, reference)
        fetches = graph(*fed)
        session.run([w.initializer for w in graph.variables.values()])
        return _results(
            graph, lambda *values: session.run(fetches, dict(zip(fed, values, strict=True))), session.run
        )


def _saved(graph, function, load):
    structure = function.get_concrete_function().structured_outputs

    @tf.function(input_signature=function.input_signature, autograph=False)
    def serve(x, call):
        return {f"{i:03}": value for i, value in enumerate(tf.nest.flatten(function(x, call)))}

    module = tf.Module()
    module.state = list(graph.variables.values())
    with tempfile.TemporaryDirectory() as directory:
        with hook.paused():
            tf.saved_model.save(module, directory, serve)
        model = load(directory)

    def call(x, call):
        outputs = model(x=tf.constant(x), call=tf.constant(call))
        return tf.nest.pack_sequence_as(structure, [outputs[name] for name in sorted(outputs)])

    return _results(graph, call)


def _stock_load(directory):
    model = tf.saved_model.load(directory)
    return lambda **inputs: model.signatures["serving_default"](**inputs)


def run(recipe, reference, load=tf_cpuopt.load):
    shape = [None if axis in recipe.unknown else n for axis, n in enumerate(_inputs(recipe)[0].shape)]
    specs = [tf.TensorSpec(shape), tf.TensorSpec([], tf.int32)]
    if recipe.in_session:
        with mock.patch.object(control_flow_util, "ENABLE_CONTROL_FLOW_V2", recipe.runner == "session"):
            return _in_session(recipe, reference, specs)
    graph = Graph(recipe, reference)
    function = tf.function(graph.__call__, specs, autograph=False)
    if recipe.runner == "load":
        return _saved(graph, function, load)
    with mock.patch.object(
        control_flow_util_v2, "_DISABLE_LOWER_USING_SWITCH_MERGE", recipe.runner == "unlowered"
    ):
        function = function.get_concrete_function()
    return _results(graph, lambda *values: function(*map(tf.constant, values)))


def run_without_us(recipe, reference):
    with hook.paused():
        return run(recipe, reference, _stock_load)
