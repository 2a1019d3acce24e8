"""Each stock op that we replace, on the values and shapes where kernels tend to disagree."""

import functools
import inspect
import itertools

import numpy as np
import tensorflow as tf

raw = tf.raw_ops
_LARGEST = float(np.finfo(np.float32).max)
_POSITIVE = [0, 1e-30, 0.5, 1, 3, 6, 20, 88, 100, 1e30, _LARGEST, np.inf]
FLOATS = np.float32([*_POSITIVE, *(-np.float64(_POSITIVE)), np.nan])
CASES = {}  # a function and its inputs, by name


def case(name, function, *inputs):
    CASES[name] = function, [np.asarray(x) for x in inputs]


def small(*shape):
    """Whole numbers with many ties."""
    return np.random.default_rng(shape).integers(-2, 3, shape).astype(np.float32)


def with_gradient(function):
    def both(*inputs):
        real = [x for x in inputs if x.dtype.is_floating]
        with tf.GradientTape() as tape:
            tape.watch(real)
            y = tf.nest.flatten(function(*inputs))[0]
        upstream = tf.reshape(tf.cast(tf.range(tf.size(y)) % 3, y.dtype), tf.shape(y))
        gradients = tape.gradient(y, real, upstream, unconnected_gradients="zero")
        return y, *map(tf.convert_to_tensor, gradients)

    return both


def _positional(op, **attrs):
    function = getattr(raw, op)
    names = inspect.signature(function).parameters
    return lambda *inputs: function(**dict(zip(names, inputs, strict=False)), **attrs)


def _edges(dtype):
    if np.dtype(dtype).kind == "f":
        return FLOATS.astype(dtype)
    return np.array([0, 1, -1, 7, 2**24 + 1, np.iinfo(dtype).max, np.iinfo(dtype).min], dtype)


def _pairs(dtype=np.float32):
    """Repeated to whole vectors, and to more than the remapper leaves alone."""
    return [np.resize(part, 1024) for part in np.meshgrid(_edges(dtype), _edges(dtype))]


def _elementwise():
    x, y = _pairs()
    unary = "Abs Neg Square Sqrt Rsqrt Reciprocal Relu Relu6 LeakyRelu Elu Sigmoid Tanh Exp Erfc"
    spelled = {
        "gelu": tf.nn.gelu,
        "tanh gelu": functools.partial(tf.nn.gelu, approximate=True),
        "swish": lambda x: x * tf.sigmoid(x),
        "hard swish": lambda x: x * (tf.nn.relu6(x + 3) / 6),
        "mish": lambda x: x * tf.tanh(tf.nn.softplus(x)),
        "steep leaky relu": functools.partial(tf.nn.leaky_relu, alpha=2.0),
        "flat leaky relu": functools.partial(tf.nn.leaky_relu, alpha=0.0),
        "powers": lambda x: (x**1, x**2, x**3),
    }
    for name, function in ({op: _positional(op) for op in unary.split()} | spelled).items():
        case(name, function, x)
        case(f"{name} with its gradient", with_gradient(function), x)
    for op in "Relu Relu6 LeakyRelu Elu Sigmoid Tanh Sqrt Rsqrt Reciprocal".split():
        case(f"{op}Grad", _positional(f"{op}Grad"), x, y)
    arithmetic = "AddV2 Sub Mul Maximum Minimum SquaredDifference".split()
    for op in (*arithmetic, "RealDiv", "DivNoNan"):
        case(f"{op} with its gradient", with_gradient(_positional(op)), x, y)
        case(f"{op} by a column", _positional(op), x.reshape(32, 32), y.reshape(32, 32)[:, :1])
        case(f"{op} of empty tensors", _positional(op), small(0, 300), small(300))
    comparisons = "Less LessEqual Greater GreaterEqual Equal NotEqual".split()
    for dtype in np.float32, np.float64, np.int32, np.int64:
        for op in arithmetic + comparisons:
            case(f"{op} of {dtype.__name__}", _positional(op), *_pairs(dtype))
        for target in {"float32", "float64", "int32", "int64", "bool"} - {dtype.__name__}:
            case(f"{dtype.__name__} as {target}", functools.partial(tf.cast, dtype=target), _pairs(dtype)[0])
    case("SelectV2", with_gradient(lambda x, y: tf.where(x > y, x, y)), x, y)
    case("AddN", lambda x, y: tf.add_n([x, y, tf.sign(x)]), x, y)


def _windows():
    """Rows of three: every triple of a few edge values."""
    return np.float32([*itertools.product([0, -1, 1, -_LARGEST, np.inf, -np.inf, np.nan], repeat=3)])


def _reductions():
    rows = _windows()
    for name in "sum mean max min".split():
        reduce = getattr(tf, f"reduce_{name}")
        # The order of the terms decides whether a sum of extremes overflows.
        x = np.where(rows == -_LARGEST, -1e30, rows) if name in ("sum", "mean") else rows
        case(f"{name} of rows", with_gradient(functools.partial(reduce, axis=1)), x)
        case(f"{name} of columns", with_gradient(functools.partial(reduce, axis=0)), np.tile(x.T, 16))
        for shape, axis in ((0, 5), 0), ((0, 5), 1), ((3, 0, 2), [0, 1]), ((2, 3), []), ((), None):
            case(f"{name} of {shape} along {axis}", functools.partial(reduce, axis=axis), small(*shape))
    case("softmax", with_gradient(tf.nn.softmax), rows)
    sparse, dense = map(_positional, ("SparseSoftmaxCrossEntropyWithLogits", "SoftmaxCrossEntropyWithLogits"))
    labels = np.arange(len(rows)) % 3
    case("sparse cross-entropy", sparse, rows, labels)
    case("dense cross-entropy", dense, rows, np.eye(3, dtype=np.float32)[labels])
    case("a label out of range", sparse, small(2, 3), [1, 3])
    case("a negative label", sparse, small(2, 3), [1, -1])
    for shape in (0, 3), (3, 0), (0, 0):
        case(f"softmax of {shape}", _positional("Softmax"), small(*shape))
        case(f"sparse cross-entropy of {shape}", sparse, small(*shape), np.zeros(shape[0], np.int64))
        case(f"dense cross-entropy of {shape}", dense, small(*shape), small(*shape))
        case(f"BiasAdd to {shape}", with_gradient(tf.nn.bias_add), small(*shape), small(shape[1]))
        case(f"transpose of {shape}", tf.transpose, small(*shape))
        for indices in [], [0], [5]:
            case(f"rows {indices} of {shape}", tf.gather, small(*shape), np.int32(indices))


def _products():
    edges = np.float32([0, 1, np.inf, -np.inf, np.nan])
    left = np.float32([*itertools.product(edges, repeat=2)])
    case("matmul", with_gradient(tf.matmul), left, left.T)
    case("matmul of zero rows and an infinity", tf.matmul, np.zeros((64, 2), np.float32), left.T)
    for a, b in (
        ((0, 3), (3, 4)),
        ((2, 0), (0, 4)),
        ((2, 3), (3, 0)),
        ((0, 2, 3), (1, 3, 4)),
        ((0, 3), (2, 4)),
    ):
        case(f"matmul of {a} and {b}", with_gradient(tf.matmul), small(*a), small(*b))
        einsum = functools.partial(tf.einsum, "...ab,...bc->...ac")
        case(f"einsum of {a} and {b}", with_gradient(einsum), small(*a), small(*b))


def _degenerate_images(rank):
    """Shapes, each with a window's size and its stride."""
    for batch, side, channels, size, stride in [
        (0, 4, 2, 2, 1),
        (1, 0, 2, 2, 1),
        (1, 0, 2, 1, 1),
        (1, 4, 0, 2, 1),
        (1, 1, 2, 2, 1),
        (1, 1, 2, 2, 2),
        (1, 1, 2, 3, 1),
        (1, 1, 2, 4, 2),
        (1, 2, 2, 2, 3),
    ]:
        for padding in "VALID", "SAME":
            yield (batch, side, *[4] * (rank - 3), channels), size, stride, padding


def _pools():
    for name, rank in itertools.product(("max", "avg"), (4, 5)):
        pool = functools.partial(getattr(tf.nn, f"{name}_pool"), data_format="NHWC" if rank == 4 else "NDHWC")
        ones, rows = [1] * (rank - 3), _windows()
        rows = np.where(rows == -_LARGEST, -1e30, rows) if name == "avg" else rows
        along = functools.partial(pool, ksize=[3, *ones], strides=1, padding="VALID")
        for kind, kept in {"edges": ~np.isnan(rows).any(1), "NaN": np.isnan(rows).any(1)}.items():
            image = np.tile(rows[kept].reshape(-1, 3, *ones, 1), 16)
            case(f"{name} pool of {kind} in rank {rank}", with_gradient(along), image)
        overlapping = functools.partial(pool, ksize=3, strides=2, padding="SAME")
        case(
            f"{name} pool of ties in rank {rank}", with_gradient(overlapping), small(2, *[6] * (rank - 2), 3)
        )
        for shape, size, stride, padding in _degenerate_images(rank):
            function = functools.partial(pool, ksize=size, strides=stride, padding=padding)
            case(f"{name} pool {size}/{stride} {padding} of {shape}", function, small(*shape))


def _convolutions():
    def depthwise(x, w, strides, padding):
        return tf.nn.depthwise_conv2d(x, w, [1, strides, strides, 1], padding)

    def native(x, w, strides, padding):
        strides = [1, *[strides] * (x.shape.rank - 2), 1]
        op, layout = (raw.Conv2D, "NHWC") if x.shape.rank == 4 else (raw.Conv3D, "NDHWC")
        return op(input=x, filter=w, strides=strides, padding=padding, data_format=layout)

    for name, conv, rank in ("conv", native, 4), ("conv", native, 5), ("depthwise", depthwise, 4):
        for shape, size, stride, padding in _degenerate_images(rank):
            function, w = functools.partial(conv, strides=stride, padding=padding), [size] * (rank - 2)
            label = f"{name} {size}/{stride} {padding} of {shape}"
            # Stock's gradients crash, or read memory that was never written, where anything is empty.
            empty = 0 in shape or (padding == "VALID" and size > shape[1])
            case(
                label, function if empty else with_gradient(function), small(*shape), small(*w, shape[-1], 3)
            )
        function, ones = functools.partial(conv, strides=1, padding="SAME"), [1] * (rank - 4)
        image = small(1, *ones, 6, 6, 2)
        for w in (*ones, 3, 3, 2, 0), (*ones, 0, 3, 2, 2), (*ones, 3, 3, 3, 2), (*ones, 3, 3, 0, 2):
            case(f"{name} by a filter of {w}", function, image, small(*w))
        for value in np.inf, np.nan:
            marked, w = image.copy(), abs(small(*ones, 3, 3, 2, 2)) + 1
            marked[..., 0, 0, 0] = value
            case(f"{name} of an image with {value} in rank {rank}", with_gradient(function), marked, w)
            marked = w.copy()
            marked[..., 0, 0, 0, 0] = value
            case(
                f"{name} by a filter with {value} in rank {rank}",
                with_gradient(function),
                abs(image) + 1,
                marked,
            )


def _batch_norms():
    def normalize(training, x, scale, offset, mean, variance):
        outputs = raw.FusedBatchNormV3(
            x=x, scale=scale, offset=offset, mean=mean, variance=variance, is_training=training
        )
        return outputs[: 3 if training else 1]

    for training in False, True:
        function = functools.partial(normalize, training)
        for shape in (0, 2, 2, 3), (2, 0, 2, 3), (2, 2, 2, 0), (1, 1, 1, 3):
            vectors = [abs(small(shape[-1])) + 1] * 4
            name = f"batch norm of {shape}, training {training}"
            case(name, function, small(*shape), *vectors)
            case(f"{name}, with its gradient", with_gradient(function), small(*shape), *vectors)
        rows = _windows()
        rows = rows[(rows != -_LARGEST).all(1)]
        vectors = [np.ones(len(rows), np.float32)] * 4
        case(f"batch norm of edges, training {training}", function, rows.T[:, None, None], *vectors)


for _family in _elementwise, _reductions, _products, _pools, _convolutions, _batch_norms:
    _family()

MODES = "eager", "known sizes", "unknown sizes"


def answer(name, mode):
    """The outputs, or the type of the error."""
    function, inputs = CASES[name]
    if mode != "eager":
        shapes = [[None] * x.ndim if mode == "unknown sizes" else x.shape for x in inputs]
        specs = [tf.TensorSpec(shape, x.dtype) for shape, x in zip(shapes, inputs, strict=True)]
        function = tf.function(lambda *values, body=function: body(*values), specs, autograph=False)
    try:
        return [y.numpy() for y in tf.nest.flatten(function(*map(tf.constant, inputs)))]
    except (tf.errors.OpError, ValueError) as error:
        return type(error).__name__


def answers(names):
    return {(name, mode): answer(name, mode) for name in names for mode in MODES}
