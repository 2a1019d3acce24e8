"""Writes arithmetic as stock nodes."""

from tf_cpuopt.graph.ir import FLOAT, Value
from tf_cpuopt.graph.shapes import broadcast
from tf_cpuopt.rewrite.builder import Builder
from tf_cpuopt.rewrite.rule import known


def apply(b: Builder, op: str, *operands: Value | float) -> Value:
    """An elementwise op. Numbers take the type of the first value, or else are float32."""
    dtype = next((operand.dtype for operand in operands if isinstance(operand, Value)), FLOAT)
    values = [v if isinstance(v, Value) else b.constant(v, dtype) for v in operands]
    sizes = known(broadcast([value.shape for value in values]))
    return b.op(op, values, tuple(map(known, sizes)), dtype, T=dtype)


def cast(b: Builder, value: Value, dtype: int) -> Value:
    return b.op("Cast", [value], value.shape, dtype, SrcT=value.dtype, DstT=dtype)
