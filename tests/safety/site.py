"""The place in a random graph at which a step is built."""

import copy
import math
import random

import numpy as np
import tensorflow as tf

from tests.safety.recipe import SIZES, Inconclusive
from tests.safety.steps import KINDS

_LARGEST = 1 << 21  # a weight, or one example's product within a step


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
        return self.pick(*SIZES)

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
