"""Matrix products. `fusion` stands for the arguments of `call.epilogue`, and for `algorithm`."""

import math
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tf_cpuopt.graph.equation import Equation
from tf_cpuopt.ops.call import Tensor, call, epilogue, floats
from tf_cpuopt.rules.matmul import matrices
from tf_cpuopt.rules.program import Program


def fused_matmul(
    a: Tensor,
    b: Tensor,
    args: Sequence[Tensor] = (),
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    **fusion: Any,
) -> Tensor:
    """`a`, of any rank, times the matrix `b`. Takes the attributes of TensorFlow's _FusedMatMul."""
    operands, attrs = epilogue(args, **fusion)
    return call(
        "CpuoptFusedMatMul",
        floats(a),
        floats(b),
        operands,
        transpose_a=transpose_a,
        transpose_b=transpose_b,
        **attrs,
    )


def batch_matmul(
    a: Tensor, b: Tensor, *, transpose_a: bool = False, transpose_b: bool = False, **fusion: Any
) -> Tensor:
    """Multiplies the last two axes, and broadcasts the others."""
    return einsum(str(matrices(transpose_a, transpose_b, ".")), a, b, **fusion)


def einsum(equation: str, *inputs: Tensor, **fusion: Any) -> Tensor:
    """As tf.einsum, which computes the equations that are not a contraction of two operands."""
    operands, attrs = epilogue(**fusion)
    equation = equation.replace(" ", "")
    if len(inputs) == 2 and "->" in equation and Equation.parse(equation).is_contraction():
        return call("CpuoptEinsum", *map(floats, inputs), operands, equation=equation, **attrs)
    result = tf.einsum(equation, *inputs)
    return call("CpuoptEpilogue", result, operands, **attrs) if attrs["fused_ops"] else result


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    mask: Tensor | None = None,
    scale: float | None = None,
    causal: bool = False,
) -> Tensor:
    """softmax(scale * query . key + mask) . value, for tensors of shape [batch, tokens, heads, width].

    `mask` broadcasts to [batch, heads, queries, keys]. It is added, or if it is boolean, False hides a key.
    `scale` defaults to 1 / sqrt(width).
    """
    query, key, value = floats(query), floats(key), floats(value)
    if scale is None:
        width = query.shape[-1]
        scale = 1 / math.sqrt(width) if width else tf.math.rsqrt(tf.cast(tf.shape(query)[-1], tf.float32))
    args = {"scale": floats(scale)}
    if mask is not None:
        boolean = tf.convert_to_tensor(mask).dtype == tf.bool
        args["shown" if boolean else "added"] = tf.convert_to_tensor(mask) if boolean else floats(mask)
    if causal:
        args["row"], args["column"] = tf.range(tf.shape(query)[1])[:, None], tf.range(tf.shape(key)[1])
    numbers = {name: number for number, name in enumerate(args, start=1)}
    program = Program([], more=1 + len(args))
    line = program.line
    hidden = f"Const:{tf.float32.min}"
    scores = line("Mul", 0, numbers["scale"])
    if "added" in args:
        scores = line("Add", scores, numbers["added"])
    if "shown" in args:
        scores = line("Select", numbers["shown"], scores, line(hidden))
    if causal:
        line("Select", line("GreaterEqual", numbers["row"], numbers["column"]), scores, line(hidden))
    equations = {"scores_equation": "btnh,bsnh->bnts", "output_equation": "bnts,bsnh->btnh"}
    return call("CpuoptAttention", query, key, value, list(args.values()), program=program.lines, **equations)
