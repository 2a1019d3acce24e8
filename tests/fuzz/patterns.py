"""The steps of random programs that are several ops: each pattern that the rules know, and its near misses.

Their first axis is the batch. Where stock TensorFlow has no float64 kernel, or a doubtful one,
`s.spelled_out` selects the mathematics.
"""

import math

import numpy as np
import tensorflow as tf

from tests.fuzz.program import kind
from tests.fuzz.windows import Window


def step(ranks=(2, 3, 4, 5), **traits):
    return kind(ranks, is_pattern=True, **traits)


def first(x, rank):
    return tf.transpose(x, [0, rank - 1, *range(1, rank - 1)])


def last(x, rank):
    return tf.transpose(x, [0, *range(2, rank), 1])


def extreme(reduce, x, axes, keepdims):
    """Stock Max and Min may drop a NaN."""
    return reduce(x, axes, keepdims) + tf.reduce_sum(tf.where(tf.math.is_nan(x), x, 0), axes, keepdims)


@step(nests=True)
def activation(s, x):
    return s.pick(
        tf.nn.relu,
        tf.nn.relu,
        lambda x: tf.nn.relu6(x * 4),
        lambda x: tf.nn.leaky_relu(x, s.pick(0.2, 0.0, -0.5, 2.0)),
        tf.nn.elu,
        tf.sigmoid,
        tf.tanh,
        lambda x: tf.exp(tf.minimum(x, 2)),
        tf.math.erfc,
    )(x)


@step(nests=True)
def gelu(s, x):
    def cubic():
        cube = s.pick(lambda: x ** s.near(3), lambda: x * x * x, lambda: tf.square(x) * s.twin(x))()
        return s.tap(x + s.near(0.044715) * cube) * s.near(math.sqrt(2 / math.pi))

    factor = s.pick(
        lambda: s.near(1) + tf.math.erf(x / s.near(math.sqrt(2))),
        lambda: tf.math.erfc(s.tap(-s.twin(x)) * s.near(math.sqrt(0.5))),
        lambda: s.near(1) + s.tap(tf.tanh(cubic())),
    )()
    half = s.near(0.5)
    return s.pick(lambda: half * x * factor, lambda: x * (factor * half), lambda: x * factor / (1 / half))()


@step(nests=True)
def gated(s, x):
    gate = s.twin(x)
    return s.pick(
        lambda: x * s.tap(tf.sigmoid(gate)),
        lambda: tf.nn.silu(x),
        lambda: x * s.tap(tf.nn.relu6(gate + s.near(3))) / s.near(6),
        lambda: tf.nn.relu6(s.tap(gate + s.near(3))) * s.near(1 / 6) * x,
        lambda: x * tf.tanh(s.tap(tf.nn.softplus(gate))),
    )()


@step(nests=True)
def arithmetic(s, x):
    for _ in range(s.pick(1, 1, 2, 4)):
        a, b = s.shuffled([x, s.operand()])
        x = s.pick(
            lambda x, a, b: a + b,
            lambda x, a, b: a - b,
            lambda x, a, b: a * b,
            lambda x, a, b: a / (tf.abs(b) + 1),
            lambda x, a, b: tf.maximum(a, b),
            lambda x, a, b: tf.minimum(a, b),
            lambda x, a, b: tf.math.squared_difference(a, b) / 4,
            lambda x, a, b: tf.math.divide_no_nan(a, tf.where(b > 0.5, b, 0)),
            lambda x, a, b: s.pick(tf.sqrt, tf.math.rsqrt, tf.math.reciprocal)(tf.square(x) + 1),
            lambda x, a, b: tf.where((a > 0.1) & ~(b <= -0.2) | tf.equal(a, 7), a, -b),
            lambda x, a, b: x * tf.cast(tf.cast(a < 0.3, s.pick(tf.int32, tf.int64, tf.bool)), x.dtype),
            lambda x, a, b: x ** s.pick(1, 2, 3, 4, 2) / 4,
            lambda x, a, b: s.pick(tf.multiply, tf.divide)(x, s.near(1)),
            lambda x, a, b: tf.add_n([x, s.other(), -x, x][: s.pick(1, 2, 4)]),
        )(s.tap(x), a, b)
    return x


@step(nests=True)
def plumbing(s, x):
    return s.pick(
        lambda: tf.identity(x),
        lambda: tf.identity_n([s.other(), x])[1],
        lambda: x + tf.stop_gradient(s.other()),
        lambda: tf.pad(x, [(0, 0)] * s.rank),
        lambda: tf.squeeze(s.tap(tf.expand_dims(x, 1)), 1),
        lambda: tf.reshape(tf.reshape(x, [-1, s.channels]) * s.weight(s.channels), tf.shape(s.other())),
        lambda: tf.reshape(x, tf.shape_n([x, s.other()])[1]),
        lambda: x * tf.cast(s.pick(tf.size, lambda v: tf.shape(v)[0])(s.other()) % 3 + 1, x.dtype),
        lambda: tf.cast(tf.cast(x, tf.float64) * 0.5, x.dtype),
    )()


@step(nests=True)
def stretched(s, x):
    small = [s.pick(1, size) for size in s.sizes]
    wide = s.pick(
        lambda: tf.broadcast_to(s.operand(), tf.shape(x)),
        lambda: tf.tile(s.weight(*small), [size // n for size, n in zip(s.sizes, small, strict=True)]),
        lambda: tf.fill(tf.shape(x), s.weight()),
        lambda: tf.zeros_like(x),
    )()
    return x + s.pick(tf.multiply, tf.subtract)(*s.shuffled([s.tap(wide), s.operand()]))


def finished(s, y, channels):
    """What often follows a product."""
    for _ in range(s.pick(0, 1, 2, 3)):
        y = s.pick(
            lambda y: tf.nn.bias_add(y, s.weight(channels)),
            lambda y: y + s.weight(*s.pick([channels], [1, channels], [1], [])),
            lambda y: s.weight(*s.pick([channels], [])) * y,
            lambda y: tf.nn.batch_normalization(y, *s.statistics(channels), 0.01),
            lambda y: y + s.twin(y),
            lambda y: s.pick(tf.add, tf.multiply)(y, s.opaque(s.weight(s.pick(1, channels)))),
            lambda y: s.pick(activation, activation, gelu, gated)(s.without_others(), y),
        )(s.tap(y))
    return y


@step()
def dense(s, x, width=None):
    width, flip = width or s.size(), s.maybe()
    w = s.kernel(*[s.channels, width][:: -1 if flip else 1], fan=s.channels)
    y = s.pick(
        lambda: tf.matmul(x, w, transpose_b=flip),
        lambda: tf.matmul(x, tf.transpose(w) if flip else w),
        lambda: tf.tensordot(x, w, [[s.rank - 1], [int(flip)]]),
        lambda: tf.einsum("...a,ba->...b" if flip else "...a,ab->...b", x, w),
        lambda: (
            tf.linalg.matrix_transpose(tf.matmul(w, x, not flip, True))
            if s.rank > 2
            else tf.matmul(x, w, False, flip)
        ),
    )()
    return finished(s.without_others(), y, width)


@step(nests=True)
def residual_block(s, x):
    width = s.size()
    hidden = tf.nn.relu(s.tap(tf.nn.bias_add(x @ s.kernel(s.channels, width), s.weight(width))))
    return s.tap(s.tap(hidden) @ s.kernel(width, s.channels)) + s.operand()


@step(ranks=(3, 4, 5))
def product(s, x):
    def permuted(value, labels):
        order = [0, *s.shuffled(range(1, len(labels)))] if s.maybe() else range(len(labels))
        return s.tap(tf.transpose(value, order)), "".join(labels[axis] for axis in order)

    s.afford(s.elements, max(s.sizes))
    if s.maybe(0.3):
        flip = s.maybe()
        return s.tap(tf.matmul(x, s.other(), flip, not flip)) * 0.25 + s.weight(*[1] * s.rank)
    left = "bcdef"[: s.rank]
    summed, free = s.shuffled(left[1:])[:2]
    right, output = left.replace(free, "z"), left.replace(summed, "z")
    (a, left), (b, right) = permuted(x, left), permuted(s.other(), right)
    output = "b" + "".join(s.shuffled(output[1:]))
    return permuted(s.tap(tf.einsum(f"{left},{right}->{output}", a, b)), output)[0] / 4


@step(ranks=(3,))
def attention(s, x):
    heads, depth, tokens = s.pick(1, 2, 3), s.pick(1, 4, 17), s.sizes[0]
    s.afford(s.largest[0], heads, tokens, tokens)
    by_einsum = s.maybe()

    def project(x):
        if by_einsum:
            w = s.kernel(s.channels, heads, depth, fan=s.channels)
            return s.tap(tf.einsum("btc,chd->bthd", x, w) + s.weight(heads, depth))
        y = s.tap(x @ s.kernel(s.channels, heads * depth) + s.weight(heads * depth))
        return tf.transpose(tf.reshape(y, [*s.dims(x)[:2], heads, depth]), [0, 2, 1, 3])

    q, k, v = project(x), project(s.twin(x)), project(x)
    scores = tf.einsum("bshd,bthd->bhts", k, q * 0.2) if by_einsum else tf.matmul(q, k, False, True) / 5
    mask = np.tril(np.ones((tokens, tokens), bool))
    scores = s.pick(
        lambda y: y,
        lambda y: y + s.weight(*s.pick([tokens], [heads, tokens, tokens], [tokens, 1])),
        lambda y: tf.where(mask, y, s.pick(-1e4, -np.inf)),
        lambda y: tf.where(tf.fill(tf.shape(y), not s.maybe(0.1)) & mask, y, -1e4),
        lambda y: tf.tanh(y) * 3,
    )(s.tap(scores))
    weights = s.tap(tf.nn.softmax(scores, s.pick(-1, -1, -1, -1, -2)))
    y = tf.einsum("bhts,bshd->bthd", weights, v) if by_einsum else tf.transpose(weights @ v, [0, 2, 1, 3])
    return tf.reshape(y, [*s.dims(x)[:2], heads * depth])


def window_for(s, sizes, dilates=True, explicit=True):
    taps = tuple(s.pick(1, 2, 3, 3, 5) for _ in sizes) if s.maybe() else (s.pick(1, 3, 3),) * len(sizes)
    ones = (1,) * len(sizes)
    strides, dilations = s.pick(
        (ones, ones),
        (ones, ones),
        ((2,) * len(sizes), ones),
        (tuple(s.pick(1, 2, 3) for _ in sizes), ones),
        (ones, tuple(s.pick(1, 2, 3) for _ in sizes) if dilates else ones),
    )
    pads = [(s.pick(*range(count)), s.pick(*range(count))) for count in taps]
    window = Window(sizes, taps, strides, dilations, s.pick("SAME", "VALID", pads if explicit else "SAME"))
    return window if all(window.output) else window._replace(padding="SAME")


def padded(s, x):
    """Returns the image and its sizes."""
    if not s.maybe(0.3):
        return x, s.sizes[:-1]
    pads = [(0, 0), *((s.pick(0, 1, 2), s.pick(0, 1)) for _ in s.sizes[:-1]), (0, 0)]
    sizes = tuple(size + sum(pair) for size, pair in zip(s.sizes[:-1], pads[1:], strict=False))
    return s.tap(tf.pad(x, pads, constant_values=s.pick(0, 0, 0, 0.5))), sizes


def in_any_layout(s, x, window, exact, stock):
    """`stock` takes an image, its padding and its data format."""
    rank, channels_first = len(window.sizes) + 2, s.maybe(0.25)
    channels_first &= not s.differentiates_twice  # which stock pooling cannot in that layout
    if s.spelled_out:
        return exact(x)
    axes, padding = "DHW"[5 - rank :], window.padding
    if not isinstance(padding, str):
        padding = [(0, 0), (0, 0), *padding] if channels_first else [(0, 0), *padding, (0, 0)]
    if channels_first:
        return last(stock(first(x, rank), padding, f"NC{axes}"), rank)
    return stock(x, padding, f"N{axes}C")


def convolved(s, x, window, w):
    def stock(image, padding, layout):
        if native:
            return tf.nn.conv2d(image, w, list(window.strides), padding, layout, list(window.dilations))
        return tf.nn.convolution(image, w, window.strides, padding, layout, window.dilations)

    native = len(window.sizes) == 2 and (s.maybe() or not isinstance(window.padding, str))
    return in_any_layout(s, x, window, lambda x: window.conv(x, w), stock)


@step(ranks=(3, 4, 5))
def conv(s, x):
    x, sizes = padded(s, x)
    window = window_for(s, sizes, explicit=s.rank == 4)
    groups = s.pick(1, 1, 1, 2) if s.channels % 2 == 0 else 1
    width = s.size() * groups
    y = convolved(s, x, window, s.kernel(*window.taps, s.channels // groups, width))
    return finished(s.without_others(), y, width)


@step(ranks=(4,), nests=True)
def conv_block(s, x):
    for taps in s.pick([3], [3, 3], [1, 3, 1]):
        window = Window(s.sizes[:-1], (taps, taps), (1, 1), (1, 1), "SAME")
        y = s.tap(convolved(s, x, window, s.kernel(taps, taps, s.channels, s.channels)))
        y = tf.nn.bias_add(y, s.weight(s.channels))
        x = tf.nn.relu(y + s.other() if s.maybe(0.3) else y)
    return x


@step(ranks=(4,))
def downsample(s, x):
    window = window_for(s, s.sizes[:-1])._replace(strides=(1, 1), padding="SAME")
    y = convolved(s, x, window, s.kernel(*window.taps, s.channels, s.channels))
    y = s.tap(tf.nn.relu(y + s.operand()))
    strided = Window(window.sizes, (1, 1), (2, s.pick(2, 2, 3)), (1, 1), s.pick("SAME", "VALID"))
    return tf.add_n([convolved(s, y, strided, s.kernel(1, 1, s.channels, 5)) for _ in range(s.pick(1, 2))])


@step(ranks=(4,))
def depthwise(s, x):
    x, sizes = padded(s, x)
    # In a session Grappler fuses it without its explicit padding, and then aborts.
    window, multiplier = window_for(s, sizes, explicit=not s.in_session), s.pick(1, 1, 2)
    window = window._replace(strides=window.strides[:1] * 2)
    w = s.kernel(*window.taps, s.channels, multiplier, fan=math.prod(window.taps))

    def stock(image, padding, layout):
        strides = [1, 1, *window.strides] if layout == "NCHW" else [1, *window.strides, 1]
        return tf.nn.depthwise_conv2d(image, w, strides, padding, layout, window.dilations)

    y = in_any_layout(s, x, window, lambda x: window.conv(x, tf.reshape(w, [*window.taps, 1, -1])), stock)
    return finished(s.without_others(), y, s.channels * multiplier)


@step(ranks=(3, 4, 5))
def transposed_conv(s, x):
    window, width = window_for(s, s.sizes[:-1], dilates=False, explicit=False), s.size()
    sizes = tuple(
        (size - 1) * stride + 1 + s.pick(*range(stride)) + (taps - 1) * (window.padding == "VALID")
        for size, taps, stride in zip(*window[:3], strict=True)
    )
    window, w = window._replace(sizes=sizes), s.kernel(*window.taps, width, s.channels)

    def stock(image, padding, layout):
        shape = [s.dims(x)[0], *((width, *sizes) if layout[1] == "C" else (*sizes, width))]
        return tf.nn.conv_transpose(image, w, tf.stack(shape), window.strides, padding, layout)

    y = in_any_layout(s, x, window, lambda x: window.conv_transpose(x, w), stock)
    return finished(s.without_others(), y, width)


@step(ranks=(4,))
def upsample(s, x):
    sizes, channels = s.sizes[:-1], s.channels
    if s.maybe():
        axis = s.pick(-1, 3, 3, 1)
        x = s.tap(tf.concat([x, s.other()], axis))
        sizes, channels = ((2 * sizes[0], sizes[1]), channels) if axis == 1 else (sizes, 2 * channels)
    factors, resizes = (s.pick(1, 2, 2, 3), s.pick(1, 2, 2)), s.maybe()
    sizes = tuple(size * factor for size, factor in zip(sizes, factors, strict=True))
    if resizes:
        x = tf.image.resize(x, sizes, "nearest")
    else:
        x = tf.repeat(s.tap(tf.repeat(x, factors[0], 1)), factors[1], 2)
    window = window_for(s, sizes)
    return convolved(s, s.tap(x), window, s.kernel(*window.taps, channels, s.size())) if s.maybe(0.7) else x


@step(ranks=(3, 4, 5))
def pool(s, x):
    largest = s.maybe() and s.may_take_maxima
    x, sizes = padded(s, tf.nn.relu(x) if s.maybe(0.4) else x)
    window = window_for(s, sizes, dilates=False, explicit=largest and s.rank == 4)

    def stock(image, padding, layout):
        return (tf.nn.max_pool if largest else tf.nn.avg_pool)(
            image, window.taps, window.strides, padding, layout
        )

    return in_any_layout(s, x, window, window.maximum if largest else window.average, stock)


@step(nests=True)
def reduce(s, x):
    axes, keep = s.axes(), s.maybe()
    how, y = s.pick(tf.reduce_sum, tf.reduce_mean, tf.reduce_max, tf.reduce_min), s.other()
    y = s.tap(y * s.operand()) if s.maybe() else y
    listed = [axis - s.rank * s.maybe(0.3) for axis in axes]
    y = (
        extreme(how, y, axes, keep)
        if s.spelled_out and how in (tf.reduce_max, tf.reduce_min)
        else how(y, listed, keep)
    )
    if not keep:
        y = tf.reshape(y, [1 if axis in axes else size for axis, size in enumerate(s.dims(x))])
    return x * tf.tanh(s.tap(y) / 8)


@step(ranks=(3, 4, 5))
def global_pool(s, x):
    return s.pick(tf.reduce_mean, tf.reduce_sum)(x, range(1, s.rank - 1), s.maybe()) / 4


def normalized(s, x, axes, shape):
    mean = s.tap(tf.reduce_mean(x, axes, True))
    others = s.axes() if s.maybe(0.1) else axes
    variance = s.pick(
        lambda: tf.reduce_mean(tf.math.squared_difference(x, tf.stop_gradient(mean)), others, True),
        lambda: tf.reduce_mean(tf.square(s.tap(x - mean)), others, True),
        lambda: tf.maximum(tf.reduce_mean(x * x, axes, True) - tf.square(mean), 0),
    )()
    return standardized(s, x, mean, s.tap(variance), shape)


def standardized(s, x, mean, variance, shape):
    gamma, beta = (s.weight(*shape) if s.maybe(0.7) else None for _ in range(2))
    epsilon = s.pick(0.1, 0.01)
    if s.maybe():
        return tf.nn.batch_normalization(x, mean, variance, beta, gamma, epsilon)
    y = (
        (x - mean) / tf.sqrt(variance + epsilon)
        if s.maybe()
        else (x - mean) * tf.math.rsqrt(variance + epsilon)
    )
    y = y if gamma is None else s.tap(y) * gamma
    return y if beta is None else y + beta


@step(nests=True)
def norm(s, x):
    x, axes = s.tap(x + s.operand()) if s.maybe() else x, s.axes()
    if s.maybe(0.25):
        return x * tf.math.rsqrt(s.tap(tf.reduce_mean(tf.square(s.twin(x)), axes, True)) + 0.01)
    return normalized(s, x, axes, s.pick(s.sizes[-1:], s.sizes[-1:], s.broadcastable()))


@step(ranks=(3, 4, 5), nests=True)
def group_norm(s, x):
    groups = s.pick(*(n for n in range(1, s.channels + 1) if s.channels % n == 0))
    split = [groups, s.channels // groups]
    y = s.tap(tf.reshape(x, [*s.dims(x)[:-1], *split]))
    y = normalized(s, y, [*range(1, s.rank - 1), s.rank], s.pick(split, split, split[1:], [groups, 1]))
    return tf.reshape(y, tf.shape(x))


@step(nests=True)
def batch_norm(s, x):
    shape = s.pick(s.sizes[-1:], s.sizes[-1:], s.broadcastable())
    y = standardized(s, x, s.weight(*shape), s.weight(*shape, positive=True), shape)
    return s.pick(tf.nn.relu, tf.nn.relu6, tf.identity)(y)


def fused_normalized(s, x, vectors, training, channels_first, factor=1.0):
    """Of an image with its channels last, or else first. Returns the result and the new running mean."""
    mean, variance, offset, scale = vectors
    if not s.spelled_out:
        layout = "NCHW" if channels_first else "NHWC"
        return tf.compat.v1.nn.fused_batch_norm(
            x, scale, offset, mean, variance, 0.01, layout, training, exponential_avg_factor=factor
        )[:2]
    x = last(x, 4) if channels_first else x
    used = tf.nn.moments(x, [0, 1, 2]) if training else map(tf.stop_gradient, (mean, variance))
    y = tf.nn.batch_normalization(x, *used, offset, scale, 0.01)
    running = tf.reduce_mean(x, [0, 1, 2]) * factor + (0 if mean is None else mean * (1 - factor))
    return first(y, 4) if channels_first else y, running


@step(ranks=(4,), nests=True)
def fused_batch_norm(s, x):
    training, channels_first = s.maybe(), s.maybe(0.3)
    x = first(x, 4) if channels_first else x
    y, running = fused_normalized(s, x, s.statistics(s.channels), training, channels_first, s.pick(1.0, 0.25))
    if training:
        s.tap(running, 0.5)
    return last(y, 4) if channels_first else y


@step(nests=True)
def fused_layer_norm(s, x):
    dims, cut = s.dims(x), s.pick(*range(1, s.rank))
    rows, columns = math.prod(dims[:cut]), math.prod(dims[cut:])
    offset, scale = (tf.fill([rows], tf.constant(s.near(value), x.dtype)) for value in (0, 1))
    y, _ = fused_normalized(s, tf.reshape(x, [1, rows, columns, 1]), [None, None, offset, scale], True, True)
    return tf.reshape(y, tf.shape(x))


@step(ranks=(3, 4, 5))
def transposed(s, x):
    perm = s.pick([0, s.rank - 1, *range(1, s.rank - 1)], [0, *s.shuffled(range(1, s.rank))])
    sizes, axis = [s.sizes[axis - 1] for axis in perm[1:]], s.pick(*range(1, s.rank))
    y = s.tap(tf.transpose(x, perm))
    y = s.pick(
        lambda: y,
        lambda: tf.tanh(y),
        lambda: y * tf.transpose(s.other(), perm),
        lambda: s.weight(*[s.pick(1, size) for size in sizes][axis - 1 :]) - y,
        lambda: tf.nn.bias_add(y, s.weight(sizes[0]), "NCHW"),
        lambda: tf.nn.bias_add(y, s.weight(sizes[-1])),
        lambda: tf.pad(
            y,
            [(0, 0), *((s.pick(0, 1), s.pick(0, 1)) for _ in sizes)],
            s.pick("CONSTANT", "SYMMETRIC" if s.forward_only else "CONSTANT"),
        ),
        lambda: tf.concat([y, tf.transpose(s.other(), perm)], axis - s.rank * s.maybe()),
        lambda: tf.reduce_mean(y, axis, True),
        lambda: tf.expand_dims(tf.reduce_sum(y, axis), axis),
    )()
    return tf.transpose(y, s.pick(np.argsort(perm), perm)) if s.maybe(0.7) else y


@step(ranks=(3, 4))
def token(s, x):
    y = s.tap(s.pick(residual_block, norm, arithmetic)(s, x))
    y = s.pick(residual_block, norm, activation)(s, y)
    axis = s.pick(1, 1, *range(1, s.rank))
    at = [s.pick(0, -1, s.sizes[axis - 1] // 2, -s.sizes[axis - 1]) for _ in range(s.pick(1, 1, 2))]
    return tf.add_n([y[(*[slice(None)] * axis, position)] for position in at])


@step(ranks=(2, 3))
def embedding(s, x):
    count, dtype = math.prod(s.dims(x)[:-1]), s.pick(tf.int32, tf.int64)
    indices = tf.cast(tf.reshape(tf.range(count) * 3 % 5, s.dims(x)[:-1]), dtype)
    return x + tf.gather(s.weight(5, s.channels) * 0.5, indices, axis=s.pick(0, 0, -2))


@step(ranks=(2,))
def cross_entropy(s, x):
    if s.maybe():
        loss = tf.nn.sparse_softmax_cross_entropy_with_logits(tf.range(s.dims(x)[0]) % s.channels, x)
    else:
        loss = tf.nn.softmax_cross_entropy_with_logits(tf.nn.softmax(s.other()), x)
    return loss[:, None] + x


@step(nests=True)
def dropout(s, x):
    kept = tf.random.stateless_uniform(tf.shape(x), [s.size(), 1]) > 0.3
    if s.maybe():  # no reference has this generator's state, so all that it draws must pass
        kept &= tf.abs(tf.random.uniform(tf.shape(x)) - 0.5) <= 0.5
    return tf.where(kept, x / 0.7, 0)


@step(nests=True)
def branch(s, x):
    taken, branches = s.flag(), [s.nested() for _ in range(s.pick(2, 2, 3))]
    if len(branches) == 2:
        return tf.cond(taken > 0, lambda: branches[0](x), lambda: branches[1](x))
    return tf.switch_case(taken, [lambda body=body: body(x) for body in branches])


@step(nests=True)
def loop(s, x):
    count, body = s.flag(), s.nested()

    def iterate(i, y):
        return i + 1, tf.ensure_shape(tf.reshape(body(y), tf.shape(y)), x.shape)

    return tf.while_loop(lambda i, _: i < count, iterate, (0, x))[1]


@step(nests=True)
def called(s, x):
    body = s.nested()
    return body(x) if s.spelled_out else tf.function(lambda x: body(x), autograph=False)(x)


@step(ranks=(3,), nests=True)
def recurrent(s, x):
    s.afford(s.sizes[0], 1 << 15)
    w, u = (s.kernel(s.channels, s.channels) for _ in range(2))
    states = tf.scan(lambda h, now: tf.tanh(now @ w + h @ u), tf.transpose(x, [1, 0, 2]), s.other()[:, 0])
    return tf.transpose(states, [1, 0, 2])


@step(nests=True)
def left_to_grappler(s, x):
    """What no rule takes whole, and what Grappler rewrites after us."""
    n, other = tf.shape(x, s.pick(tf.int32, tf.int64))[0], s.other()
    return s.pick(
        lambda: x + x,
        lambda: tf.add_n([x, x, x]) * tf.cast(n + n, x.dtype) / 40,
        lambda: tf.sin(x + x) + tf.cos(other),
        lambda: tf.cumsum(x, -1) / s.channels,
        lambda: tf.reverse(x, [s.pick(*range(1, s.rank))]) - other,
        lambda: tf.concat([tf.sin(part) for part in tf.split(x, [1, s.channels - 1], -1)[::-1]], -1),
        lambda: tf.stack([x, tf.nn.relu(other)], 1)[:, s.pick(0, 1)],
        lambda: tf.math.log(s.pick(tf.identity, lambda v: v + 0.0)(1 + tf.square(x))),
        lambda: tf.exp(-tf.square(x)) - 1,
        lambda: tf.math.log(tf.nn.softmax(tf.tanh(x))),
        lambda: tf.nn.log_softmax(tf.tanh(x)),
        lambda: x * s.weight() + other * s.weight(),
        lambda: other - tf.negative(tf.negative(-x)),
        lambda: tf.nn.softsign(x) / tf.sqrt(tf.square(other) + 1),
    )()


@step(nests=True)
def unknown_rank(s, x):
    """Only Python knows the rank of the body's input."""
    body = s.nested()
    hidden = tf.reshape(x, tf.shape(x)[: s.rank + s.flag()])
    hidden.set_shape(x.shape)
    return body(hidden)


@step(ranks=(3,))
def mixed_precision(s, x):
    kinds = s.shuffled([activation, gated, residual_block]), s.pick(dense, conv, attention)
    s = s.computing_in(tf.bfloat16 if s.may_round and not s.spelled_out else x.dtype)
    y = tf.cast(x, s.other().dtype)
    for build in (*kinds[0][: s.pick(0, 1, 2)], kinds[1]):
        y = build(s, y)
    return tf.cast(y, x.dtype)


@step(nests=True)
def stateful(s, x):
    """Reads a variable before and after it is written."""
    w, count = s.variable(s.channels, s.channels), s.variable()
    y = x @ w if s.maybe() else x * tf.reduce_mean(w, 0)
    change = tf.stop_gradient(tf.tanh(tf.reduce_sum(y, range(s.rank - 1))))
    for _ in range(s.pick(0, 1, 1, 2) if s.may_write else 0):
        s.pick(
            lambda: w.assign(w * 0.5 + change / 4),
            lambda: w.assign_sub(change * w * (count * count) / (count * count + 9)),
            lambda: w.assign_add(tf.transpose(w) * 0.25),
            lambda: w.assign(tf.eye(s.channels, dtype=w.dtype)),
            lambda: w.scatter_add(tf.IndexedSlices(change[None], [0])),
            lambda: count.assign_add(0.25),
        )()
    return y @ w * count / s.channels
