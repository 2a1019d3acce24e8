import itertools

import numpy as np
import pytest

from tests import reference
from tests.ops.test_contractions import by_every_algorithm
from tests.support import assert_close, normal
from tf_cpuopt import native, ops

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

BINARY = (
    "add subtract multiply divide maximum minimum equal not_equal less less_equal greater greater_equal"
).split()
SHAPES = [
    ((), ()),
    ((), (5,)),
    ((7, 1), (1, 9)),
    ((3, 5000), (5000,)),
    ((700, 3), (3,)),
    ((2, 1, 33, 1), (4, 1, 70)),
    ((0, 3), (1, 3)),
]


@pytest.mark.parametrize("name", BINARY)
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64])
def test_binary_ops_are_exact(name, dtype):
    integers = np.issubdtype(dtype, np.integer)
    special = (
        [np.iinfo(dtype).max, np.iinfo(dtype).min, 2**24 + 1, -1]
        if integers
        else [np.nan, np.inf, -np.inf, 0.1]
    )
    values, rng = np.array([*special, 0, 1, 3], dtype), np.random.default_rng(0)
    for left, right in SHAPES:
        x, y = np.asarray(rng.choice(values, left)), np.asarray(rng.choice(values, right))
        np.testing.assert_array_equal(
            getattr(ops, name)(x, y), np.asarray(getattr(np, name)(x, y)), strict=True
        )


@pytest.mark.parametrize("name", ["sum", "mean", "max", "min"])
@pytest.mark.parametrize("shape", [(3, 17, 5, 40), (2, 1, 20000), (9000, 3), (700, 1100), ()])
def test_reductions_over_any_axes(name, shape):
    x = normal(*shape) + 1
    for axes in (
        axes for count in range(len(shape) + 1) for axes in itertools.combinations(range(len(shape)), count)
    ):
        for keep in False, True:
            assert_close(
                getattr(ops, f"reduce_{name}")(x, axes, keep),
                getattr(np, name)(np.float64(x), axes, keepdims=keep),
            )


@pytest.mark.parametrize(
    ("name", "of_nothing"), [("sum", 0), ("mean", np.nan), ("max", -np.inf), ("min", np.inf)]
)
def test_reductions_of_nan_and_of_nothing(name, of_nothing):
    reduce, x = getattr(ops, f"reduce_{name}"), normal(40, 37)
    x[17, 35] = np.nan
    for axis in 0, 1:
        assert_close(reduce(x, axis), getattr(np, name)(x, axis))
    assert_close(reduce(normal(0, 3), 0), np.full(3, of_nothing, float))


def test_a_long_sum_keeps_its_digits():
    assert_close(ops.reduce_mean(np.full(30_000_000, 0.1, np.float32)), np.float64(np.float32(0.1)), 1e-6)


@pytest.mark.parametrize("shape", [(5, 6, 7), (3, 700, 19), (2, 3, 5000), (0, 3, 4), (40, 1, 1)])
def test_sums_of_a_program(shape):
    x, y = normal(*shape), normal(shape[-1])
    reductions = ["", "Sum 0 1", "Mean:keep 2", "Sum 1", "Sum 0", "Mean 0 1 2"]
    results = native.raw_ops.CpuoptElementwise(
        inputs=[x, y],
        Tout=[np.float32] * 6,
        program=["Sub 0 1", "Square 2"],
        results=[2, 2, 3, 3, 3, 3],
        reductions=reductions,
    )
    d = np.float64(x) - y
    for result, expected in zip(
        results,
        [d, d.sum((0, 1)), (d * d).mean(2, keepdims=True), (d * d).sum(1), (d * d).sum(0), (d * d).mean()],
        strict=True,
    ):
        assert_close(result, expected)


@pytest.mark.parametrize("shape", [(3, 37, 41, 20), (1, 5, 1, 3), (2, 0, 3, 4)])
def test_every_transpose(shape):
    x = normal(*shape)
    for perm in itertools.permutations(range(4)):
        for y in by_every_algorithm(ops.transpose, x, perm):
            np.testing.assert_array_equal(y, x.transpose(perm))


@pytest.mark.parametrize("length", [1, 7, 64, 5000])
def test_softmax(length):
    x = normal(6, length) * 30
    x[1, 0], x[2, -1], x[3], x[4, 0] = np.nan, np.inf, -np.inf, -np.inf
    assert_close(ops.softmax(x), reference.softmax(x))
    assert ops.softmax(x[:0]).shape == (0, length)


@pytest.mark.parametrize("mean", [0, 10000])
@pytest.mark.parametrize("shape", [(3, 5, 37), (2, 3, 5000)])
def test_layer_norm(shape, mean):
    x, scale, offset = normal(*shape) + np.float32(mean), normal(shape[-1]), normal(shape[-1])
    x[1, 1, 0] = np.nan
    assert_close(
        ops.layer_norm(x, scale, offset, epsilon=0.01), reference.standardize(x, -1, 0.01) * scale + offset
    )
    assert_close(
        ops.layer_norm(x, scale, axes=2, addend=x), reference.standardize(x + x, (1, 2), 1e-3) * scale
    )
    assert_close(
        ops.rms_norm(x, scale), x / np.sqrt(np.mean(np.float64(x) ** 2, -1, keepdims=True) + 1e-6) * scale
    )
    assert ops.layer_norm(x[:0]).shape == (0, *shape[1:])


@pytest.mark.parametrize("mean", [0, 10000])
@pytest.mark.parametrize(("shape", "groups"), [((3, 37, 41, 18), 3), ((3, 5, 6, 7, 20), 20), ((3, 12), 2)])
def test_group_and_instance_norm(shape, groups, mean):
    x, scale, offset = normal(*shape) + np.float32(mean), normal(shape[-1]), normal(shape[-1])
    x[1].flat[0] = np.nan
    expected = reference.group_norm(x, groups, 0.01) * scale + offset
    assert_close(ops.group_norm(x, scale, offset, groups=groups, epsilon=0.01), expected)
    if groups == shape[-1]:
        y = ops.fused_instance_norm(
            np.moveaxis(x, -1, 1), scale, offset, epsilon=0.01, data_format="NCDHW", activation="relu"
        )
        assert_close(y, np.moveaxis(np.maximum(expected, 0), -1, 1))


def test_batch_norm():
    x, scale, offset, mean, variance = normal(2, 5, 7), *normal(3, 7), abs(normal(7))
    x[0, 0, 0] = np.nan
    assert_close(
        ops.batch_norm(x, scale, offset, mean, variance),
        (x - mean) / np.sqrt(variance + 1e-3) * scale + offset,
    )
