"""Batch normalization with given statistics, fused or spelled out."""

import numpy as np

from tf_cpuopt.graph.ir import FLOAT, Value
from tf_cpuopt.graph.sizes import static, without_leading_ones
from tf_cpuopt.rewrite.builder import Builder
from tf_cpuopt.rewrite.pattern import Pattern, Scalar, names, one_of, op
from tf_cpuopt.rewrite.rule import known, require, rule
from tf_cpuopt.rules.epilogue import standalone
from tf_cpuopt.rules.layout import in_channels_last

x, gamma, beta, mean, variance = names("x", "gamma", "beta", "mean", "variance")

FUSED_BATCH_NORM = one_of("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")


def inverse_deviation(variance: Pattern) -> Pattern:
    return op.Rsqrt(variance + Scalar("epsilon")) | 1 / op.Sqrt(variance + Scalar("epsilon"))


def normalized(x: Pattern, mean: Pattern, variance: Pattern) -> Pattern:
    """(x - mean) / sqrt(variance + epsilon) * gamma + beta, the last two optional, however it is arranged."""
    inverse = inverse_deviation(variance)

    def folded(scale: Pattern) -> Pattern:
        return x * scale + (beta - mean * scale | -mean * scale + beta | -mean * scale)

    centered = (x - mean) * (inverse * gamma | inverse) | (x - mean) / op.Sqrt(variance + Scalar("epsilon"))
    return folded(inverse * gamma) | folded(inverse) | centered + beta | centered


@rule(FUSED_BATCH_NORM(x, gamma, beta, mean, variance, is_training=False))
def fused_batch_norm(b: Builder, x: Value, **vectors: Value) -> Value:
    layout = b.root.attrs["data_format"]
    require(x.rank == len(layout), "the input's rank is not known")
    operands = [vectors[name] for name in ("gamma", "beta", "mean", "variance")]

    def normalize(image: Value) -> Value:
        return standalone(b, image, ["FusedBatchNorm"], operands, epsilon=b.root.attrs["epsilon"])

    return in_channels_last(b, layout, x, normalize)


@rule(normalized(x, mean, variance))
def batch_norm(b: Builder, x: Value, epsilon: float, **vectors: Value) -> Value:
    channels = known(static(known(x.shape)[-1:]))
    require(channels and b.shape == x.shape)
    for vector in vectors.values():
        require(without_leading_ones(known(vector.shape)) == without_leading_ones(channels))
    operands = [
        b.reshape(vectors[name], channels)
        if name in vectors
        else b.constant(np.full(channels, name == "gamma"), FLOAT)
        for name in ("gamma", "beta", "mean", "variance")
    ]
    return standalone(b, x, ["FusedBatchNorm"], operands, epsilon=epsilon)


RULES = [fused_batch_norm, batch_norm]
