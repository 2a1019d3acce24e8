"""Gradients of our ops. The remapper runs after autodiff, so only ops called by hand or loaded need these.

An op's gradient is that of its formula in stock ops, which the remapper then rewrites like any other graph.
Convolution and pooling have kernels for theirs, because stock TensorFlow lacks several on a CPU.
"""

import functools
import string
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from tf_cpuopt import native
from tf_cpuopt.graph import attributes
from tf_cpuopt.graph.equation import Equation
from tf_cpuopt.ops.call import Tensor
from tf_cpuopt.rules.activations import ACTIVATIONS
from tf_cpuopt.rules.epilogue import OPERAND_COUNTS

type Attrs = dict[str, Any]
_raw = native.raw_ops
_ACTIVATIONS = {row.name: row.stock for row in ACTIVATIONS}
_WINDOW = ("strides", "padding", "explicit_paddings", "dilations")


def _attrs(op: Any) -> Attrs:
    def text(value: Any) -> Any:
        if isinstance(value, list):
            return [*map(text, value)]
        return value.decode() if isinstance(value, bytes) else value

    definition = attributes.op_definition(op.type)
    assert definition is not None
    given = {attribute.name: op.get_attr(attribute.name) for attribute in definition.attr}
    return attributes.defaults(op.type) | {
        name: text(value) for name, value in given.items() if value is not None
    }


def _activate(name: str, x: Tensor, alpha: float) -> Tensor:
    return tf.nn.leaky_relu(x, alpha) if name == "LeakyRelu" else _ACTIVATIONS[name](x)


def _finish(y: Tensor, attrs: Attrs, args: Iterator[Tensor]) -> Tensor:
    for name in attrs.get("fused_ops", ()):
        if name == "FusedBatchNorm":
            scale, offset, mean, variance = (next(args) for _ in range(4))
            y = (y - mean) * (scale * tf.math.rsqrt(variance + attrs["epsilon"])) + offset
        elif name == "ReluGrad":
            y *= tf.cast(next(args) > 0, y.dtype)
        elif name in OPERAND_COUNTS:
            y = y * next(args) if name == "Mul" else y + next(args)
        else:
            y = _activate(name, y, attrs["leakyrelu_alpha"])
    return y


def _through(formula: Callable[..., Any], op: Any, *upstream: Tensor) -> list[Tensor | None]:
    attrs = _attrs(op)
    inputs = [tf.identity(x) for x in op.inputs]  # one tensor may be several of the inputs
    real = [x for x in inputs if x.dtype.is_floating]
    core = len(inputs) - (len(attrs["Targs"]) if "fused_ops" in attrs else 0)
    with tf.GradientTape() as tape:
        tape.watch(real)
        outputs = tf.nest.flatten(_finish(formula(attrs, *inputs[:core]), attrs, iter(inputs[core:])))
    pairs = [
        (y, dy) for y, dy in zip(outputs, upstream, strict=True) if dy is not None and y.dtype.is_floating
    ]
    found = iter(
        tape.gradient([y for y, _ in pairs], real, [dy for _, dy in pairs]) if pairs else [None] * len(real)
    )
    return [next(found) if x.dtype.is_floating else None for x in inputs]


def _formula(op: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(formula: Callable[..., Any]) -> Callable[..., Any]:
        tf.RegisterGradient(op)(lambda operation, *upstream: _through(formula, operation, *upstream))
        return formula

    return register


def _einsum(text: str, a: Tensor, b: Tensor) -> Tensor:
    """tf.einsum broadcasts only an ellipsis, so the operands are stretched along the digits first."""
    equation, operands = Equation.parse(text), [a, b]
    for label in set(equation.left) & set(equation.right) & set(string.digits):
        size = tf.broadcast_dynamic_shape(
            *([tf.shape(x)[term.index(label)]] for x, term in zip(operands, equation, strict=False))
        )
        operands = [
            tf.broadcast_to(x, tf.tensor_scatter_nd_update(tf.shape(x), [[term.index(label)]], size))
            for x, term in zip(operands, equation, strict=False)
        ]
    return tf.einsum(text.translate(str.maketrans(string.digits, equation.unused_letters(10))), *operands)


_OPERATIONS = {"Add": tf.add, "Div": tf.realdiv, "Select": tf.where}


def _evaluate(program: Sequence[str], inputs: Sequence[Tensor]) -> list[Tensor]:
    values = list(inputs)
    for line in program:
        head, *numbers = line.split()
        name, _, parameter = head.partition(":")
        operands = [values[int(number)] for number in numbers]
        if name == "Const":
            values.append(tf.constant(float(parameter)))
        elif name in _ACTIVATIONS:
            values.append(_activate(name, operands[0], float(parameter or 0)))
        elif name.islower():
            values.append(tf.cast(operands[0], name))
        elif name in _OPERATIONS:
            values.append(_OPERATIONS[name](*operands))
        else:
            values.append(getattr(tf.raw_ops, name)(**dict(zip("xy", operands, strict=False))))
    return values


def _standardize(x: Tensor, axes: Any, attrs: Attrs) -> Tensor:
    if attrs.get("center", True):
        x -= tf.reduce_mean(x, axes, keepdims=True)
    return x * tf.math.rsqrt(tf.reduce_mean(tf.square(x), axes, keepdims=True) + attrs["variance_epsilon"])


tf.RegisterGradient("CpuoptReadWeight")(lambda op, gradient: gradient)
_formula("CpuoptEinsum")(lambda attrs, a, b: _einsum(attrs["equation"], a, b))
_formula("CpuoptEpilogue")(lambda attrs, x: x)
_formula("CpuoptSoftmax")(lambda attrs, x: tf.nn.softmax(x))
_formula("CpuoptTranspose")(lambda attrs, x: tf.transpose(x, attrs["perm"]))
_formula("CpuoptGather")(lambda attrs, table, indices: tf.gather(table, indices))
_formula("CpuoptLayerNorm")(
    lambda attrs, *summands: _standardize(tf.add_n(summands), list(range(-attrs["axes"], 0)), attrs)
)


@_formula("CpuoptFusedMatMul")
def _matmul(attrs: Attrs, a: Tensor, b: Tensor) -> Tensor:
    a = tf.linalg.matrix_transpose(a) if attrs["transpose_a"] else a
    return tf.einsum("...k,nk->...n" if attrs["transpose_b"] else "...k,kn->...n", a, b)


@_formula("CpuoptElementwise")
def _elementwise(attrs: Attrs, *inputs: Tensor) -> list[Tensor]:
    values = _evaluate(attrs["program"], inputs)
    return [values[result] for result in attrs["results"]]


@_formula("CpuoptAttention")
def _attention(attrs: Attrs, query: Tensor, key: Tensor, value: Tensor, *args: Tensor) -> Tensor:
    scores = _einsum(attrs["scores_equation"], query, key)
    logits = _evaluate(attrs["program"], [scores, *args])[-1] if attrs["program"] else scores
    return _einsum(attrs["output_equation"], tf.nn.softmax(logits), value)


@_formula("CpuoptReduce")
def _reduce(attrs: Attrs, x: Tensor) -> Tensor:
    return getattr(tf, f"reduce_{attrs['reduction'].lower()}")(x, list(attrs["axes"]), attrs["keep_dims"])


@_formula("CpuoptGroupNorm")
def _group_norm(attrs: Attrs, x: Tensor) -> Tensor:
    shape = tf.shape(x)
    groups = shape[-1] if attrs["groups"] == -1 else attrs["groups"]
    grouped = tf.reshape(x, [shape[0], tf.reduce_prod(shape[1:-1]), groups, shape[-1] // groups])
    return tf.reshape(_standardize(grouped, [1, 3], attrs), shape)


class _Convolution:
    """It is linear in its input and in its filter, so each of its three ops differentiates the others."""

    def __init__(self, attrs: Attrs) -> None:
        self._attrs = {name: attrs[name] for name in (*_WINDOW, "depthwise")}

    def output(self, x: Tensor, w: Tensor) -> Tensor:
        return _raw.CpuoptFusedConv(images=[x], filter=w, args=[], **self._attrs)

    def input(self, w: Tensor, dy: Tensor, shape: Tensor) -> Tensor:
        return _raw.CpuoptFusedConvTranspose(image=dy, filter=w, output_shape=shape, args=[], **self._attrs)

    def filter(self, x: Tensor, dy: Tensor, shape: Tensor) -> Tensor:
        return _raw.CpuoptConvFilterGrad(image=x, filter_shape=shape, gradient=dy, **self._attrs)


def _assembled_conv(attrs: Attrs, *inputs: Tensor) -> Tensor:
    image = tf.concat(inputs[:-1], -1)
    for axis, factor in enumerate(attrs["repeats"]):
        image = tf.repeat(image, factor, axis)
    return _Convolution(attrs).output(image, inputs[-1])


@tf.RegisterGradient("CpuoptFusedConv")  # type: ignore[untyped-decorator]
def _conv_gradient(op: Any, dy: Tensor) -> Sequence[Tensor | None]:
    attrs = _attrs(op)
    if attrs["fused_ops"] or attrs["repeats"] or attrs["parts"] > 1:
        return _through(_assembled_conv, op, dy)
    (x, w), conv = op.inputs, _Convolution(attrs)
    return conv.input(w, dy, tf.shape(x)), conv.filter(x, dy, tf.shape(w))


@tf.RegisterGradient("CpuoptFusedConvTranspose")  # type: ignore[untyped-decorator]
def _conv_transpose_gradient(op: Any, dx: Tensor) -> Sequence[Tensor | None]:
    attrs = _attrs(op)
    conv = _Convolution(attrs)
    if attrs["fused_ops"]:
        return _through(lambda _, dy, w, shape: conv.input(w, dy, shape), op, dx)
    dy, w, _ = op.inputs
    return conv.output(dx, w), conv.filter(dx, dy, tf.shape(w)), None


@tf.RegisterGradient("CpuoptConvFilterGrad")  # type: ignore[untyped-decorator]
def _filter_gradient_gradient(op: Any, dw: Tensor) -> Sequence[Tensor | None]:
    (x, _, dy), conv = op.inputs, _Convolution(_attrs(op))
    return conv.input(dw, dy, tf.shape(x)), None, conv.output(x, dw)


@tf.RegisterGradient("CpuoptPool")  # type: ignore[untyped-decorator]
def _pool_gradient(op: Any, dy: Tensor) -> Tensor:
    attrs, x = _attrs(op), op.inputs[0]
    spread = functools.partial(
        _raw.CpuoptPoolGrad, gradient=dy, **{name: attrs[name] for name in (*_WINDOW, "ksize", "reduction")}
    )
    if not attrs["pads_with_zeros"]:
        return spread(image_shape=tf.shape(x), image=[x])
    pads = tf.reshape(list(attrs["explicit_paddings"]), [-1, 2])
    padded = tf.pad(x, pads)
    return tf.slice(
        spread(image_shape=tf.shape(padded), image=[padded], padding="VALID", explicit_paddings=[]),
        pads[:, 0],
        tf.shape(x),
    )
