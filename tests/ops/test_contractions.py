import numpy as np
import pytest
import tensorflow as tf

from tests import reference
from tests.support import assert_close, normal
from tf_cpuopt import ops
from tf_cpuopt.rules.activations import ACTIVATIONS

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def by_every_algorithm(op, *inputs, **arguments):
    names = [algorithm.name for algorithm in ops.algorithms(op, *inputs, **arguments)]
    assert names
    return [op(*inputs, algorithm=name, **arguments) for name in names]


@pytest.mark.parametrize("transpose_a", [False, True])
@pytest.mark.parametrize("transpose_b", [False, True])
@pytest.mark.parametrize("weight", [tf.constant, tf.Variable])
@pytest.mark.parametrize(
    ("m", "k", "n"),
    [(1, 1, 1), (1, 300, 257), (7, 13, 5), (300, 70, 1), (61, 2500, 130), (700, 33, 96), (20, 5000, 17)],
)
def test_matmul(m, k, n, transpose_a, transpose_b, weight):
    a, b, bias, residual = normal(m, k), normal(k, n), normal(n), normal(m, n)
    inputs = a.T if transpose_a else a, weight(b.T if transpose_b else b)
    fusion = {"bias": bias, "residual": residual, "activation": "relu"}
    for y in by_every_algorithm(
        ops.fused_matmul, *inputs, transpose_a=transpose_a, transpose_b=transpose_b, **fusion
    ):
        assert_close(y, np.maximum(np.float64(a) @ b + bias + residual, 0))


@pytest.mark.parametrize("shape", [(9,), (2, 3, 4, 9), (0, 9), (3, 0, 9)])
def test_left_side_of_any_rank(shape):
    a, b = normal(*shape), normal(9, 5)
    assert_close(ops.fused_matmul(a, b), np.float64(a) @ b)


def test_an_empty_sum_leaves_the_epilogue():
    bias = normal(4)
    assert_close(
        ops.fused_matmul(normal(3, 0), normal(0, 4), [bias], fused_ops=["BiasAdd"]), np.tile(bias, (3, 1))
    )


@pytest.mark.parametrize("name", [row.name for row in ACTIVATIONS])
def test_activation_is_accurate_everywhere_and_keeps_nan(name):
    tiny = np.geomspace(1e-20, 1, 99)
    x = np.float32(
        [*np.linspace(-30, 30, 4001), *tiny, *-tiny, 0, 80, -80, 1e10, -1e10, np.inf, -np.inf, np.nan]
    )
    expected = reference.ACTIVATIONS[name](np.float64(x)).astype(np.float32)
    for columns in 1, 17:
        y = ops.fused_matmul(
            x[:, None], np.ones((1, columns), np.float32), activation=name, algorithm="tiles"
        )
        # Where the result is below 1e-6, the rounding of x itself is amplified.
        np.testing.assert_allclose(
            y[:, -1],
            expected,
            rtol=4e-6,
            atol=1e-10 if "Gelu" in name or name == "Erfc" else 1e-30 + 3e-7 * (name == "HardSwish"),
        )


@pytest.mark.parametrize("addend", [(), (5,), (1, 5), (3, 1), (3, 5), (2, 3, 5), (4, 1, 1)])
def test_addend_broadcasts(addend):
    a, b, c = normal(3, 4), normal(4, 5), normal(*addend)
    assert_close(ops.fused_matmul(a, b, residual=c, activation="tanh"), np.tanh(np.float64(a) @ b + c))


def test_steps_in_any_order():
    a, b, scale, offset, mean, variance, c = (
        normal(3, 4),
        normal(4, 5),
        *normal(3, 5),
        abs(normal(5)),
        normal(3, 5),
    )
    steps = ["LeakyRelu", "Mul", "FusedBatchNorm", "Add", "Relu"]
    y = ops.fused_matmul(
        a, b, [c, scale, offset, mean, variance, c], fused_ops=steps, epsilon=0.1, leakyrelu_alpha=0.3
    )
    product = np.float64(a) @ b
    scaled = np.maximum(product, 0.3 * product) * c
    assert_close(y, np.maximum((scaled - mean) / np.sqrt(variance + 0.1) * scale + offset + c, 0))


@pytest.mark.parametrize(
    ("equation", "left", "right"),
    [
        ("abc,cde->abde", (2, 7, 5), (5, 3, 9)),
        ("abcd,cde->abe", (2, 7, 3, 5), (3, 5, 20)),
        ("btnh,bsnh->bnts", (2, 7, 3, 5), (2, 19, 3, 5)),
        ("aecd,abcd->acbe", (2, 70, 3, 5), (2, 6, 3, 5)),
        ("bnts,bsnh->btnh", (2, 3, 7, 9), (2, 9, 3, 5)),
        ("abc,abd->cd", (30, 70, 9), (30, 70, 33)),
        ("ab,dcb->acd", (3, 4), (5, 6, 4)),
        ("...ij,...jk->...ik", (2, 1, 3, 4), (5, 4, 6)),
        ("ij,ij->i", (5, 7), (5, 7)),
        ("i,i->", (50,), (50,)),
        ("i,j->ij", (3,), (4,)),
        ("ii,ij->j", (3, 3), (3, 4)),
        ("ab,bc->c", (3, 4), (4, 5)),
        ("bij,bjk->bik", (0, 3, 4), (0, 4, 5)),
    ],
)
def test_einsum(equation, left, right):
    a, b = normal(*left), normal(*right)
    assert_close(
        ops.einsum(equation, a, b, activation="relu6"), np.clip(np.einsum(equation, np.float64(a), b), 0, 6)
    )


def test_batch_matmul_broadcasts_and_keeps_nan_to_its_row():
    a, b = normal(3, 1, 40, 9), normal(2, 33, 9)
    a[1, 0, 2, 3] = np.nan
    for y in by_every_algorithm(ops.batch_matmul, a, b, transpose_b=True, activation="relu"):
        assert_close(y, np.maximum(np.float64(a) @ b.swapaxes(1, 2), 0))


@pytest.mark.parametrize(("queries", "keys"), [(1, 1), (7, 13), (130, 300), (0, 4)])
@pytest.mark.parametrize("mask", ["none", "added", "padding", "causal"])
def test_attention(queries, keys, mask):
    q, k, v = normal(2, queries, 3, 20), normal(2, keys, 3, 20), normal(2, keys, 3, 70)
    shown = (normal(2, 1, 1, keys) > 0) | (np.arange(keys) == 0)
    bias = normal(3, queries, keys)
    arguments, added = {
        "none": ({}, 0),
        "added": ({"mask": bias}, bias),
        "padding": ({"mask": shown}, np.where(shown, 0, -np.inf)),
        "causal": ({"causal": True}, np.where(np.tri(queries, keys), 0, -np.inf)),
    }[mask]
    assert_close(ops.attention(q, k, v, **arguments), reference.attention(q, k, v, added))


def test_attention_keeps_nan_to_its_query():
    q, k, v = normal(3, 1, 5, 2, 4)
    q[0, 1, 0, 0] = np.nan
    assert_close(ops.attention(q, k, v), reference.attention(q, k, v))


def test_attention_memory_is_linear_in_the_sequence():
    spec = tf.TensorSpec([1, 32768, 1, 64])
    (algorithm,) = ops.algorithms(ops.attention, spec, spec, spec, threads=1)
    assert algorithm.scratch_bytes < 32768**2 * 4 / 100


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("spoiler", [1, np.inf, np.nan])
@pytest.mark.parametrize("every", [1000, 50, 5, 2])
def test_rows_of_zeros_still_meet_infinities(every, spoiler, precision):
    def whole(*shape):
        return np.rint(normal(*shape) * 9)

    gradient, w, x, bias = (
        whole(600, 150) * (np.arange(600) % every == 7)[:, None],
        whole(150, 70),
        whole(600, 90),
        whole(70),
    )
    w[101, 69] = w[40, 3] = x[300, 89] = x[451, 0] = spoiler
    with np.errstate(invalid="ignore"):
        expected = np.einsum("mk,kn->mn", gradient, w) + bias, np.einsum("km,kn->mn", x, gradient)
    np.testing.assert_array_equal(ops.fused_matmul(gradient, w, bias=bias, precision=precision), expected[0])
    np.testing.assert_array_equal(
        ops.fused_matmul(x, gradient, transpose_a=True, precision=precision), expected[1]
    )
