"""Every matrix product becomes an einsum, which then takes in the reshapes and transposes around it."""

from collections.abc import Sequence
from typing import Any

from tf_cpuopt.graph.equation import Equation, reordered
from tf_cpuopt.graph.ir import FLOAT, Value
from tf_cpuopt.graph.sizes import Shape, product, static, without_leading_ones
from tf_cpuopt.rewrite.builder import Builder, inverse
from tf_cpuopt.rewrite.pattern import ANY, Name, names, one_of, op
from tf_cpuopt.rewrite.rule import known, require, rule
from tf_cpuopt.rules import epilogue
from tf_cpuopt.rules.weights import is_weight

left, right, x = (Name(name, lambda value: value.dtype == FLOAT) for name in ("left", "right", "x"))
perm, equation = names("perm", "equation")


def matrices(transpose_left: bool, transpose_right: bool, batch: str = "") -> Equation:
    return Equation(
        batch + ("km" if transpose_left else "mk"), batch + ("nk" if transpose_right else "kn"), batch + "mn"
    )


def einsum(
    b: Builder, equation: Equation, left: Value, right: Value, args: Sequence[Value] = (), **attrs: Any
) -> Value:
    text = str(equation.with_ranks(left.rank, right.rank))
    return b.op("CpuoptEinsum", [left, right, *args], b.shape, equation=text, **attrs)


@rule(one_of("MatMul", "_MklMatMul")(left, right))
def matmul(b: Builder, left: Value, right: Value) -> Value:
    return einsum(b, matrices(b.root.attrs["transpose_a"], b.root.attrs["transpose_b"]), left, right)


@rule(one_of("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3", "_MklBatchMatMulV2")(left, right))
def batch_matmul(b: Builder, left: Value, right: Value) -> Value:
    # The first version does not broadcast.
    batch = "abcdefghij"[: max(known(left.rank, "the rank") - 2, 0)] if b.root.op == "BatchMatMul" else "."
    return einsum(b, matrices(b.root.attrs["adj_x"], b.root.attrs["adj_y"], batch), left, right)


@rule(one_of("Einsum", "_MklEinsum")(left, right, N=2, equation=equation))
def contraction(b: Builder, left: Value, right: Value, equation: str) -> Value:
    parsed = Equation.parse(equation)
    require(parsed.is_contraction() and parsed.summed(), "the equation is not a contraction")
    require(not any(label.isdigit() for label in equation))
    columns = parsed.with_ranks(left.rank, right.rank).column_axes()
    require(columns, "the result's last axis is not one operand's alone")
    return einsum(b, parsed, left, right)


def _explicit(text: str) -> Equation:
    require("." not in text)
    return Equation.parse(text)


_transposed = op.CpuoptTranspose(x, perm=perm).shared().named("transposed")


@rule(op.CpuoptEinsum(_transposed, equation=equation) | op.CpuoptEinsum(ANY, _transposed, equation=equation))
def einsum_of_transpose(
    b: Builder, transposed: Value, x: Value, perm: tuple[int, ...], equation: str
) -> Value:
    terms, inputs = list(_explicit(equation)), list(b.root.inputs)
    side = inputs.index(transposed)
    require(len(terms[side]) == len(perm))
    terms[side], inputs[side] = reordered(terms[side], inverse(perm)), x
    return b.like(b.root, inputs, b.shape, equation=str(Equation(*terms)))


_plain_einsum = op.CpuoptEinsum(left, right, equation=equation, fused_ops=()).named("y")


@rule(op.CpuoptTranspose(_plain_einsum, perm=perm))
def transpose_of_einsum(
    b: Builder, y: Value, left: Value, right: Value, perm: tuple[int, ...], equation: str
) -> Value:
    before = _explicit(equation)
    require(len(perm) == len(before.output) and perm[-1] == len(perm) - 1 and not is_weight(right))
    after = before._replace(output=reordered(before.output, perm))
    return b.like(y.node, [left, right], b.shape, equation=str(after))


def _only_per_column(y: Value) -> list[Value]:
    operands = epilogue.args(y.node)
    require(all(epilogue.per_column(y.node, v.shape) and known(v.rank) <= 1 for v in operands))
    return operands


_flattened = op.Reshape(x).shared().named("flat")


@rule(op.Reshape(op.CpuoptEinsum(_flattened, right, equation=equation).named("y")))
def tensordot(b: Builder, y: Value, flat: Value, x: Value, right: Value, equation: str) -> Value:
    """A matmul of flattened rows whose result gets their shape back."""
    matrix, rows = _explicit(equation), known(x.shape)[:-1]
    require(len(matrix.left) == len(matrix.output) == 2)
    require(matrix.left[0] == matrix.output[0] not in matrix.right)
    require(rows and known(flat.shape)[1:] == known(x.shape)[-1:] and known(b.shape)[: len(rows)] == rows)
    require(product(known(b.shape)[len(rows) :]) == known(y.shape)[-1])
    labels = matrix.unused_letters(len(rows))
    wide = Equation(labels + matrix.left[1], matrix.right, labels + matrix.output[1])
    result = b.like(y.node, [x, right, *_only_per_column(y)], (*rows, known(y.shape)[-1]), equation=str(wide))
    return b.like(b.root, [result, b.root.inputs[1]], b.shape)


@rule(op.Reshape(op.CpuoptEinsum(left, right, equation=equation).named("y")))
def split_columns(b: Builder, y: Value, left: Value, right: Value, equation: str) -> Value:
    """A projection whose result is split into heads."""
    before, shape = _explicit(equation), known(y.shape)
    rows: Shape = shape[:-1]
    heads, weights = known(static(known(b.shape)[len(rows) :])), known(static(right.shape))
    require(len(heads) > 1 and known(b.shape)[: len(rows)] == rows)
    require(shape[-1:] == (product(heads),) == weights[-1:])
    require(before.column_axes() == 1 and before.right[-1] == before.output[-1] and is_weight(right))
    require("FusedBatchNorm" not in y.node.attrs["fused_ops"])
    operands = _only_per_column(y)
    require(all(v.rank == 0 or without_leading_ones(known(v.shape)) == shape[-1:] for v in operands))
    labels = before.unused_letters(len(heads))
    after = Equation(before.left, before.right[:-1] + labels, before.output[:-1] + labels)
    inputs = [
        left,
        b.reshape(right, weights[:-1] + heads),
        *(b.reshape(v, heads) if v.rank else v for v in operands),
    ]
    fused_ops = tuple("Add" if name == "BiasAdd" else name for name in y.node.attrs["fused_ops"])
    return b.like(y.node, inputs, b.shape, equation=str(after), fused_ops=fused_ops)


@rule(op.CpuoptReduce(_plain_einsum, reduction="Sum", axes=Name("axes")))
def sum_of_einsum(
    b: Builder, y: Value, left: Value, right: Value, equation: str, axes: tuple[int, ...]
) -> Value:
    """The gradient of a weight that a batch of matrices shares."""
    before = _explicit(equation)
    require(all(0 <= axis < len(before.output) - 1 for axis in axes))
    summed = "".join(before.output[axis] for axis in axes)
    for label in summed:
        require(label in before.left and label in before.right)
        require(known(left.shape)[before.left.index(label)] == known(right.shape)[before.right.index(label)])
    kept = before._replace(output="".join(label for label in before.output if label not in summed))
    after = str(kept).translate(str.maketrans(summed, before.unused_letters(len(summed))))
    sizes = tuple(size for axis, size in enumerate(known(y.shape)) if axis not in axes)
    result = b.like(y.node, [left, right], sizes, equation=after)
    return result if sizes == b.shape else b.reshape(result, known(static(b.shape)))


LOWER = [matmul, batch_matmul, contraction]
FOLD = [einsum_of_transpose, transpose_of_einsum, tensordot, split_columns, sum_of_einsum]
