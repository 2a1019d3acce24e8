"""The operations in NumPy and float64, written from their definitions."""

import itertools
import math

import numpy as np


def _sigmoid(x):
    return 1 / (1 + np.exp(-x))


_erfc = np.vectorize(math.erfc, otypes=[float])

ACTIVATIONS = {
    "Relu": lambda x: np.maximum(x, 0),
    "Relu6": lambda x: np.clip(x, 0, 6),
    "LeakyRelu": lambda x: np.where(x > 0, x, 0.2 * x),
    "Elu": lambda x: np.where(x < 0, np.expm1(np.minimum(x, 0)), x),
    "Sigmoid": _sigmoid,
    "Tanh": np.tanh,
    "Swish": lambda x: x * _sigmoid(x),
    "HardSwish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "Mish": lambda x: x * np.tanh(np.logaddexp(0, x)),
    "GeluExact": lambda x: x * _erfc(-x / math.sqrt(2)) / 2,
    "GeluApproximate": lambda x: x * _sigmoid(2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)),
    "Exp": np.exp,
    "Erfc": _erfc,
}


def _per_axis(value, count):
    return [value] * count if isinstance(value, int) else list(value)


def windows(x, taps, strides=1, padding="VALID", dilations=1, fill=0.0):
    """Yields each tap's index and what it reads of a channels-last image at every output."""
    count = x.ndim - 2
    taps, strides, dilations = (_per_axis(value, count) for value in (taps, strides, dilations))
    spans = [(t - 1) * d + 1 for t, d in zip(taps, dilations, strict=True)]
    if padding == "SAME":
        totals = [
            max((-(-n // s) - 1) * s + span - n, 0)
            for n, s, span in zip(x.shape[1:-1], strides, spans, strict=True)
        ]
        padding = [(0, 0), *((total // 2, total - total // 2) for total in totals), (0, 0)]
    x = np.pad(np.float64(x), 0 if padding == "VALID" else padding, constant_values=fill)
    for tap in itertools.product(*map(range, taps)):
        each = zip(tap, dilations, x.shape[1:-1], spans, strides, strict=True)
        yield tap, x[(slice(None), *(slice(t * d, n - span + 1 + t * d, s) for t, d, n, span, s in each))]


def conv(x, w, **window):
    groups = x.shape[-1] // w.shape[-2]
    total = 0
    for tap, seen in windows(x, w.shape[:-2], **window):
        grouped = seen.reshape(*seen.shape[:-1], groups, w.shape[-2])
        product = np.einsum("...gi,igo->...go", grouped, np.float64(w[tap]).reshape(w.shape[-2], groups, -1))
        total = total + product.reshape(*seen.shape[:-1], w.shape[-1])
    return total


def depthwise(x, w, **window):
    return conv(x, w.reshape(*w.shape[:-2], 1, -1), **window)


def _positions(shape, taps, **window):
    """`windows` of each element's flat index, with one past the last for padding."""
    size = math.prod(shape)
    for tap, seen in windows(np.arange(size).reshape(shape), taps, fill=size, **window):
        yield tap, seen.astype(int)


def conv_input_gradient(shape, w, dy, **window):
    groups, dx = shape[-1] // w.shape[-2], np.zeros(math.prod(shape) + 1)
    for tap, at in _positions(shape, w.shape[:-2], **window):
        grouped = np.float64(dy).reshape(*dy.shape[:-1], groups, -1)
        np.add.at(
            dx,
            at,
            np.einsum("...go,igo->...gi", grouped, w[tap].reshape(w.shape[-2], groups, -1)).reshape(at.shape),
        )
    return dx[:-1].reshape(shape)


def conv_filter_gradient(x, shape, dy, **window):
    groups, dw = x.shape[-1] // shape[-2], np.zeros(shape)
    for tap, seen in windows(x, shape[:-2], **window):
        products = np.einsum(
            "pgi,pgo->igo",
            seen.reshape(-1, groups, shape[-2]),
            np.float64(dy).reshape(-1, groups, shape[-1] // groups),
        )
        dw[tap] = products.reshape(shape[-2:])
    return dw


def max_pool(x, ksize, strides, padding):
    """As in TensorFlow, a NaN is passed over, and the result is never below the lowest float."""
    taps = [seen for _, seen in windows(x, ksize, strides, padding, fill=-np.inf)]
    return np.fmax.reduce(taps, 0, initial=np.finfo(np.float32).min)


def avg_pool(x, ksize, strides, padding):
    def total(image):
        return sum(seen for _, seen in windows(image, ksize, strides, padding))

    return total(x) / total(np.ones(x.shape))


def max_pool_gradient(x, dy, ksize, strides, padding):
    """The first of equal values takes it all."""
    at = np.stack([at for _, at in _positions(x.shape, ksize, strides=strides, padding=padding)])
    winners = np.take_along_axis(at, np.append(x, -np.inf)[at].argmax(0)[None], 0)[0]
    return np.bincount(winners.ravel(), dy.ravel(), x.size).reshape(x.shape)


def softmax(x):
    e = np.exp(np.float64(x) - np.max(x, -1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def standardize(x, axes, epsilon):
    x = np.float64(x)
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)


def group_norm(x, groups, epsilon):
    return standardize(x.reshape(len(x), -1, groups, x.shape[-1] // groups), (1, 3), epsilon).reshape(x.shape)


def attention(q, k, v, added=0):
    scores = np.einsum("btnh,bsnh->bnts", np.float64(q), k) / math.sqrt(q.shape[-1])
    return np.einsum("bnts,bsnh->btnh", softmax(scores + added), v)
