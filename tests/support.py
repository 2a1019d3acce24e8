"""What the tests share: inputs, comparisons, and a view of what the remapper did."""

import contextlib
import os
import subprocess
import sys
import textwrap
from collections import Counter
from unittest import mock

import numpy as np
import tensorflow as tf

import tf_cpuopt
from tf_cpuopt import hook
from tf_cpuopt.graph.ir import VIEWS

_rng = np.random.default_rng(0)
BF16 = tf.bfloat16
JOINING = ("chains", "regions")  # these hide the ops that they hold


def normal(*shape):
    return _rng.standard_normal(shape, np.float32)


def assert_close(actual, expected, tolerance=2e-5):
    """Within `tolerance` of the largest finite value, with the same NaNs and infinities."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape
    if expected.dtype.kind != "f":
        return np.testing.assert_array_equal(actual, expected)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale)


def rounded(x):
    return np.float64(np.float32(x).astype(BF16.as_numpy_dtype))


def exact(*shape):
    """Random numbers that bfloat16 holds."""
    return np.float32(rounded(normal(*shape)))


def assert_rounded(actual, expected, dtype):
    """Within one rounding to `dtype`."""
    assert actual.dtype == dtype
    np.testing.assert_allclose(
        np.float32(actual), expected, rtol=2**-8 if dtype == BF16 else 0, atol=3e-5 * abs(expected).max()
    )


class Rewrites:
    def __init__(self):
        self.fired, self.ops, self.nodes, self.ran, self.observed = Counter(), Counter(), [], False, 0

    def only(self, op):
        (node,) = (node for node in self.nodes if node.op == op)
        return node

    def computing(self):
        """The ops that are left, but for those that only pass values on."""
        plumbing = {
            "_Arg",
            "_Retval",
            "Const",
            "Placeholder",
            "NoOp",
            "Snapshot",
            "_CpuoptBarrier",
            "ReadVariableOp",
            "CpuoptReadWeight",
            *VIEWS,
        }
        return sorted(
            n.op
            for n in self.nodes
            if n.op not in plumbing and not (n.outputs and n.output.content is not None)
        )


@contextlib.contextmanager
def recording(skip=()):
    """Records the graphs that are rewritten meanwhile."""
    seen, run = Rewrites(), hook.remapper.run

    def record(graph):
        run(graph)
        seen.fired += graph.fired
        seen.ops.update(node.op for node in graph.nodes)
        seen.nodes += graph.nodes

    calls = tf_cpuopt.stats()["kernel_calls"]
    with mock.patch.object(hook.remapper, "run", record), mock.patch.object(hook.remapper, "skipped", skip):
        yield seen
    seen.ran = tf_cpuopt.stats()["kernel_calls"] > calls or not any(node.is_ours for node in seen.nodes)


@contextlib.contextmanager
def watching(skip=()):
    """Also checks that one of our kernels ran, if any is in those graphs."""
    with recording(skip) as seen:
        yield seen
    assert seen.ran


@contextlib.contextmanager
def stock():
    """New functions run as written, without us and without Grappler."""
    options = tf.config.optimizer.get_experimental_options()
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    try:
        with hook.paused():
            yield
    finally:
        tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": False, **options})


def traced(function, *inputs, unknown=()):
    """A new function of these inputs, in which the sizes of the axes `unknown` of the first are not known."""
    specs = [tf.TensorSpec(np.shape(x), tf.as_dtype(np.asarray(x).dtype)) for x in inputs]
    if unknown:
        specs[0] = tf.TensorSpec(
            [None if axis in unknown else size for axis, size in enumerate(specs[0].shape)], specs[0].dtype
        )
    return tf.function(lambda *values: function(*values), input_signature=specs, autograph=False)


def widened(x):
    return x.astype(np.float64) if x.dtype == np.float32 else x


def check(function, *inputs, reference=None, unknown=(), tolerance=2e-5, skip=JOINING):
    """Runs `function` rewritten, and compares it with `reference`, or with itself on stock kernels in
    float64.
    """
    inputs = [np.asarray(x) for x in inputs]
    wide = [widened(x) for x in inputs]
    with stock():
        expected = reference(*wide) if reference else traced(function, *wide)(*wide)
    tensors = [tf.constant(x) for x in inputs]
    with watching(skip) as rewrites:
        actual = traced(function, *inputs, unknown=unknown)(*tensors)
    for got, wanted in zip(tf.nest.flatten(actual), tf.nest.flatten(expected), strict=True):
        assert_close(got, wanted, tolerance)
    return rewrites


def check_model(model, *inputs, unknown=(0,), tolerance=1e-4, skip=JOINING, **arguments):
    """The same for a Keras layer or model, with random weights, against stock kernels in float32."""

    def call(*values):
        return model(*values, **arguments)

    with stock():
        traced(call, *inputs)(*inputs)
        for weight in model.weights:
            if len(weight.shape) == 1 and weight.dtype == "float32":
                weight.assign(np.abs(normal(*weight.shape)) / 2 + 0.5)
        expected = traced(call, *inputs)(*inputs)
    return check(
        call, *inputs, reference=lambda *_: expected, unknown=unknown, tolerance=tolerance, skip=skip
    )


def python(code, *arguments, **environment):
    """Runs `code` in a new process."""
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    return subprocess.run(
        command, env={**os.environ, **environment}, capture_output=True, text=True, timeout=600
    )


def succeeds(code, *arguments, **environment):
    done = python(code, *arguments, **environment)
    assert done.returncode == 0, done.stderr
    return done
