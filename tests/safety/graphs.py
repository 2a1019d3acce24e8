"""Builds the graph that a `Recipe` describes."""

import math

import numpy as np
import tensorflow as tf

from tests.safety.recipe import MOST_ELEMENTS, Inconclusive
from tests.safety.site import Site
from tests.safety.steps import KINDS

_ROUNDING = {"fp32": 1e-6, "bf16": 4e-3}  # what one step may add, of its largest value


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
            if math.prod(sizes) > MOST_ELEMENTS:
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
