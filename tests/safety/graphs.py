"""Builds the graph that a `Recipe` describes, and compares its rewritten form with a reference.

The reference runs the same steps eagerly in float64 on stock kernels, so no graph optimizer sees it.
"""

import contextlib
import copy
import math
import random
import tempfile
from typing import NamedTuple
from unittest import mock

import numpy as np
import tensorflow as tf
from hypothesis import strategies as st
from tensorflow.python import pywrap_tfe
from tensorflow.python.eager import context
from tensorflow.python.ops import control_flow_util, control_flow_util_v2

import tf_cpuopt
from tests.safety.steps import KINDS
from tests.support import recording
from tf_cpuopt import hook
from tf_cpuopt.rules.precision import ATTRIBUTES
from tf_cpuopt.serving.source import cause_of

TOLERANCES = {"fp32": 2e-4, "bf16": 5e-2}  # of a result's largest value, or of 1
_ROUNDING = {"fp32": 1e-6, "bf16": 4e-3}  # what one step may add, of its largest value
_SIZES = (1, 2, 3, 4, 5, 8, 8, 9, 16, 17, 32)
_MOST_ELEMENTS = 12000  # of one example; a graph that outgrows this ends there
_LARGEST = 1 << 21  # a weight, or one example's product within a step


class Step(NamedTuple):
    kind: str
    seed: int = 0  # of every choice within it
    back: int = 0  # how many values before the latest its input is


class Recipe(NamedTuple):
    steps: list
    sizes: tuple = (4, 5, 8)  # of one example
    batches: tuple = (2, 2)  # of the two calls
    unknown: tuple = ()  # the axes whose sizes the graph does not know
    mode: str = "forward"
    runner: str = "function"
    poison: float = 0.0  # an element of the second call's input
    precision: str = "fp32"

    @property
    def in_session(self):
        return self.runner.startswith("session")


def _recipe(seed, kept):
    """Hypothesis fills a structure of many draws with repeats, so one seed decides all. It shrinks a failure
    by clearing bits of `kept`, each of which keeps a step or a complication.
    """
    rng = random.Random(seed)
    steps = [
        Step(rng.choice(list(KINDS)), rng.getrandbits(16), rng.choice([0, 0, 0, 1, 2])) for _ in range(4)
    ]
    sizes = rng.choices(_SIZES, k=rng.randint(1, 4))
    while math.prod(sizes) > _MOST_ELEMENTS:
        sizes[sizes.index(max(sizes))] //= 2
    complications = {
        "precision": rng.choice(["fp32"] * 5 + ["bf16"]),
        "unknown": rng.choice([(0,), (0,), (0,), (0, 1), (0, 1, 2), (1,), (len(sizes),)]),
        "mode": rng.choice(
            ["forward", "forward", "backward", "backward", "backward", "train", "train", "penalty"]
        ),
        "runner": rng.choice(
            ["function", "function", "function", "unlowered", "session"] * 3 + ["load", "session_v1"]
        ),
        "poison": rng.choice([0.0, 0.0, math.nan, math.nan, math.inf, -math.inf]),
    }
    if complications["mode"] != "forward" and any(step.kind == "pool" for step in steps):
        complications["poison"] = 0.0  # which pixel takes the gradient of a window with a NaN is not defined
    if complications["mode"] == "penalty":
        complications["precision"] = "fp32"  # three passes in bfloat16 round more than its tolerance allows
    return Recipe(
        [step for bit, step in enumerate(steps) if kept >> bit & 1] or steps[:1],
        tuple(sizes),
        (rng.choice([1, 2, 3]), rng.choice([0, 1, 1, 2, 2, 3, 7, 19])),
        **{name: value for bit, (name, value) in enumerate(complications.items(), 4) if kept >> bit & 1},
    )


RECIPES = st.builds(_recipe, st.binary(min_size=8, max_size=8), st.integers(0, 511))


class Inconclusive(Exception):  # noqa: N818
    """The reference cannot judge the rewrite, for the reason given."""


class Site:
    """What a step chooses from. It makes the same choices whenever it is built, at any batch size."""

    def __init__(self, graph, path, seed, sizes, others, may_tap=True):
        self._graph, self._path, self._rng = graph, path, random.Random(seed)
        self._others, self._may_tap = others, may_tap
        self.sizes, self.rank, self.channels = sizes, len(sizes) + 1, sizes[-1]
        self.forward_only = graph.recipe.mode == "forward"
        self.differentiates_twice = graph.recipe.mode == "penalty"
        self.exact, self.in_session = graph.dtype == tf.float64, graph.recipe.in_session
        self.may_write, self.may_round = not self.in_session, graph.recipe.precision == "bf16"
        self._dtype = graph.dtype

    def pick(self, *options):
        return self._rng.choice(options)

    def maybe(self, chance=0.5):
        return self._rng.random() < chance

    def shuffled(self, items):
        return self._rng.sample(list(items), len(items))

    def size(self):
        return self.pick(*_SIZES)

    def axes(self):
        some = sorted(self.shuffled(range(self.rank))[: self.pick(1, 2, 3)])
        inner = list(range(1, self.rank))
        return self.pick(inner[-1:], inner[-1:], inner[-2:], inner[:-1] or inner, [0, *inner[:-1]], some)

    def broadcastable(self):
        return [self.pick(1, size) for size in self.sizes][self.pick(*range(self.rank)) :]

    def near(self, constant):
        """Mostly `constant` itself. A whole number stays one, since it may be an exponent."""
        if not self.maybe(0.08):
            return constant
        return constant * self.pick(1.01, -1) if constant % 1 else constant + 1

    def dims(self, x):
        return [tf.shape(x)[axis] if size is None else size for axis, size in enumerate(x.shape)]

    def other(self):
        """A value of the input's shape, which may be the input."""
        return self.pick(*self._others)

    def without_others(self):
        """For values of another shape."""
        site = copy.copy(self)
        site._others = []
        return site

    def computing_in(self, dtype):
        site = copy.copy(self)
        site._dtype, site._others, site._may_tap = dtype, [tf.cast(x, dtype) for x in self._others], False
        return site

    def twin(self, x):
        """Mostly `x` itself, where a pattern needs one tensor twice."""
        return x if not self.maybe(0.1) else self.other() if self._others else x * 0.5

    def operand(self):
        return self.pick(
            self.other,
            self.other,
            lambda: self.weight(self.channels),
            lambda: self.weight(*self.broadcastable()),
            lambda: tf.reduce_mean(self.other(), self.pick(*range(1, self.rank)), True),
            lambda: self.opaque(self.weight(*self.broadcastable())),
        )()

    def opaque(self, x):
        """Hides its sizes from the graph."""
        return tf.reshape(x, tf.constant(list(x.shape), tf.int32) + self._graph.call // 9)

    def tap(self, value, chance=0.06):
        """Now and then an inner value is fetched, or later steps wait for it."""
        if self.maybe(chance) and self._may_tap:
            self.pick(self._graph.fetched, self._graph.fetched, self._graph.awaited).append(value)
        return value

    def afford(self, *sizes):
        if math.prod(sizes) > _LARGEST:
            raise Inconclusive("a layer is too large")

    def _values(self, shape, scale, positive):
        self.afford(*shape)
        seed = self._rng.getrandbits(32)
        values = np.random.default_rng(seed).standard_normal(shape) * scale
        values = np.asarray(abs(values) + 0.5 if positive else values, np.float32)
        return (self._path, seed), values.astype(self._graph.dtype.as_numpy_dtype)

    def variable(self, *shape, scale=0.7, positive=False):
        return self._graph.variable(*self._values(shape, scale, positive), trainable=not positive)

    def weight(self, *shape, scale=0.7, positive=False):
        if self.maybe(0.6):
            value = tf.convert_to_tensor(self.variable(*shape, scale=scale, positive=positive))
        else:
            value = tf.constant(self._values(shape, scale, positive)[1])
        return tf.cast(value, self._dtype)

    def kernel(self, *shape, fan=None):
        return self.weight(*shape, scale=(fan or math.prod(shape[:-1])) ** -0.5)

    def statistics(self, channels):
        """A mean, a variance, an offset and a scale."""
        return [self.weight(channels, positive=index == 1) for index in range(4)]

    def flag(self):
        """0, 1 or 2, known only as the graph runs."""
        if self._may_tap:  # so that one of our kernels runs either way
            self._graph.fetched.append(tf.tanh(self._others[0]))
        return (self._graph.call + self.pick(0, 1, 2)) % 3

    def nested(self):
        """The body of a branch or a loop."""
        kinds = [kind for kind in KINDS.values() if kind.nests and self.rank in kind.ranks]
        kind, seed = self.pick(*kinds), self._rng.getrandbits(32)

        def body(x, may_write=self.may_write):
            site = Site(self._graph, self._path, seed, self.sizes, [x, *self._others], may_tap=False)
            site.may_write = may_write
            return kind.build(site, x)

        if self.exact:  # its variables exist even if it never runs
            body(self._others[0], may_write=False)
        return body


def _with_rank(sizes, rank):
    """The same elements and channels, where there can be, under another rank."""
    if rank == 2:
        return (math.prod(sizes),)
    pixels, inner = math.prod(sizes[:-1]), []
    for left in range(rank - 2, 0, -1):
        inner.append(max(n for n in range(1, round(pixels ** (1 / left)) + 1) if pixels % n == 0))
        pixels //= inner[-1]
    return (*inner, sizes[-1])


class Graph:
    def __init__(self, recipe, like=None, noise=None):
        """The reference, or else a float32 graph `like` one that has run."""
        self.recipe, self._noise = recipe, noise
        self.dtype = tf.float32 if like else tf.float64
        self.sizes = like.sizes if like else {}  # of each step's result
        self.variables, self._initial = {}, {}
        for key, (values, trainable) in like._initial.items() if like else ():
            self.variable(key, np.float32(values), trainable)

    def variable(self, key, values, trainable=True):
        if key not in self.variables:
            self.variables[key], self._initial[key] = tf.Variable(values, trainable), (values, trainable)
        return self.variables[key]

    def _rounded(self, x):
        if self._noise is None:
            return x
        scale = np.abs(x.numpy()[np.isfinite(x)]).max(initial=0)
        return x + self._noise.standard_normal(x.shape) * _ROUNDING[self.recipe.precision] * scale * (
            x.numpy() != 0
        )

    def _forward(self, x):
        values = [(self._rounded(x), self.recipe.sizes)]
        for index, step in enumerate(self.recipe.steps):
            kind, (x, sizes) = KINDS[step.kind], values[max(index - step.back, 0)]
            if math.prod(sizes) > _MOST_ELEMENTS:
                break
            if len(sizes) + 1 not in kind.ranks:
                sizes = _with_rank(sizes, kind.ranks[0])
                x = tf.reshape(x, [-1, *sizes])
            others = [x, *(value for value, its in values if its == sizes)]
            with tf.control_dependencies(self.awaited):
                self.awaited = []
                y = kind.build(Site(self, index, step.seed, sizes, others), x)
            if tf.executing_eagerly():
                self.sizes[index] = tuple(y.shape[1:])
                if np.abs(y.numpy()[np.isfinite(y)]).max(initial=0) > 1e4:
                    raise Inconclusive("its values grow too large")
            values.append((self._rounded(y), self.sizes[index]))
        return values[-1][0]

    def _train(self, key, gradient, step):
        """Adam, with less to divide by than a rounding error could upset."""
        w = self.variables[key]
        m, v = (self.variable((key, name), np.zeros(w.shape, w.dtype.as_numpy_dtype), False) for name in "mv")
        m.assign_add((gradient - m) * 0.1)
        v.assign(v * 0.9 + tf.square(gradient) * 0.1)
        w.assign_sub(m * (0.1 / tf.sqrt(1 + step)) / (tf.sqrt(v) + 1))

    def _loss(self, x):
        y = self._forward(x)
        return y, tf.reduce_sum([tf.sin(y), y, y * y][self.recipe.steps[0].seed % 3])

    def _penalty(self, x):
        """On the input's gradient, so that the backward pass is differentiated too."""
        with tf.GradientTape() as tape:
            tape.watch(x)
            y, loss = self._loss(x)
        return y, tf.reduce_sum(tape.gradient(loss, x, unconnected_gradients="zero") * tf.tanh(x))

    def __call__(self, x, call):
        """Returns the values, and then the gradients by name."""
        self.call, self.fetched, self.awaited = call, [], []
        if self.recipe.mode == "forward":
            return [self._forward(x), *self.fetched], {}
        with tf.GradientTape() as tape:
            tape.watch(x)
            y, loss = (self._penalty if self.recipe.mode == "penalty" else self._loss)(x)
        sources = {"x": x} | {key: w for key, w in self.variables.items() if w.trainable}
        gradients = tape.gradient(loss, list(sources.values()), unconnected_gradients="zero")
        gradients = dict(zip(sources, map(tf.convert_to_tensor, gradients), strict=True))
        if self.recipe.mode == "train" and not self.recipe.in_session:
            for key in list(gradients)[1:3]:
                self._train(key, gradients.pop(key), tf.cast(call, self.dtype))
        return [y, *self.fetched], {str(key): gradient for key, gradient in gradients.items()}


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


def _reference(recipe, noise=None):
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


def _run(recipe, reference, load=tf_cpuopt.load):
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


def _without_us(recipe, reference):
    with hook.paused():
        return _run(recipe, reference, _stock_load)


def _error(actual, expected):
    """Infinite where the shapes differ, or only one of the two is finite."""
    finite = np.isfinite(expected)
    if not np.array_equal(finite, np.isfinite(actual)):
        return math.inf
    return abs(actual[finite] - expected[finite]).max(initial=0) / abs(expected[finite]).max(initial=1)


def _raises_without_us(recipe, reference, error):
    """Some graphs cannot be traced, and in a session some of Grappler's fusions cannot run."""
    try:
        _without_us(recipe, reference)
    except Exception as its:
        # Stock kernels also lack layouts that ours must run.
        same_cause = recipe.in_session or _cause(its) == _cause(error)
        return type(its) is type(error) and same_cause
    return False


def _cause(error):
    return cause_of(error) if isinstance(error, tf.errors.OpError) else ""


def _lost_in_a_sum(name, actual, expected):
    """A gradient whose terms cancel, as a bias's does before a softmax, keeps the terms' rounding errors."""
    gradients = [value for other, value in expected.items() if other.startswith("gradient")]
    largest = max((abs(value[np.isfinite(value)]).max(initial=0) for value in gradients), default=0)
    largest = max(largest, np.nansum(abs(expected["value 0 of call 0"])))  # should all of them cancel
    return not name.startswith("value") and np.nanmax(abs(actual[name] - expected[name])) < 2e-6 * largest


def _excuse(recipe, reference, wrong, actual, expected):
    """Why the reference cannot judge the `wrong` results, if it cannot."""
    if math.inf not in wrong.values():
        if all(_lost_in_a_sum(name, actual, expected) for name in wrong):
            return "a gradient cancels"
        noisy = [_reference(recipe, np.random.default_rng(seed))[0] for seed in range(8)]
        if all(max(_error(run[name], expected[name]) for run in noisy) > wrong[name] / 4 for name in wrong):
            return "rounding errors move the reference as far"
    with contextlib.suppress(tf.errors.OpError):
        stock = _without_us(recipe, reference)
        if any(stock[name].shape != expected[name].shape for name in wrong):
            return "Grappler has changed a shape"
        if all(_error(actual[name], stock[name]) <= TOLERANCES[recipe.precision] for name in wrong):
            return "TensorFlow gives the same answer without us"
        if recipe.in_session and all(_error(stock[name], expected[name]) > 0.1 for name in wrong):
            return "Grappler has broken the graph before it reaches us"
    return None


def compare(recipe):
    """Returns the `Rewrites`."""
    expected, reference = _reference(recipe)
    try:
        # Every product rounds, also those too small to gain by it.
        with recording() as rewrites, mock.patch.dict(ATTRIBUTES, fp32=recipe.precision):
            actual = _run(recipe, reference)
    except Exception as error:
        if _raises_without_us(recipe, reference, error):
            raise Inconclusive("TensorFlow raises the same error without us") from error
        raise
    assert actual.keys() == expected.keys()
    errors = {name: _error(actual[name], expected[name]) for name in expected}
    wrong = {name: error for name, error in errors.items() if error > TOLERANCES[recipe.precision]}
    if wrong and (excuse := _excuse(recipe, reference, wrong, actual, expected)):
        raise Inconclusive(excuse)
    assert not wrong, wrong
    if not rewrites.ran:
        raise Inconclusive("Grappler has pruned our nodes")
    return rewrites
