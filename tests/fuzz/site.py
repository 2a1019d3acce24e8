"""The place in a random program at which a step is built."""

import copy
import math
import random

import numpy as np
import tensorflow as tf

from tests.fuzz.program import KINDS, SIZES, UnfitError

MOST_ELEMENTS = 40_000  # of a value
_LARGEST = 1 << 20  # a weight, or a product within a step


def _broadcast(first, second):
    try:
        return math.prod(np.broadcast_shapes(first, second))
    except ValueError:
        return None


class Site:
    """What a step chooses from. It makes the same choices whenever it is built, eagerly or in a graph."""

    def __init__(self, run, path, seed, shapes, earlier, is_nested=False):
        """`shapes` are the operand's in each call. `earlier` has each value with its own."""
        program = run.program
        self._run, self._path, self._rng = run, path, random.Random(seed)
        self._shapes, self._earlier, self._is_nested, self._dtype = shapes, earlier, is_nested, run.dtype
        self._others = [value for value, its in earlier if its[: len(shapes)] == shapes[: len(its)]]
        along_axes = list(zip(*shapes, strict=False))
        self.shape = [sizes[0] if len(set(sizes)) == 1 else None for sizes in along_axes]
        self.smallest, self.largest = ([bound(sizes) for sizes in along_axes] for bound in (min, max))
        self.rank, self.elements = len(self.shape), math.prod(self.largest)
        # For patterns, whose first axis is the batch.
        self.sizes, self.channels = tuple(self.shape[1:]), self.shape[-1] if self.shape else None
        self.spelled_out, self.in_session = run.spelled_out, program.in_session
        self.forward_only, self.differentiates_twice = program.mode == "forward", program.mode == "penalty"
        self.may_write = not self.in_session and program.change == "assign"
        self.may_write_in_place = self.forward_only and program.runner != "load" and not is_nested
        self.may_round = program.numbers == "bf16"
        # Stock kernels disagree on which pixel takes the gradient of a window with a NaN.
        self.may_take_maxima = self.forward_only or not program.poison

    def pick(self, *options):
        return self._rng.choice(options)

    def maybe(self, chance=0.5):
        return self._rng.random() < chance

    def shuffled(self, items):
        return self._rng.sample(list(items), len(items))

    def again(self, body):
        """A body that makes the same choices whether, and however often, it runs."""
        seed, after = self._rng.getrandbits(32), self._rng

        def run():
            self._rng = random.Random(seed)
            try:
                return body()
            finally:
                self._rng = after

        return run

    def unfit(self):
        raise UnfitError

    def afford(self, *sizes):
        if math.prod(sizes) > _LARGEST:
            self.unfit()

    def need_elements(self):
        if 0 in self.smallest:
            self.unfit()

    def fixed(self, axis):
        """A size that is the same in every call, and not zero."""
        return (self.shape and self.shape[axis]) or self.unfit()

    def size(self):
        return self.pick(*SIZES)

    def factors(self, size):
        first = self.pick(*(n for n in range(1, min(size, 64) + 1) if size % n == 0))
        return first, size // first

    def axis(self):
        return self.pick(*range(self.rank))

    def some_axes(self):
        """In any order, counted from either end."""
        return [
            axis - self.rank * self.maybe(0.3)
            for axis in self.shuffled(range(self.rank))[: self.pick(1, 1, 2, 3)]
        ]

    def axes(self):
        """Those that a norm or a pool would take."""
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
        known = x.shape.as_list() if x.shape.rank is not None else [None] * self.rank
        return [tf.shape(x)[axis] if size is None else size for axis, size in enumerate(known)]

    def mask(self, x, dtype=tf.bool):
        """Of its shape, with long runs."""
        kept = tf.range(tf.size(x)) * self.pick(2, 3, 5) // tf.maximum(tf.size(x), 1) % 2
        return tf.cast(tf.reshape(kept, tf.shape(x)), dtype)

    def other(self):
        """A value of the operand's shape, which may be the operand."""
        return self.pick(*self._others)

    def without_others(self):
        """For values of another shape."""
        site = copy.copy(self)
        site._others = []
        return site

    def computing_in(self, dtype):
        site = copy.copy(self)
        site._dtype, site._others, site._is_nested = dtype, [tf.cast(x, dtype) for x in self._others], True
        return site

    def twin(self, x):
        """Mostly `x` itself, where a pattern needs one tensor twice."""
        return x if not self.maybe(0.1) else self.other() if self._others else x * 0.5

    def operand(self):
        """One that broadcasts to the operand's shape."""
        return self.pick(
            self.other,
            self.other,
            lambda: self.weight(self.channels),
            lambda: self.weight(*self.broadcastable()),
            lambda: tf.reduce_mean(self.other(), self.pick(*range(1, self.rank)), True),
            lambda: self.opaque(self.weight(*self.broadcastable())),
        )()

    def partner(self):
        """One that broadcasts with it either way, at least in the first call."""
        start, more = self.pick(0, 0, *range(self.rank + 1)), self.pick([], [], [], [1], [1], [2], [1, 1])
        more = more if start == 0 and self.rank + len(more) <= 5 else []
        match self.pick("value", "value", "weight", "weight", "input"):
            case "value":
                sizes = [(value, _broadcast(its[0], self._shapes[0])) for value, its in self._earlier]
                return self.pick(
                    *(value for value, size in sizes if size is not None and size <= MOST_ELEMENTS)
                )
            case "weight":
                sizes = [
                    self.pick(1, 3) if size == 1 else self.pick(1, size or 1, size or 1)
                    for size in self.shape
                ]
                return self.weight(*more, *sizes[start:])
        # Each of its sizes is the operand's, or is 1 in some calls, or stretches the operand's.
        shapes = [(*more, *(self._facing(size) for size in shape[start:])) for shape in self._shapes]
        return self._run.input(
            (self._path, self._rng.getrandbits(32)), shapes[: len(self._shapes)], self._rng
        )

    def _facing(self, size):
        if self.maybe(0.02):  # it does not fit
            return size + 2
        return self.pick(1, 1, 3) if size == 1 else self.pick(size, size, size, 1)

    def opaque(self, x):
        """Hides its sizes from the graph."""
        return tf.reshape(x, tf.constant(list(x.shape), tf.int32) + self._run.call // 9)

    def tap(self, value, chance=0.06, fetched=False):
        """Now and then an inner value is fetched, or later steps wait for it."""
        if self.maybe(chance) and not self._is_nested:
            (self._run.fetched if self.maybe(0.7) or fetched else self._run.awaited).append(value)
        return value

    def _draw(self, shape, scale, positive):
        self.afford(*shape)
        return (self._path, self._rng.getrandbits(32)), (shape, scale, positive)

    def variable(self, *shape, scale=0.7, positive=False):
        return self._run.variable(*self._draw(shape, scale, positive))

    def reference_variable(self, *shape):
        """One of TensorFlow 1's, in a session."""
        return self._run.variable(*self._draw(shape, 0.3, None))

    def assign_sub(self, variable, value):
        return tf.convert_to_tensor(tf.compat.v1.assign_sub(variable, value))

    def weight(self, *shape, scale=0.7, positive=False):
        if self.maybe(0.6):
            value = tf.convert_to_tensor(self.variable(*shape, scale=scale, positive=positive))
        else:
            value = tf.constant(self._run.values(*self._draw(shape, scale, positive)))
        return tf.cast(value, self._dtype)

    def kernel(self, *shape, fan=None):
        return self.weight(*shape, scale=(fan or math.prod(shape[:-1])) ** -0.5)

    def statistics(self, channels):
        """A mean, a variance, an offset and a scale."""
        return [self.weight(channels, positive=index == 1) for index in range(4)]

    def flag(self):
        """0, 1 or 2, known only as the graph runs."""
        return (self._run.call + self.pick(0, 1, 2)) % 3

    def nested(self):
        """The body of a branch or a loop."""
        kinds = [kind for kind in KINDS.values() if kind.nests and self.rank in kind.ranks]
        kind, seed = self.pick(*kinds), self._rng.getrandbits(32)

        def body(x, may_write=self.may_write):
            earlier = [(value, self._shapes) for value in (x, *self._others)]
            site = Site(self._run, self._path, seed, self._shapes, earlier, is_nested=True)
            site.may_write = may_write
            return kind.build(site, x)

        if self._run.is_drawing:  # its variables exist even if it never runs
            body(self._others[0], may_write=False)
        return body
