"""Normalization and softmax. `fusion` is as in contractions.py, and follows the scale and the offset."""

from typing import Any

from tf_cpuopt.ops.call import Tensor, call, epilogue, floats
from tf_cpuopt.ops.images import Layout


def _affine(
    scale: Tensor | None, offset: Tensor | None, **fusion: Any
) -> tuple[list[Tensor], dict[str, Any]]:
    given = {name: value for name, value in (("Mul", scale), ("Add", offset)) if value is not None}
    return epilogue(list(given.values()), list(given), **fusion)


def layer_norm(
    x: Tensor,
    scale: Tensor | None = None,
    offset: Tensor | None = None,
    *,
    epsilon: float = 1e-3,
    axes: int = 1,
    addend: Tensor | None = None,
    center: bool = True,
    **fusion: Any,
) -> Tensor:
    """Normalizes the last `axes` axes of x + addend."""
    operands, attrs = _affine(scale, offset, **fusion)
    summands = [floats(value) for value in (x, addend) if value is not None]
    return call(
        "CpuoptLayerNorm", summands, operands, axes=axes, variance_epsilon=epsilon, center=center, **attrs
    )


def rms_norm(x: Tensor, scale: Tensor | None = None, *, epsilon: float = 1e-6, **arguments: Any) -> Tensor:
    """`layer_norm` without the mean."""
    return layer_norm(x, scale, epsilon=epsilon, center=False, **arguments)


def group_norm(
    x: Tensor,
    scale: Tensor | None = None,
    offset: Tensor | None = None,
    *,
    groups: int,
    epsilon: float = 1e-3,
    data_format: str | None = None,
    **fusion: Any,
) -> Tensor:
    """Normalizes each group of channels of each image. With `groups=-1`, each channel is one."""
    x = floats(x)
    layout = Layout(data_format, x)
    operands, attrs = _affine(scale, offset, **fusion)
    attrs |= {"groups": groups, "variance_epsilon": epsilon}
    return layout.run(x, lambda image: call("CpuoptGroupNorm", image, layout.operands(operands), **attrs))


def fused_instance_norm(
    x: Tensor, scale: Tensor | None = None, offset: Tensor | None = None, **arguments: Any
) -> Tensor:
    return group_norm(x, scale, offset, groups=-1, **arguments)


def batch_norm(
    x: Tensor,
    scale: Tensor,
    offset: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-3,
    data_format: str | None = None,
    **fusion: Any,
) -> Tensor:
    """With given statistics, as in inference."""
    x = floats(x)
    layout = Layout(data_format, x)
    operands, attrs = epilogue([scale, offset, mean, variance], ["FusedBatchNorm"], epsilon=epsilon, **fusion)
    return layout.run(x, lambda image: call("CpuoptEpilogue", image, layout.operands(operands), **attrs))


def softmax(logits: Tensor) -> Tensor:
    """Over the last axis."""
    return call("CpuoptSoftmax", floats(logits))
