"""The rules act on inferred shapes, so those must hold on every call."""

import numpy as np
import pytest
import tensorflow as tf

import tf_cpuopt
from tests.support import check, normal, recording, watching

W = normal(6, 6) / 3


def test_sizes_that_a_stock_shape_function_takes_for_equal():
    def function(x, crops):
        y = tf.transpose(tf.batch_to_space(x, [1, 2], crops), [0, 2, 1, 3])
        return tf.shape(y), tf.tanh(y)

    assert check(function, normal(2, 3, 4, 5), np.zeros((2, 2), np.int32), unknown=[0, 1, 2]).fired["tanh"]


def _with_its_shape(x):
    y = tf.tanh(tf.tile(x, [1, 2, 1][: len(x.shape)]))
    return y, tf.shape(y)


@pytest.mark.parametrize(
    "never",
    [
        lambda run, product: tf.cond(run, product, lambda: tf.zeros([])),
        lambda run, product: tf.while_loop(lambda _: run, lambda _: [product()], [tf.zeros([])])[0],
        lambda run, product: [product(), tf.zeros([])][1],
    ],
    ids=["branch", "loop", "unused"],
)
def test_a_node_that_does_not_run_says_nothing_about_sizes(never):
    def function(x, run):
        return never(run, lambda: tf.reduce_sum(x @ W)), *_with_its_shape(x)

    def expected(x, run):
        return 0, np.tanh(np.tile(x, [1, 2])), np.array([40, 18])

    assert check(function, normal(40, 9), False, unknown=[0, 1], reference=expected).fired["tanh"]


def test_a_size_that_is_required_of_one_axis_does_not_spread_to_another():
    def function(x, crops):
        y = tf.batch_to_space(x, [1, 2], crops)
        return y @ tf.cast(W, x.dtype), *_with_its_shape(y)

    assert check(function, normal(2, 4, 3), np.zeros((2, 2), np.int32), unknown=[0, 1, 2]).fired["tanh"]


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda x: tf.reduce_mean(x, [1], True), [2, 1, 4, 8]),
        (lambda x: tf_cpuopt.native.raw_ops.CpuoptAssemble(images=[x, x]), [2, 3, 4, 16]),
    ],
    ids=["reduce", "assemble"],
)
def test_an_input_of_unknown_rank_does_not_lend_its_shape_to_the_output(change, expected):
    @tf.function(input_signature=[tf.TensorSpec(None)], autograph=False)
    def function(x):
        y = change(x)
        return y, tf.shape(y), tf.ensure_shape(x, [2, 3, 4, 8])

    calls = tf_cpuopt.stats()["kernel_calls"]
    assert function(normal(2, 3, 4, 8))[1].numpy().tolist() == expected
    assert tf_cpuopt.stats()["kernel_calls"] > calls


def _of_unknown_sizes(function, *ranks):
    return tf.function(lambda *v: function(*v), [tf.TensorSpec([None] * n) for n in ranks], autograph=False)


def test_a_variable_that_grows_has_another_size_afterwards():
    cache = tf.Variable(normal(40, 9), shape=[None, 9])

    def function(x):
        longer = tf.tanh(tf.concat([cache, x], 0))
        cache.assign(longer)
        return tf.shape(longer)

    with watching() as rewrites:
        append = _of_unknown_sizes(function, 2)
        assert [append(normal(2, 9))[0] for _ in range(2)] == [42, 44]
    assert rewrites.fired["tanh"]


def test_the_items_of_a_list_may_differ_in_size():
    def function(x):
        items = tf.TensorArray(tf.float32, 2, infer_shape=False, element_shape=[None, 9])
        items = items.write(0, x[:1]).write(1, x)
        y = tf.tanh(items.read(0) + items.read(1))
        return y, tf.shape(y)

    with watching() as rewrites:
        assert _of_unknown_sizes(function, 2)(normal(40, 9))[1].numpy().tolist() == [40, 9]
    assert rewrites.fired["tanh"]


_STATE = tf.Variable(normal(30, 40))


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda x, y: tf.add_n([tf.tanh(x), y]), (1, 40)),
        (lambda x, y: tf.nn.bias_add(tf.tanh(x), y), (1,)),
        (lambda x, y: tf.raw_ops.ReluGrad(gradients=tf.tanh(x), features=y), (1, 40)),
        (lambda x, y: tf.raw_ops.EluGrad(gradients=tf.tanh(x), outputs=y), (1, 40)),
        (lambda x, y: tf.tanh(x) + tf.expand_dims(tf.squeeze(y, 0), 0), (30, 40)),
        (lambda x, y: (_STATE.assign_add(tf.tanh(y) * 2), tf.tanh(x)), (1, 40)),
    ],
    ids=["add_n", "bias", "relu_gradient", "elu_gradient", "squeeze", "update"],
)
def test_shapes_that_an_op_refuses_are_not_broadcast(function, shape):
    with recording() as rewrites, pytest.raises(tf.errors.InvalidArgumentError):
        _of_unknown_sizes(function, 2, len(shape))(normal(30, 40), normal(*shape))
    assert any(node.is_ours for node in rewrites.nodes)


def test_a_tensor_filled_in_the_shape_of_a_scalar_is_a_scalar():
    def function(x):
        total = tf.reduce_sum(tf.tanh(x))
        return tf.raw_ops.Fill(dims=tf.raw_ops.Shape(input=total), value=tf.ones([], x.dtype)) * total

    rewrites = check(function, normal(40, 9), skip=("broadcast_late", "times_one"))
    assert rewrites.only("Fill").output.shape == ()
