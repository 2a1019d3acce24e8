"""Takes the steps of a program: eagerly or in a graph, in float64 or in float32."""

import contextlib

import numpy as np
import tensorflow as tf

from tests.fuzz import ops, patterns  # noqa: F401
from tests.fuzz.program import CALLS, KINDS
from tests.fuzz.site import Site

# How far a float32 run's inputs and weights are moved, of their size: 16 units in the last place, or 2 of
# bfloat16's.
_MOVED_BY = {"fp32": 2.0**-19, "bf16": 2.0**-7, "whole": 0}


class Run:
    def __init__(self, program, dtype, spelled_out=False, moved=0, is_drawing=False):
        """`spelled_out` makes windows and norms of simple ops. `moved` seeds a change to all numbers."""
        self.program, self.dtype, self.spelled_out, self._moved = program, dtype, spelled_out, moved
        self.is_drawing, self.variables = is_drawing, {}
        self.fetched, self.awaited, self.given = [], [], {}
        for key, how in program.variables.items():
            self.variable(key, how)

    def values(self, key, how, call=0):
        shape, scale, positive = how
        rng = np.random.default_rng([*key, call])
        if self.program.numbers == "whole":
            values = rng.integers(-2, 3, shape) * (rng.random(shape) < 2 * scale)
        else:
            values = rng.standard_normal(shape) * scale
        values = np.float32(abs(values) + 0.5 if positive else values)
        if self._moved:
            noise = np.random.default_rng([*key, call, self._moved]).uniform(-1, 1, shape)
            values = np.float32(values * (1 + noise * _MOVED_BY[self.program.numbers]))
        return np.asarray(values, self.dtype.as_numpy_dtype)

    def variable(self, key, how):
        """A `positive` of None makes a reference variable, where there are such."""
        if key not in self.variables:
            self.program.variables[key] = how
            options = {
                "trainable": how[2] is False,
                "use_resource": how[2] is not None or tf.executing_eagerly(),
            }
            self.variables[key] = tf.compat.v1.Variable(self.values(key, how), **options)
        return self.variables[key]

    def input(self, key, shapes, rng):
        """Of these shapes in the calls. Sizes that differ are not declared, nor are a few others."""
        declared = [
            None if len(set(sizes)) > 1 or (not self.program.is_static and rng.random() < 0.2) else sizes[0]
            for sizes in zip(*shapes, strict=True)
        ]
        self.program.inputs.setdefault(key, ([*shapes, *shapes[-1:] * (CALLS - len(shapes))], declared))
        return tf.constant(self.fed(key, int(self.call))) if self.is_drawing else self.given[key]

    def fed(self, key, call):
        values = self.values(key, (self.program.inputs[key][0][call], 1, False), call)
        if (
            self.program.poison
            and key == (0, 0)
            and call == CALLS - 1
            and values.size
            and not self.is_drawing
        ):
            values.flat[self.program.seed % values.size] = self.program.poison
        return values

    def take(self, index, step, values):
        """Makes the value `index` from the `values` before it."""
        shapes = self.program.shapes
        site = Site(self, index, step.seed, shapes[step.operand], list(zip(values, shapes, strict=False)))
        x = values[step.operand]
        if x.shape.rank is None:  # only Python is told
            x.set_shape([None] * site.rank)
        awaited, self.awaited = self.awaited, []
        with tf.control_dependencies(awaited):
            return KINDS[step.kind].build(site, x)

    def _forward(self):
        """The results: the values that no step goes on from, and a few others."""
        values = [self.given[0, 0]]
        for step in self.program.steps:
            values.append(self.take(len(values), step, values))
        used = {step.operand for step in self.program.steps if step.seed % 8}
        shapes = self.program.shapes
        # Whatever fails in the last call must be needed.
        results = [
            y for i, y in enumerate(values) if i and (i not in used or len(shapes[i]) < len(shapes[i - 1]))
        ]
        self.fetched += [
            tf.shape(y) for y, step in zip(values[1:], self.program.steps, strict=True) if step.seed % 7 == 0
        ]
        return results

    def _loss(self):
        results = self._forward()
        terms = (lambda y: y, lambda y: y * y, tf.sin)[
            self.program.seed % (2 if self.program.numbers == "whole" else 3)
        ]
        return results, tf.add_n([tf.reduce_sum(terms(y)) for y in results])

    def _penalty(self):
        """On the input's gradient, so that the backward pass is differentiated too."""
        x = self.given[0, 0]
        with tf.GradientTape() as tape:
            tape.watch(x)
            results, loss = self._loss()
        gradient = tf.convert_to_tensor(tape.gradient(loss, x, unconnected_gradients="zero"))
        return results, tf.reduce_sum(gradient * tf.tanh(x))

    def _train(self, key, gradient):
        """Adam, with less to divide by than a rounding error could upset."""
        w, step = self.variables[key], tf.cast(self.call, self.dtype)
        m, v = (self.variable((*key, slot), (tuple(w.shape), 0, True)) for slot in (1, 2))
        m.assign_add((gradient - m) * 0.1)
        v.assign(v * 0.9 + tf.square(gradient) * 0.1)
        w.assign_sub(m * (0.1 / tf.sqrt(1 + step)) / (tf.sqrt(v) + 1))

    def __call__(self, call, *inputs):
        """Returns the values and the gradients, by name."""
        self.call, self.fetched, self.awaited = call, [], []
        self.given = dict(zip(self.program.inputs, inputs, strict=True))
        gradients = {}
        if self.program.mode == "forward":
            results = self._forward()
        else:
            # No tape can follow TensorFlow 1's control flow.
            tape = (
                None
                if self.program.runner == "session_v1" and not tf.executing_eagerly()
                else tf.GradientTape()
            )
            with tape or contextlib.nullcontext():
                tape and tape.watch(inputs)
                results, loss = (self._penalty if self.program.mode == "penalty" else self._loss)()
            sources = self.given | {key: w for key, w in self.variables.items() if w.trainable}
            found = (tape.gradient if tape else tf.gradients)(
                loss, [*sources.values()], unconnected_gradients="zero"
            )
            gradients = dict(zip(sources, map(tf.convert_to_tensor, found), strict=True))
        if self.program.mode == "train":
            for key in [key for key in gradients if key in self.variables][:2]:
                self._train(key, gradients.pop(key))
        named = {f"value_{index}": y for index, y in enumerate([*results, *self.fetched])}
        return named | {f"gradient_{key[0]}_{key[1]}": y for key, y in gradients.items()}
