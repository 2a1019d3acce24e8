"""The single ops of which random programs are made: all that can stand near ours, on tensors of any shape."""

import math

import numpy as np
import tensorflow as tf

from tests.fuzz.program import kind
from tests.fuzz.windows import Window

raw = tf.raw_ops


def _ramp(count):
    return tf.range(count)


@kind(nests=True)
def unary(s, x):
    leaky = lambda x: tf.nn.leaky_relu(x, s.pick(0.2, 0.0, 2.0))  # noqa: E731
    activations = tf.nn.relu, tf.nn.relu, tf.nn.relu6, leaky, tf.nn.elu, tf.nn.selu, tf.sigmoid, tf.tanh
    others = tf.abs, tf.square, tf.sin, tf.cos, tf.math.erf, tf.math.erfc, tf.nn.softplus, tf.nn.softsign
    return s.pick(*activations, *others, tf.exp, tf.math.expm1, lambda x: x ** s.pick(1, 2, 3))(x)


@kind(nests=True)
def with_a_pole(s, x):
    if s.maybe(0.4):  # at the pole itself, where a mask keeps the gradient away
        kept = s.mask(x, x.dtype)
        return tf.sqrt((tf.square(x) + 1) * kept) * kept
    return s.pick(tf.sqrt, tf.math.rsqrt, tf.math.reciprocal, tf.math.log, tf.math.log1p)(tf.abs(x) + 0.5)


@kind(nests=True, linear=True)
def passed_on(s, x):
    return s.pick(
        tf.identity,
        tf.negative,
        tf.stop_gradient,
        lambda x: tf.identity_n([s.other(), x])[1],
        lambda x: x * s.pick(1, 2, -1),
        lambda x: x + s.pick(0, 1),
        lambda x: tf.cast(tf.cast(x, tf.float64), x.dtype),
        lambda x: tf.add_n([x, s.other(), x][: s.pick(1, 2, 3)]),
    )(x)


@kind(linear=True)
def sum_or_product(s, x):
    return s.pick(tf.add, tf.add, tf.subtract, tf.multiply)(*s.shuffled([x, s.partner()]))


@kind()
def binary(s, x):
    a, b = s.shuffled([x, s.partner()])
    return s.pick(
        tf.maximum,
        tf.minimum,
        tf.math.squared_difference,
        lambda a, b: a / (tf.abs(b) + 1),
        lambda a, b: tf.math.divide_no_nan(a, tf.where(b > 0.5, b, 0)),
        lambda a, b: tf.where(s.pick(tf.greater, tf.less_equal)(a, 0.1), a, b),
        lambda a, b: tf.where(s.mask(x), a, b),
        lambda a, b: a * tf.cast(b < 0.3, a.dtype),
        lambda a, b: tf.clip_by_value(a, -0.5, 1.5) - b,
    )(a, b)


@kind(range(2, 6), linear=True)
def bias(s, x):
    first = s.rank > 2 and s.maybe(0.3)
    return tf.nn.bias_add(x, s.weight(s.fixed(1 if first else -1)), "NCHW" if first else "NHWC")


@kind(linear=True)
def total(s, x):
    return tf.reduce_sum(x, s.some_axes(), s.maybe())


@kind()
def reduction(s, x):
    how = s.pick(tf.reduce_mean, tf.reduce_mean, tf.reduce_max, tf.reduce_min)
    s.need_elements()
    return how(x, s.some_axes(), s.maybe())


@kind(range(1, 6), nests=True)
def along_an_axis(s, x):
    s.need_elements()
    how = s.pick(tf.nn.softmax, tf.nn.softmax, tf.nn.log_softmax, tf.math.l2_normalize, tf.cumsum)
    return how(x, s.pick(-1, s.axis()))


@kind(range(2, 6), linear=True)
def matmul(s, x):
    depth, flip, width = s.fixed(-1), s.maybe(0.3), s.size()
    batch = s.pick([], [], [], [1], [s.pick(1, size or 1) for size in s.shape[:-2]])
    w = s.kernel(*batch, *[depth, width][:: -1 if flip else 1], fan=depth)
    return tf.matmul(x, w, transpose_b=flip)


@kind(range(2, 6), linear=True)
def siblings(s, x):
    """Two products of one input, of which the program goes on with the second."""
    depth, batch = s.fixed(-1), s.pick([], [s.pick(1, size or 1) for size in s.shape[:-2]])
    s.tap(x @ s.kernel(depth, s.size()), 1, fetched=True)
    return x @ s.kernel(*batch, depth, s.size(), fan=depth)


@kind(range(2, 6), linear=True)
def matmul_of_values(s, x):
    flip = s.maybe()
    s.afford(s.elements, max(s.largest[-2:]))
    return tf.matmul(x, s.other(), flip, not flip)


@kind(range(1, 6), linear=True)
def einsum(s, x):
    labels, axis = "abcde"[: s.rank], s.axis()
    depth, more = s.fixed(axis), s.pick("y", "y", "yz")
    right = "".join(s.shuffled(labels[axis] + more))
    w = s.kernel(*(depth if label in labels else s.pick(1, 3, 8) for label in right), fan=depth)
    output = labels.replace(labels[axis], "") + more
    output = output if s.maybe(0.7) else "".join(s.shuffled(output))
    return tf.einsum(f"{labels},{right}->{output}", x, w)


@kind(range(2, 6), linear=True)
def transpose(s, x):
    last = s.rank - 1
    return tf.transpose(
        x, s.pick([0, last, *range(1, last)], [0, *range(2, s.rank), 1], s.shuffled(range(s.rank)))
    )


@kind(linear=True)
def reshape(s, x):
    dims, cut = s.dims(x), s.pick(*range(s.rank + 1))
    return s.pick(
        lambda: tf.expand_dims(x, cut),
        lambda: tf.reshape(x, [math.prod(dims[:cut]), *dims[cut:]]),
        lambda: tf.reshape(x, [*dims[:cut], math.prod(dims[cut:])]),
        lambda: tf.reshape(x, [-1, s.fixed(-1)]),
        lambda: tf.reshape(x, [*dims[:-1], *s.factors(s.fixed(-1))]),
        lambda: tf.reshape(x, dims[::-1] or [1]),
        lambda: tf.reshape(x, tf.shape(s.other())),
        lambda: tf.squeeze(x, [axis for axis, size in enumerate(s.shape) if size == 1][:1] or s.unfit()),
    )()


@kind(range(1, 6), linear=True)
def index(s, x):
    axis = s.axis()
    at = s.pick(0, -1, s.smallest[axis] // 2, s.smallest[axis] - 1)
    part = s.pick(at, at, at, slice(1, None), slice(None, -1), slice(None, None, s.pick(2, -1)), slice(0, 1))
    return x[(*[slice(None)] * axis, part, *s.pick([], [], [], [None]))]


@kind(range(1, 6), linear=True)
def pieces(s, x):
    axis, which = s.axis(), s.pick(0, 1, 1)
    parts = s.pick(
        lambda: tf.split(x, 2, axis),
        lambda: tf.split(x, [1, -1], axis),
        lambda: tf.split(x, tf.stack([1, s.dims(x)[axis] - 1]), axis),
        lambda: tf.unstack(x, 2, axis),
        lambda: tf.dynamic_partition(x, tf.minimum(_ramp(tf.shape(x)[0]), 1), 2),
    )()
    return parts[which] if s.maybe() else parts[0] * parts[1]


@kind(range(1, 6), linear=True)
def joined(s, x):
    others = [s.pick(s.other, lambda: x)() for _ in range(s.pick(0, 1, 1, 2))]
    return s.pick(tf.concat, tf.stack)([x, *others], s.pick(-1, s.axis()))


@kind(range(1, 5), linear=True)
def repeated(s, x):
    """One tensor as every input of a node."""
    copies, axis = [x] * s.pick(2, 2, 3), s.axis()
    return s.pick(
        lambda: tf.stack(copies, axis),
        lambda: tf.stack(copies, s.pick(1, -1)),
        lambda: tf.concat(copies, axis),
        lambda: tf.add_n(copies),
    )()


@kind(range(1, 6), linear=True)
def enlarged(s, x):
    counts = [s.pick(1, 1, 2) for _ in s.shape]
    return s.pick(
        lambda: tf.pad(x, [(count - 1, s.pick(0, count - 1)) for count in counts]),
        lambda: tf.pad(x, [(0, count - 1) for count in counts], constant_values=2),
        lambda: tf.tile(x, counts),
        lambda: tf.repeat(x, 2, s.axis()),
        lambda: tf.broadcast_to(
            x, [2, *(3 if n == 1 else dim for n, dim in zip(s.shape, s.dims(x), strict=True))]
        ),
    )()


@kind(range(1, 6), linear=True)
def rearranged(s, x):
    axis, rows = s.axis(), _ramp(tf.shape(x)[0])
    return s.pick(
        lambda: tf.reverse(x, [axis]),
        lambda: tf.roll(x, 1, axis),
        lambda: tf.gather(x, s.pick([0], [[0, 0]], 0), axis=axis),
        lambda: tf.gather(x, tf.cast(rows // 2, s.pick(tf.int32, tf.int64))),
        lambda: tf.gather_nd(x, rows[::2, None]),
        lambda: tf.boolean_mask(x, (rows + s.flag()) % 3 > 0),
        lambda: tf.math.unsorted_segment_sum(x, rows % 3, 4),
        lambda: tf.math.segment_sum(x, rows // 2),
        lambda: tf.slice(x, [0] * s.rank, [-1 if other != axis else 1 for other in range(s.rank)]),
        lambda: tf.tensor_scatter_nd_add(x, [[0]], x[:1]),
    )()


@kind(range(1, 6))
def segment_mean(s, x):
    return tf.math.unsorted_segment_mean(x, _ramp(tf.shape(x)[0]) % 3, 4)


@kind(linear=True)
def measured(s, x):
    size = s.pick(tf.size, tf.rank, lambda v: tf.reduce_sum(tf.shape(v)))(s.partner())
    return s.pick(
        lambda: x * tf.cast(size % 3 + 1, x.dtype),
        lambda: x + tf.fill(tf.shape(x), s.weight()),
        lambda: s.pick(tf.zeros_like, tf.ones_like)(x) + s.partner(),
    )()


def _window(s, explicit):
    s.need_elements()
    count = s.rank - 2
    size, stride = s.pick(1, 2, 3, 3), s.pick(1, 1, 2)
    padding = s.pick("SAME", "VALID") if min(s.smallest[1:-1]) >= size else "SAME"
    if explicit and s.maybe(0.2):
        padding = [(size - 1, s.pick(*range(size)))] * count
    return lambda x: Window(
        tuple(x.shape[1:-1]), (size,) * count, (stride,) * count, (1,) * count, padding
    ), (
        size,
        stride,
        padding if isinstance(padding, str) else [(0, 0), *padding, (0, 0)],
        f"N{'DHW'[-count:]}C",
    )


@kind(range(3, 6), linear=True)
def convolution(s, x):
    window, (size, stride, padding, layout) = _window(s, s.rank == 4)
    w = s.kernel(*[size] * (s.rank - 2), s.fixed(-1), s.size())
    if s.spelled_out:
        return window(x).conv(x, w)
    strides = [1, *[stride] * (s.rank - 2), 1]
    return (tf.nn.conv1d, tf.nn.conv2d, tf.nn.conv3d)[s.rank - 3](x, w, strides, padding, layout)


@kind(range(3, 6))
def pooling(s, x):
    largest = s.maybe() and s.may_take_maxima
    window, (size, stride, padding, layout) = _window(s, largest and s.rank == 4)
    if largest and s.maybe(0.3):  # whole windows are masked
        x, scale = tf.where(s.mask(x), x, -np.inf), 1e-38
    else:
        scale = 1
    if s.spelled_out:
        y = window(x).maximum(x) if largest else window(x).average(x)
    else:
        y = (tf.nn.max_pool if largest else tf.nn.avg_pool)(x, size, stride, padding, layout)
    return y if scale == 1 else tf.where(y < -1e38, tf.cast(tf.math.is_finite(y), y.dtype), y)


@kind((4,))
def resized(s, x):
    s.need_elements()
    return s.pick(
        lambda: tf.image.resize(x, [2 * size for size in s.dims(x)[1:3]], "nearest"),
        lambda: tf.nn.depth_to_space(x, 2),
        lambda: tf.nn.space_to_depth(x, 2),
        lambda: tf.space_to_batch(x, [2, 1], [(0, 0), (1, 0)]),
    )()


@kind(linear=True)
def branches_that_differ(s, x):
    """Each may leave another shape, or another rank."""
    other, w = s.partner(), s.weight(s.pick(1, 3))
    bodies = [
        lambda: x * 2 + s.other(),
        lambda: tf.reduce_sum(x, s.some_axes(), True) * 2 + 1,
        lambda: tf.concat([x, x], s.axis()) - 1 if s.rank else x - 1,
        lambda: tf.transpose(x),
    ]
    if s.forward_only:  # TensorFlow cannot differentiate these
        bodies += [lambda: x + other, lambda: x[..., None] * w, lambda: other * 2]
    elif s.rank and s.shape[-1]:
        kernel = s.kernel(s.shape[-1], s.size())
        bodies += [lambda: tf.einsum("...a,ab->...b", x, kernel)] * 2
    one, another = (s.again(body) for body in s.shuffled(bodies)[:2])
    return tf.cond(s.pick(lambda: s.flag() > 0, lambda: tf.equal(tf.size(x) % 2, 0))(), one, another)


@kind(range(1, 6), linear=True)
def growing_loop(s, x):
    count, anything = s.flag(), tf.TensorShape([None] * s.rank)
    if s.in_session:  # TensorFlow 1's loops have no gradient for values that grow
        x = tf.stop_gradient(x)
    x = tf.ensure_shape(x, anything)
    step = lambda i, y: (i + 1, tf.concat([y * 2 - x[:1], x], 0))  # noqa: E731
    return tf.while_loop(lambda i, _: i < count, step, (0, x), (tf.TensorShape([]), anything))[1]


@kind(linear=True)
def hidden_rank(s, x):
    y = tf.reshape(x, tf.shape(x)[: s.rank + s.flag()])
    return s.pick(lambda: y * 2 + s.partner(), lambda: tf.reduce_sum(y) + y)()


@kind(linear=True)
def written_in_place(s, x):
    """A value is computed from a buffer, which is then overwritten, and both are used."""
    if not s.may_write_in_place:
        s.unfit()
    first = s.weight(40, 16) + tf.stop_gradient(tf.reduce_sum(x * 0))
    first = tf.stop_gradient(first)
    if s.in_session and s.maybe():
        variable = s.reference_variable(40, 16)
        old = variable * variable
        new = s.assign_sub(variable, old - variable if s.maybe() else old * 0 + 1)
    else:
        old = first * first
        new = raw.InplaceAdd(x=first, i=[0], v=tf.reduce_sum(old, 0, True) * 0 + 1)
    s.tap(tf.stop_gradient(new * new - old), 1, fetched=True)
    return x + 1
