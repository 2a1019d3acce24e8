"""The activations: one row each, with every spelling that is recognized."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from tf_cpuopt.graph.ir import Value
from tf_cpuopt.rewrite.builder import Builder
from tf_cpuopt.rewrite.pattern import Name, Pattern, op, scaled, times
from tf_cpuopt.rewrite.rule import Rule
from tf_cpuopt.rules.epilogue import standalone

x = Name("x")


class Activation(NamedTuple):
    name: str  # in `fused_ops`, and in cc/simd/activation.h
    spellings: Pattern
    stock: Callable[..., Any]  # for gradients


def _halved(factor: Pattern) -> Pattern:
    return times(x, 0.5, factor) | x * factor / 2 | x * (factor / 2) | x / 2 * factor


def _cubic(coefficient: float) -> Pattern:
    cube = op.Pow(x, 3) | x * x * x | op.Square(x) * x
    factored = 1 + (times(x, x, coefficient) | op.Square(x) * coefficient)
    sum_of_terms = x + (cube * coefficient | x * coefficient * x * x)
    return sum_of_terms * math.sqrt(2 / math.pi) | times(x, factored, math.sqrt(2 / math.pi))


_ROOT_HALF = math.sqrt(0.5)
_erf = 1 + op.Erf(scaled(x, _ROOT_HALF))
_erfc = op.Erfc(scaled(-x, _ROOT_HALF) | scaled(x, -_ROOT_HALF) | -scaled(x, _ROOT_HALF))
_ramp = op.Relu6(x + 3)

ACTIVATIONS = [
    Activation(
        "GeluExact", _halved(_erf | _erfc) | x * (0.5 + 0.5 * op.Erf(scaled(x, _ROOT_HALF))), tf.nn.gelu
    ),
    Activation(
        "GeluApproximate",
        _halved(1 + op.Tanh(_cubic(0.044715))),
        functools.partial(tf.nn.gelu, approximate=True),
    ),
    Activation("Swish", x * op.Sigmoid(x) | op._MklSwish(x), tf.nn.silu),
    Activation(
        "HardSwish",
        times(x, _ramp, 1 / 6) | x * (_ramp / 6) | x * _ramp / 6,
        lambda v: v * tf.nn.relu6(v + 3) / 6,
    ),
    Activation(
        "Mish", x * op.Tanh(op.Softplus(x)) | op._MklFusedMish(x), lambda v: v * tf.tanh(tf.nn.softplus(v))
    ),
    Activation("Relu", op.Relu(x), tf.nn.relu),
    Activation("Relu6", op.Relu6(x), tf.nn.relu6),
    Activation("LeakyRelu", op.LeakyRelu(x, alpha=Name("leakyrelu_alpha")), tf.nn.leaky_relu),
    Activation("Elu", op.Elu(x), tf.nn.elu),
    Activation("Sigmoid", op.Sigmoid(x), tf.sigmoid),
    Activation("Tanh", op.Tanh(x), tf.tanh),
    Activation("Exp", op.Exp(x), tf.exp),
    Activation("Erfc", op.Erfc(x), tf.math.erfc),
]


def _build(name: str, b: Builder, x: Value, **attrs: Any) -> Value:
    return standalone(b, x, [name], **attrs)


RULES = [Rule(row.name.lower(), row.spellings, functools.partial(_build, row.name)) for row in ACTIVATIONS]
