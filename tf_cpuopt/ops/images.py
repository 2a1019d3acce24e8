"""Convolution and pooling, with the arguments of tf.nn. `fusion` is as in contractions.py."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tf_cpuopt.ops.call import Tensor, call, epilogue, floats
from tf_cpuopt.ops.tensors import reduce_max, reduce_mean, transpose
from tf_cpuopt.rewrite.builder import inverse

type PerAxis = int | Sequence[int]
type Padding = str | Sequence[Sequence[int]]


class Layout:
    """An image's rank and `data_format`. The kernels take channels last."""

    def __init__(self, data_format: str | None, *tensors: Tensor) -> None:
        ranks = [len(data_format or ""), *(tensor.shape.rank for tensor in tensors)]
        if not any(ranks):
            raise ValueError("The input's rank must be known, or data_format given")
        if data_format not in (None, "NWC", "NCW", "NHWC", "NCHW", "NDHWC", "NCDHW"):
            raise ValueError(f"Unknown data_format {data_format!r}")
        self.rank: int = next(filter(None, ranks))
        self.first = data_format is not None and data_format[1] == "C"
        self.perm = (0, *range(2, self.rank), 1) if self.first else tuple(range(self.rank))

    def into(self, x: Tensor) -> Tensor:
        return transpose(x, self.perm) if self.first else x

    def run(self, x: Tensor, compute: Callable[[Tensor], Tensor]) -> Tensor:
        return transpose(compute(self.into(x)), inverse(self.perm)) if self.first else compute(x)

    def operands(self, operands: list[Tensor]) -> list[Tensor]:
        return [self.into(value) if value.shape.rank == self.rank else value for value in operands]

    def each(self, values: PerAxis, name: str) -> list[int]:
        values = [values] if isinstance(values, int) else list(values)
        if len(values) == self.rank:
            return [values[axis] for axis in self.perm]
        if len(values) not in (1, self.rank - 2):
            raise ValueError(f"{name} must have 1, {self.rank - 2} or {self.rank} entries, not {len(values)}")
        return [1, *(values * (self.rank - 2) if len(values) == 1 else values), 1]

    def window(
        self, strides: PerAxis, padding: Padding, dilations: PerAxis = 1, flat: Sequence[int] = ()
    ) -> dict[str, Any]:
        pairs = list(zip(flat[::2], flat[1::2], strict=True)) if isinstance(padding, str) else padding
        if len(pairs) not in (0, self.rank):
            raise ValueError(f"Explicit padding needs a pair for each of the {self.rank} axes")
        return {
            "strides": self.each(strides, "strides"),
            "dilations": self.each(dilations, "dilations"),
            "padding": padding.upper() if isinstance(padding, str) else "EXPLICIT",
            "explicit_paddings": [pad for axis in self.perm for pad in pairs[axis]] if pairs else [],
        }


def fused_conv(
    input: Tensor,
    filter: Tensor,
    args: Sequence[Tensor] = (),
    *,
    strides: PerAxis = 1,
    padding: Padding = "VALID",
    explicit_paddings: Sequence[int] = (),
    dilations: PerAxis = 1,
    data_format: str | None = None,
    **fusion: Any,
) -> Tensor:
    """In 1, 2 or 3 dimensions, with groups if the filter is thinner than the input.

    Takes the attributes of TensorFlow's _FusedConv2D.
    """
    image, weights = floats(input), floats(filter)
    layout = Layout(data_format, weights, image)
    operands, attrs = epilogue(args, **fusion)
    attrs |= layout.window(strides, padding, dilations, explicit_paddings)
    return layout.run(
        image, lambda x: call("CpuoptFusedConv", [x], weights, layout.operands(operands), **attrs)
    )


fused_conv1d = functools.partial(fused_conv, data_format="NWC")
fused_conv2d = functools.partial(fused_conv, data_format="NHWC")
fused_conv3d = functools.partial(fused_conv, data_format="NDHWC")
fused_depthwise_conv2d = functools.partial(fused_conv2d, depthwise=True)


def fused_separable_conv2d(
    input: Tensor,
    depthwise_filter: Tensor,
    pointwise_filter: Tensor,
    *,
    strides: PerAxis = 1,
    padding: Padding = "VALID",
    dilations: PerAxis = 1,
    data_format: str = "NHWC",
    **fusion: Any,
) -> Tensor:
    spread = fused_depthwise_conv2d(
        input,
        depthwise_filter,
        strides=strides,
        padding=padding,
        dilations=dilations,
        data_format=data_format,
    )
    return fused_conv2d(spread, pointwise_filter, data_format=data_format, **fusion)


def fused_conv_transpose(
    input: Tensor,
    filter: Tensor,
    output_shape: Tensor,
    *,
    strides: PerAxis = 1,
    padding: Padding = "SAME",
    dilations: PerAxis = 1,
    data_format: str | None = None,
    **fusion: Any,
) -> Tensor:
    """As tf.nn.conv_transpose."""
    image, weights = floats(input), floats(filter)
    layout = Layout(data_format, weights, image)
    operands, attrs = epilogue(**fusion)
    attrs |= layout.window(strides, padding, dilations)
    shape = tf.gather(output_shape, layout.perm) if layout.first else tf.convert_to_tensor(output_shape)
    return layout.run(
        image,
        lambda x: call("CpuoptFusedConvTranspose", x, weights, shape, layout.operands(operands), **attrs),
    )


def _pool(
    reduction: str,
    input: Tensor,
    ksize: PerAxis,
    strides: PerAxis,
    padding: Padding = "VALID",
    data_format: str | None = None,
) -> Tensor:
    image = floats(input)
    layout = Layout(data_format, image)
    attrs = layout.window(strides, padding) | {"ksize": layout.each(ksize, "ksize"), "reduction": reduction}
    return layout.run(image, lambda x: call("CpuoptPool", x, **attrs))


def _global_pool(
    reduce: Callable[..., Tensor], input: Tensor, data_format: str | None = None, keepdims: bool = False
) -> Tensor:
    image = floats(input)
    return reduce(image, Layout(data_format, image).perm[1:-1], keepdims)


max_pool = functools.partial(_pool, "Max")
avg_pool = functools.partial(_pool, "Mean")
global_max_pool = functools.partial(_global_pool, reduce_max)
global_avg_pool = functools.partial(_global_pool, reduce_mean)


def channel_shuffle(input: Tensor, groups: int, data_format: str | None = None) -> Tensor:
    """Channel c of group g moves to c * groups + g."""
    image = floats(input)
    layout, shape = Layout(data_format, image), tf.shape(image)
    axis = layout.perm[-1]
    split = tf.reshape(
        image, tf.concat([shape[:axis], [groups, shape[axis] // groups], shape[axis + 1 :]], 0)
    )
    return tf.reshape(
        transpose(split, [*range(axis), axis + 1, axis, *range(axis + 2, layout.rank + 1)]), shape
    )
