"""Calls a program several times: eagerly, as a function, in a session or as a SavedModel."""

import contextlib
import functools
import tempfile
from unittest import mock

import numpy as np
import tensorflow as tf
from tensorflow.python import pywrap_tfe
from tensorflow.python.eager import context
from tensorflow.python.ops import control_flow_util, control_flow_util_v2

from tests.fuzz.program import CALLS
from tests.fuzz.run import Run

UNTRACED = "before it runs, it raises"
_bare = []  # one item for each `bare_kernels` that is open


def aligned_copy(values):
    memory = np.zeros(values.size + 64, values.dtype)
    memory = memory[-memory.ctypes.data % 64 // values.itemsize :][: values.size].reshape(values.shape)
    memory[...] = values
    return memory


def _changer(w, how):
    """A function that negates the variable, without TensorFlow's assignment."""
    if how == "inplace":
        return lambda: tf.raw_ops.InplaceUpdate(x=w.value(), i=tf.range(w.shape[0]), v=-w.numpy())
    if how == "export":
        return lambda: np.negative(w.numpy(), out=w.value().__array__())
    memory = aligned_copy(w.numpy())
    w.assign(tf.experimental.dlpack.from_dlpack(memory.__dlpack__()))
    return lambda: np.negative(memory, out=memory)


def _outcomes(run, call, evaluate=lambda values: values):
    """For each call, its results and the variables that it may have written; or the type of its error."""
    program, outcomes = run.program, []
    variables = {} if program.runner == "load" else run.variables  # that has copies of its own
    changed = [w for key, w in variables.items() if w.trainable and key[1] % 2 and w.shape.rank]
    changes = [_changer(w, program.change) for w in changed[:2] if program.change != "assign"]
    written = variables if program.change == "assign" and not program.in_session else {}
    for index in range(CALLS):
        try:
            results = call(np.int32(index), *(run.fed(key, index) for key in program.inputs))
        except tf.errors.OpError as error:
            return [*outcomes, type(error).__name__]
        outcomes.append({name: np.array(value, np.float64) for name, value in results.items()})
        del results
        with bare_kernels():
            outcomes[-1] |= {f"variable {key}": np.float64(w.numpy()) for key, w in written.items()}
            if index == 1 and program.change == "assign":
                evaluate([w.assign(-w, read_value=False) for w in changed])
        for change in changes if index == 1 else ():
            change()
    return outcomes


@contextlib.contextmanager
def bare_kernels():
    """Otherwise each eager op is wrapped in a function, which takes milliseconds and reaches our pass."""
    context.ensure_initialized()
    set_wrapping = functools.partial(pywrap_tfe.TFE_ContextSetRunEagerOpAsFunction, context.context()._handle)
    _bare.append(set_wrapping(False))
    try:
        yield
    finally:
        _bare.pop()
        set_wrapping(not _bare)


def _on_tensors(function):
    return lambda *values: dict(function(*map(tf.constant, values)))


def eagerly(program, dtype, moved=0):
    """On simple stock kernels, which no graph optimizer sees."""
    with bare_kernels():
        run = Run(program, dtype, spelled_out=True, moved=moved)
        return _outcomes(run, _on_tensors(run))


def _in_session(program, specs):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        fed = [tf.compat.v1.placeholder(spec.dtype, spec.shape) for spec in specs]
        run = Run(program, tf.float32)
        fetches = run(*fed)
        session.run([w.initializer for w in run.variables.values()])
        return _outcomes(
            run, lambda *values: session.run(fetches, dict(zip(fed, values, strict=True))), session.run
        )


def _stock_load(directory):
    model = tf.saved_model.load(directory)
    return lambda **inputs: model.signatures["serving_default"](**tf.nest.map_structure(tf.constant, inputs))


def as_users_do(program, load=_stock_load, before_call=lambda: None):
    """In float32, by the program's runner. TensorFlow cannot trace every program that it can run eagerly."""
    try:
        return _by_runner(program, load, before_call)
    except (ValueError, LookupError, AssertionError) as error:
        return [f"{UNTRACED} {type(error).__name__}"]


def _by_runner(program, load, before_call):
    shapes = [declared for _, declared in program.inputs.values()]
    specs = [
        tf.TensorSpec(shape, tf.float32 if i else tf.int32, f"x{i}") for i, shape in enumerate([[], *shapes])
    ]
    if program.in_session:
        with mock.patch.object(control_flow_util, "ENABLE_CONTROL_FLOW_V2", program.runner == "session"):
            return _in_session(program, specs)
    with bare_kernels():
        run = Run(program, tf.float32)
    function = tf.function(run.__call__, specs, autograph=False)
    if program.runner == "load":
        module = tf.Module()
        module.state = list(run.variables.values())
        with tempfile.TemporaryDirectory() as directory:
            tf.saved_model.save(module, directory, function)
            model = load(directory)
        return _outcomes(run, lambda *values: dict(model(**{f"x{i}": x for i, x in enumerate(values)})))
    with mock.patch.object(
        control_flow_util_v2, "_DISABLE_LOWER_USING_SWITCH_MERGE", program.runner == "unlowered"
    ):
        call = _on_tensors(function.get_concrete_function())
    return _outcomes(run, lambda *values: (before_call(), call(*values))[1])
