"""Max and average pooling, and their gradients."""

from typing import Any

from tensorflow.python.util import _pywrap_util_port

from tf_cpuopt.graph.ir import FLOAT, INT32, Node, Value
from tf_cpuopt.rewrite.builder import Builder
from tf_cpuopt.rewrite.pattern import Name, names, one_of, op
from tf_cpuopt.rewrite.rule import known, require, rule
from tf_cpuopt.rules.conv import stock_or_eager
from tf_cpuopt.rules.epilogue import relu_gradient
from tf_cpuopt.rules.layout import in_channels_last, shape_in_channels_last, to_channels_last
from tf_cpuopt.rules.window import ZERO_PADDED, pads_of, window_of, with_more_padding

x, gradient = Name("x", lambda value: value.dtype == FLOAT), Name("gradient")
(shape,) = names("shape")


def _attrs(node: Node) -> dict[str, Any]:
    attrs = dict(node.attrs)
    if node.op.endswith("V2"):
        attrs["ksize"], attrs["strides"] = (known(value.ints, "the window") for value in node.inputs[-2:])
    window = window_of(attrs)
    pads = window.get("explicit_paddings", ())
    require(
        all(pad < window["ksize"][i // 2] for i, pad in enumerate(pads)), "a window could lie in the padding"
    )
    return window | {
        "dilations": (1,) * len(window["ksize"]),
        "reduction": "Max" if "Max" in node.op else "Mean",
    }


@rule(one_of(*stock_or_eager("MaxPool", "MaxPool3D", "AvgPool", "AvgPool3D"), "MaxPoolV2")(x))
def pool(b: Builder, x: Value) -> Value:
    attrs = _attrs(b.root)
    return in_channels_last(
        b, b.root.attrs["data_format"], x, lambda image: b.op("CpuoptPool", [image], b.shape, **attrs)
    )


def _gradient(b: Builder, gradient: Value, shape: Value, images: list[Value]) -> Value:
    attrs = _attrs(b.root) | {"images": len(images), "Tshape": shape.dtype}
    layout = b.root.attrs["data_format"]
    return in_channels_last(
        b, layout, gradient, lambda g: b.op("CpuoptPoolGrad", [g, shape, *images], b.shape, **attrs)
    )


@rule(one_of("AvgPoolGrad", "AvgPool3DGrad")(shape, gradient))
def average_pool_gradient(b: Builder, shape: Value, gradient: Value) -> Value:
    return _gradient(b, gradient, shape_in_channels_last(b, b.root.attrs["data_format"], shape), [])


@rule(one_of("MaxPoolGrad", "MaxPoolGradV2", "MaxPool3DGrad")(x, Name("pooled"), gradient))
def max_pool_gradient(b: Builder, x: Value, pooled: Value, gradient: Value) -> Value:
    # Ours does not read `pooled`, so it could not report a wrong shape of it.
    source = pooled.node.inputs[0] if pooled.node.op == "CpuoptTranspose" else pooled
    fits = pooled.shape is not None and pooled.shape == gradient.shape
    require(fits or source.node.op == "CpuoptPool", "the pooled output's shape is not known to fit")
    layout = b.root.attrs["data_format"]
    # oneDNN takes the gradient only together with the pool.
    in_onednn = _pywrap_util_port.IsMklEnabled() and source.node.op == "CpuoptPool"
    require(layout != "NDHWC" or in_onednn, "TensorFlow gives the gradient to each of several equal maxima")
    if layout[-1] != "C":
        x = b.transpose(x, to_channels_last(layout))
    return _gradient(b, gradient, b.op("Shape", [x], (len(layout),), INT32, T=FLOAT), [x])


@rule(op.CpuoptPool(ZERO_PADDED, padding="VALID"))
def pool_of_pad(b: Builder, x: Value, paddings: Value) -> Value:
    return b.like(b.root, [x], b.shape, pads_with_zeros=True, **with_more_padding(b.root, pads_of(paddings)))


@rule(relu_gradient(op.CpuoptPoolGrad(gradient, shape, x, reduction="Max").named("y"), x))
def relu_of_pool_gradient(b: Builder, y: Value, **inputs: Value) -> Value:
    return b.like(y.node, y.node.inputs, b.shape, after_relu=True)


LOWER = [pool, average_pool_gradient, max_pool_gradient]
FOLD = [pool_of_pad, relu_of_pool_gradient]
