import math

import numpy as np
import pytest
import tensorflow as tf

from tests import reference
from tests.support import check, normal

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

ROOT = math.sqrt(2 / math.pi)
SPELLINGS = [
    ("Relu", tf.nn.relu),
    ("Relu6", tf.nn.relu6),
    ("LeakyRelu", tf.nn.leaky_relu),
    ("Elu", tf.nn.elu),
    ("Sigmoid", tf.sigmoid),
    ("Tanh", tf.tanh),
    ("Swish", tf.nn.silu),
    ("Swish", lambda x: tf.sigmoid(x) * x),
    ("HardSwish", lambda x: x * tf.nn.relu6(x + 3) / 6),
    ("HardSwish", lambda x: x * (tf.nn.relu6(3 + x) * (1 / 6))),
    ("Mish", lambda x: x * tf.tanh(tf.nn.softplus(x))),
    ("GeluExact", tf.nn.gelu),
    ("GeluExact", lambda x: x * (0.5 * (1 + tf.math.erf(x / tf.sqrt(2.0))))),
    ("GeluExact", lambda x: 0.5 * x * (1 + tf.math.erf(x * 0.7071067811865476))),
    ("GeluApproximate", lambda x: tf.nn.gelu(x, approximate=True)),
    ("GeluApproximate", lambda x: 0.5 * x * (1 + tf.tanh(x * 0.7978845608 * (1 + 0.044715 * x * x)))),
    ("GeluApproximate", lambda x: x * (0.5 * (1 + tf.tanh(ROOT * (x + 0.044715 * tf.pow(x, 3)))))),
]


@pytest.mark.parametrize(("name", "spelling"), SPELLINGS)
def test_an_activation_is_fused_and_keeps_nan(name, spelling):
    x = normal(5, 9)
    x[2, 3] = np.nan
    rewrites = check(
        lambda x, w, b: spelling(tf.nn.bias_add(x @ w, b)),
        x,
        normal(9, 20),
        normal(20),
        reference=lambda x, w, b: reference.ACTIVATIONS[name](x @ w + b),
    )
    assert rewrites.computing() == ["CpuoptEinsum"]
    assert rewrites.only("CpuoptEinsum").attrs["fused_ops"] == ("BiasAdd", name)


def gated(x):
    a, b = tf.split(x, 2, 1)
    return a * tf.sigmoid(b)


@pytest.mark.parametrize(
    ("rule", "look_alike"),
    [
        ("swish", gated),
        ("swish", lambda x: x * tf.sigmoid(1.702 * x)),
        ("hardswish", lambda x: x * tf.nn.relu6(x + 3) * 0.16667),
        ("geluexact", lambda x: 0.5 * x * (1 + tf.math.erf(x * 0.7071))),
        ("geluapproximate", lambda x: 0.5 * x * (1 + tf.tanh(ROOT * (x + 0.044715 * x**2)))),
        ("mish", lambda x: -x * tf.tanh(tf.nn.softplus(x))),
        ("swish", lambda x: (x * (s := tf.sigmoid(x)), s)),
    ],
)
def test_look_alikes(rule, look_alike):
    assert rule not in check(look_alike, normal(30, 40)).fired


def test_a_fetched_intermediate_ends_the_epilogue():
    def function(x, w, b):
        y = x @ w + b
        return y, tf.nn.relu(y)

    assert check(function, normal(5, 9), normal(9, 4), normal(4)).only("CpuoptEinsum").attrs["fused_ops"] == (
        "Add",
    )


def test_a_value_added_to_itself_is_not_a_residual():
    assert (
        check(lambda x, w: (y := x @ w) + y, normal(5, 9), normal(9, 4))
        .only("CpuoptEinsum")
        .attrs["fused_ops"]
        == ()
    )


@pytest.mark.parametrize(("rows", "other_rows"), [(5, 5), (1, 5), (5, 1)])
def test_a_residual_of_unknown_shape_may_broadcast_either_way(rows, other_rows):
    rewrites = check(
        lambda x, w, y: tf.tanh(x @ w + tf.ensure_shape(y, [None, 4])),
        normal(rows, 9),
        normal(9, 4),
        normal(other_rows, 4),
        unknown=[0],
    )
    assert other_rows == 1 or rewrites.only("CpuoptEinsum").attrs["fused_ops"] == ("Add", "Tanh")


def test_a_residual_that_is_also_the_input_or_fetched_is_not_overwritten():
    def function(x, w):
        y = tf.sin(x)
        z = tf.cos(x)
        return y @ w + y, x @ w + z, z

    assert check(function, normal(300, 200), normal(200, 200)).fired["fuse_add"] == 2


def batch_norms():
    yield lambda y, s, o, m, v: tf.nn.batch_normalization(y, m, v, o, s, 0.01)
    yield lambda y, s, o, m, v: tf.nn.batch_normalization(y, m, v, None, s, 0.01)
    yield lambda y, s, o, m, v: tf.nn.batch_normalization(y, m, v, o, None, 0.01)
    yield lambda y, s, o, m, v: (y - m) / tf.sqrt(v + 0.01) * s + o


@pytest.mark.parametrize("batch_norm", list(batch_norms()))
def test_conv_with_pad_bias_batch_norm_residual_and_activation(batch_norm):
    def function(x, w, b, r, *vectors):
        y = tf.nn.conv2d(tf.pad(x, [(0, 0), (2, 0), (1, 1), (0, 0)]), w, 1, "VALID")
        return tf.nn.relu(r + batch_norm(tf.nn.bias_add(y, b), *vectors))

    rewrites = check(
        function,
        normal(2, 6, 7, 3),
        normal(3, 3, 3, 5),
        normal(5),
        normal(2, 6, 7, 5),
        *normal(3, 5),
        abs(normal(5)),
        unknown=[0],
    )
    assert rewrites.computing() == ["CpuoptFusedConv"]
    assert "FusedBatchNorm" in rewrites.only("CpuoptFusedConv").attrs["fused_ops"]


def test_fused_batch_norm():
    def function(x, w, *vectors):
        return tf.compat.v1.nn.fused_batch_norm(
            tf.nn.conv2d(x, w, 2, "SAME"), *vectors, epsilon=0.3, is_training=False
        )[0]

    def expected(x, w, s, o, m, v):
        return (reference.conv(x, w, strides=2, padding="SAME") - m) / np.sqrt(v + 0.3) * s + o

    rewrites = check(
        function, normal(2, 6, 7, 3), normal(3, 3, 3, 5), *normal(3, 5), abs(normal(5)), reference=expected
    )
    assert rewrites.computing() == ["CpuoptFusedConv"]


def test_two_different_scales_are_not_batch_norm():
    def function(x, s, o, m, v):
        inverse = tf.math.rsqrt(v + 0.01)
        return x * (inverse * s) + (o - m * inverse)

    assert "batch_norm" not in check(function, normal(60, 5), *normal(3, 5), abs(normal(5))).fired


def stock_op(name, inputs, **attrs):
    """These have no Python wrapper."""
    strings = tf.compat.v1.AttrValue.ListValue(s=[step.encode() for step in attrs.pop("fused_ops")])
    values = {
        "T": tf.compat.v1.AttrValue(type=tf.float32.as_datatype_enum),
        "fused_ops": tf.compat.v1.AttrValue(list=strings),
    }
    values |= {key: tf.compat.v1.AttrValue(**value) for key, value in attrs.items()}
    return inputs[0].graph.create_op(name, list(inputs), [tf.float32], name="fused", attrs=values).outputs[0]


def test_stock_fused_matmul_is_lowered():
    def function(*inputs):
        return stock_op(
            "_FusedMatMul",
            inputs,
            fused_ops=["BiasAdd", "LeakyRelu"],
            num_args={"i": 1},
            transpose_b={"b": True},
            leakyrelu_alpha={"f": 0.5},
        )

    rewrites = check(
        function,
        normal(3, 4),
        normal(5, 4),
        normal(5),
        reference=lambda a, b, c: np.maximum(y := a @ b.T + c, y / 2),
    )
    assert rewrites.computing() == ["CpuoptEinsum"]


def test_stock_fused_conv_is_lowered():
    def function(*inputs):
        attrs = {
            "num_args": {"i": 2},
            "num_host_args": {"i": 0},
            "TArgs": {"list": {"type": [1, 1]}},
            "strides": {"list": {"i": [1, 2, 2, 1]}},
            "padding": {"s": b"SAME"},
        }
        return stock_op("_FusedConv2D", inputs, fused_ops=["BiasAdd", "Add", "Relu"], **attrs)

    def expected(x, w, b, r):
        return np.maximum(reference.conv(x, w, strides=2, padding="SAME") + b + r, 0)

    rewrites = check(
        function, normal(1, 6, 6, 3), normal(3, 3, 3, 4), normal(4), normal(1, 3, 3, 4), reference=expected
    )
    assert rewrites.computing() == ["CpuoptFusedConv"]


def test_the_pad_that_grappler_fuses_into_a_3d_convolution_is_kept():
    pads = [(0, 0), (1, 0), (0, 0), (2, 1), (0, 0)]

    def function(*inputs):
        attrs = {
            "num_args": {"i": 0},
            "strides": {"list": {"i": [1] * 5}},
            "padding": {"s": b"VALID"},
            "padding_list": {"list": {"i": np.ravel(pads)}},
        }
        return stock_op("_FusedConv3D", inputs, fused_ops=[], **attrs)

    inputs = normal(2, 4, 5, 6, 3), normal(2, 2, 3, 3, 4)
    rewrites = check(function, *inputs, reference=lambda x, w: reference.conv(np.pad(x, pads), w))
    assert rewrites.fired["stock_fused_conv"]
