"""Convolutions of every kind, and the nodes that only prepare their input."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tf_cpuopt.graph.ir import Node, Value
from tf_cpuopt.graph.sizes import static
from tf_cpuopt.rewrite.builder import Builder
from tf_cpuopt.rewrite.pattern import Name, Pattern, names, one_of, op
from tf_cpuopt.rewrite.rule import known, require, rule
from tf_cpuopt.rules.layout import in_channels_last, shape_in_channels_last, to_channels_last
from tf_cpuopt.rules.window import ZERO_PADDED, pads_of, window_of, with_more_padding

x, gradient, weights, shape, blocks, paddings, crops = names(
    "x", "gradient", "weights", "shape", "blocks", "paddings", "crops"
)


def stock_or_eager(*ops: str) -> list[str]:
    """With oneDNN on, TensorFlow renames an eager op before it reaches us."""
    return [*ops, *(f"_MklNative{name}" for name in ops)]


def _attrs(node: Node) -> dict[str, Any]:
    return window_of(node.attrs) | {"depthwise": "Depthwise" in node.op}


def lowered(b: Builder, x: Value, weights: Value, args: Sequence[Value] = (), **attrs: Any) -> Value:
    """Ours in place of the stock forward convolution at the root."""
    attrs |= _attrs(b.root) | {"parts": 1}
    layout = b.root.attrs["data_format"]
    return in_channels_last(
        b, layout, x, lambda image: b.op("CpuoptFusedConv", [image, weights, *args], b.shape, **attrs)
    )


@rule(one_of(*stock_or_eager("Conv2D", "Conv3D", "DepthwiseConv2dNative"))(x, weights))
def conv(b: Builder, x: Value, weights: Value) -> Value:
    return lowered(b, x, weights)


_INPUT_GRADIENTS = ("Conv2DBackpropInput", "Conv3DBackpropInputV2", "DepthwiseConv2dNativeBackpropInput")


@rule(one_of(*stock_or_eager(*_INPUT_GRADIENTS))(shape, weights, x))
def conv_transpose(b: Builder, shape: Value, weights: Value, x: Value) -> Value:
    attrs = _attrs(b.root) | {"Tshape": shape.dtype}
    layout = b.root.attrs["data_format"]
    shape = shape_in_channels_last(b, layout, shape)
    return in_channels_last(
        b,
        layout,
        x,
        lambda image: b.op("CpuoptFusedConvTranspose", [image, weights, shape], b.shape, **attrs),
    )


_FILTER_GRADIENTS = ("Conv2DBackpropFilter", "Conv3DBackpropFilterV2", "DepthwiseConv2dNativeBackpropFilter")


@rule(one_of(*stock_or_eager(*_FILTER_GRADIENTS))(x, shape, gradient))
def conv_filter_gradient(b: Builder, x: Value, shape: Value, gradient: Value) -> Value:
    attrs = _attrs(b.root) | {"Tshape": shape.dtype}
    if (layout := b.root.attrs["data_format"])[-1] != "C":
        x, gradient = (b.transpose(image, to_channels_last(layout)) for image in (x, gradient))
    return b.op("CpuoptConvFilterGrad", [x, shape, gradient], b.shape, **attrs)


@rule(op.CpuoptFusedConv(ZERO_PADDED, parts=1, repeats=()) | op.CpuoptConvFilterGrad(ZERO_PADDED))
def conv_of_pad(b: Builder, x: Value, paddings: Value) -> Value:
    return b.like(b.root, [x, *b.root.inputs[1:]], b.shape, **with_more_padding(b.root, pads_of(paddings)))


@rule(op.Slice(op.CpuoptFusedConvTranspose(x, weights, fused_ops=()).named("y"), Name("begin"), shape))
def slice_of_conv_transpose(
    b: Builder, y: Value, x: Value, weights: Value, begin: Value, shape: Value
) -> Value:
    """The gradient of a padded input."""
    whole, part, starts = known(y.shape), tuple(known(shape.content).tolist()), known(begin.ints)
    require(part == b.shape and len(whole) == len(part) == len(starts))
    require(whole[0] == part[0] and not starts[0])
    sizes = zip(known(static(whole[1:])), known(static(part[1:])), starts[1:], strict=True)
    pads = [0, 0, *(pad for size, kept, start in sizes for pad in (start, size - kept - start))]
    return b.like(y.node, [x, weights, shape], b.shape, Tshape=shape.dtype, **with_more_padding(y.node, pads))


def _plain_conv(image: Pattern) -> Pattern:
    return op.CpuoptFusedConv(image, weights, parts=1, repeats=(), fused_ops=()).named("y")


@rule(op.Squeeze(_plain_conv(op.ExpandDims(x).shared().named("image"))))
def conv_1d(b: Builder, y: Value, image: Value, x: Value, weights: Value) -> Value:
    """TensorFlow gives a sequence a height of one."""
    taps, attrs = known(static(weights.shape)), y.node.attrs
    sequence, result = known(x.shape), known(y.shape)
    require(len(sequence) == 3 and image.shape == (sequence[0], 1, *sequence[1:]))
    require(len(taps) == 4 and taps[0] == 1)
    require(attrs["padding"] != "EXPLICIT" and b.shape == (result[0], *result[2:]))
    window = {name: attrs[name][:1] + attrs[name][2:] for name in ("strides", "dilations")}
    return b.like(y.node, [x, b.reshape(weights, taps[1:])], b.shape, **window)


@rule(op.BatchToSpaceND(_plain_conv(op.SpaceToBatchND(x, blocks, paddings)), shape, crops))
def dilated_conv(
    b: Builder, y: Value, x: Value, weights: Value, blocks: Value, paddings: Value, shape: Value, crops: Value
) -> Value:
    rates, attrs = known(blocks.ints, "the dilation"), y.node.attrs
    require(rates == shape.ints and len(rates) + 2 == len(attrs["strides"]) and attrs["padding"] == "VALID")
    require({*attrs["strides"], *attrs["dilations"]} == {1})
    require(paddings.shape == crops.shape and min(pads_of(crops)) >= 0)
    pads = (0, 0, *np.subtract(pads_of(paddings), pads_of(crops)).tolist(), 0, 0)
    return b.like(y.node, [x, weights], b.shape, dilations=(1, *rates, 1), **with_more_padding(y.node, pads))


@rule(op.CpuoptFusedConv(op.CpuoptAssemble.named("image"), parts=1, repeats=()))
def conv_of_parts(b: Builder, image: Value) -> Value:
    """The convolution reads a concatenated or upsampled image from where its pixels already are."""
    source = image.node
    inputs = [*source.inputs, *b.root.inputs[1:]]
    return b.like(b.root, inputs, b.shape, parts=source.attrs["parts"], repeats=source.attrs["repeats"])


LOWER = [conv, conv_transpose, conv_filter_gradient]
FOLD = [conv_of_pad, slice_of_conv_transpose, conv_1d, dilated_conv, conv_of_parts]
