"""Shapes that could be assumed and not known, by us or by Grappler after us."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.ops import control_flow_util_v2

import tf_cpuopt
from tests.support import assert_close, check, normal, stock, traced, watching
from tf_cpuopt.graph import verify
from tf_cpuopt.graph.ir import FLOAT, Graph, Node, Value
from tf_cpuopt.rewrite.driver import Remapper, Sweep
from tf_cpuopt.rewrite.pattern import op
from tf_cpuopt.rewrite.rule import rule


def layer_norm(x):
    mean, variance = tf.nn.moments(x, [-1], keepdims=True)
    return (x - mean) * tf.math.rsqrt(variance + 0.1)


@pytest.mark.parametrize("layer", [lambda x, w: x @ w, lambda x, w: layer_norm(x @ w)])
@pytest.mark.parametrize("pick", [np.s_[:, 2], np.s_[0], np.s_[:, :, 2]])
def test_a_slice_after_a_bias_that_adds_an_axis(layer, pick):
    assert check(
        lambda x, w, b: (layer(x, w) + b)[pick], normal(5, 8), normal(8, 20), normal(1, 1, 20)
    ).fired["fuse_add"]


@pytest.mark.parametrize("layer", [lambda x, w: x @ w, lambda x, w: layer_norm(x @ w)])
@pytest.mark.parametrize("tokens", [1, 7])
def test_a_slice_after_an_addend_that_may_stretch_an_unknown_size(layer, tokens):
    inputs = normal(2, tokens, 8), normal(8, 20), normal(2, 7, 20)
    assert check(lambda x, w, p: (layer(x, w) + p)[:, 3], *inputs, unknown=[1]).fired["fuse_add"]


@pytest.mark.parametrize(
    "split",
    [
        lambda x: tf.dynamic_partition(x, tf.minimum(tf.range(tf.shape(x)[0]), 1), 2),
        lambda x: tf.split(x, tf.stack([tf.shape(x)[0] // 40, 39]), num=2),
    ],
)
def test_outputs_that_one_shape_function_gives_the_same_unknown_size(split):
    def function(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            anchor, others = split(x)
            loss = tf.reduce_sum(tf.tanh(anchor * others))
        return tape.gradient(loss, x), tf.shape(anchor), tf.shape(others)

    check(function, normal(40, 512) / 4, unknown=[0])


@pytest.mark.parametrize("narrow", [tf.matmul, lambda x, w: tf.raw_ops.SparseMatMul(a=x, b=w)])
def test_what_a_branch_requires_says_nothing_outside_it(narrow):
    def function(x, few, many):
        y = tf.cond(tf.shape(x)[1] > 4, lambda: x @ many, lambda: narrow(x, few))
        return y, tf.shape(x)

    inputs = normal(3, 8), normal(4, 5), normal(8, 5)
    check(function, *inputs, unknown=[1], reference=lambda x, _, many: (x @ many, np.int32([3, 8])))


def test_a_product_that_is_only_measured_still_raises():
    x = normal(3, 8)
    function = traced(lambda x: (tf.shape(x @ normal(5, 4)), tf.tanh(x * 2 + 1)), x, unknown=[0, 1])
    with watching(), pytest.raises(tf.errors.InvalidArgumentError):
        function(x)


@pytest.mark.parametrize("axes", [[2, 1], [-1, 1], [-3, -1]])
def test_a_reduction_by_hand_over_axes_in_any_order(axes):
    rewrites = check(
        lambda x: tf_cpuopt.ops.reduce_sum(x * x, axes),
        normal(16, 32, 64),
        reference=lambda x: (x * x).sum(tuple(axes)),
    )
    assert rewrites.fired["sort_axes"] and rewrites.only("CpuoptElementwise").attrs["reductions"]


@pytest.mark.parametrize("assign", ["assign_add", "assign_sub"])
def test_an_update_of_another_shape_is_refused(assign):
    w = tf.Variable(start := normal(32, 32), shape=tf.TensorShape(None))
    with pytest.raises(tf.errors.InvalidArgumentError):
        traced(lambda step: (getattr(w, assign)(step * 2, read_value=False), step)[1], start[0])(start[0])
    np.testing.assert_array_equal(w.value(), start)


def test_a_three_dimensional_pool_under_an_outer_tape_shares_its_gradient_as_stock_does():
    def gradient():
        x = tf.ones((1, 4, 4, 4, 2))
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = traced(lambda x: tf.nn.max_pool3d(x, 2, 2, "VALID"), x)(x)
        return tape.gradient(y, x)

    with stock():
        expected = gradient()
    with watching():
        assert_close(gradient(), expected)


@pytest.mark.parametrize(
    "after",
    [
        lambda y: tf.stack([y, y], 1),
        lambda y: tf.reshape(tf.tile(tf.reshape(y, [4, 8, 1, 16, 1, 7]), [1, 1, 2, 1, 2, 1]), [4, 16, 32, 7]),
    ],
)
def test_grappler_reads_the_right_output_of_a_node_of_ours(after):
    first, second = normal(24, 7), normal(24, 7)

    def function(x):
        return x @ first.astype(x.dtype.as_numpy_dtype), after(x @ second.astype(x.dtype.as_numpy_dtype))

    assert check(function, normal(4, 8, 16, 24)).fired["projections"]


def test_a_transpose_of_an_unknown_rank_does_not_sink_for_ever():
    def function(x, y):
        x = tf.reshape(x, tf.shape(x)[: tf.cast(y[0, 0, 0, 0] * 0, tf.int32) + 4])
        return tf.transpose(tf.transpose(x, [3, 1, 2, 0]), [3, 1, 2, 0]) - y

    check(function, normal(4, 4, 4, 4), normal(1, 4, 4, 1))


def _one_node():
    graph, node = Graph(), Node("x", "Const", "")
    node.attrs, node.outputs = {"dtype": FLOAT}, [Value(node, 0, FLOAT, (2,))]
    kept = Node("y", "_Retval", "")
    kept.attrs, kept.inputs = {"T": FLOAT}, [node.output]
    graph.add(node), graph.add(kept)
    return graph, node, kept


def test_rules_that_do_not_settle_are_stopped_and_the_verifier_says_so():
    @rule(op.Const)
    def restless(b):
        return b.constant([1, 2], FLOAT)

    remapper = Remapper([Sweep([restless])])
    remapper.run(_one_node()[0])
    remapper.verifies = True
    with pytest.raises(verify.MalformedGraphError, match="restless"):
        remapper.run(_one_node()[0])


@pytest.mark.parametrize(
    ("spoil", "fault"),
    [
        (lambda graph, node, kept: graph.nodes.pop(node), "gone"),
        (lambda graph, node, kept: node.output.users.clear(), "users"),
        (lambda graph, node, kept: kept.attrs.update(T=3), "types"),
        (lambda graph, node, kept: graph.add_controls(node, [kept]), "cycle"),
        (lambda graph, node, kept: verify.replacement(node.output, Value(node, 0, FLOAT, (3,))), "shape"),
    ],
)
def test_the_verifier_finds(spoil, fault):
    verify.graph((parts := _one_node())[0])
    with pytest.raises(verify.MalformedGraphError, match=fault):
        spoil(*parts)
        verify.graph(parts[0])


def test_a_cross_entropy_whose_labels_broadcast_keeps_its_batch():
    def function(logits, labels):
        loss = tf.raw_ops.SoftmaxCrossEntropyWithLogits(features=logits, labels=labels).loss
        return tf.raw_ops.Shape(input=loss), loss * 2

    labels = np.eye(5, dtype=np.float32)[:1]
    assert check(function, normal(300, 5), labels, unknown=[0]).fired["cross_entropy"]


@pytest.mark.parametrize(
    "choose",
    [lambda n, *branches: tf.cond(n == 0, *branches), lambda n, *branches: tf.switch_case(n, branches)],
)
def test_a_gradient_does_not_give_a_conditional_the_shape_of_its_first_branch(choose, monkeypatch):
    monkeypatch.setattr(control_flow_util_v2, "_DISABLE_LOWER_USING_SWITCH_MERGE", True)

    def function(x, n):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = choose(n, lambda: tf.tanh(x[:, :1] * 2), lambda: tf.sin(x * 2))
            total = tf.transpose(tf.reduce_sum(y, 2))
        return total, tf.shape(total), tape.gradient(total, x)

    def reference(x, _):
        return np.sin(x * 2).sum(2).T, np.int32([6, 16]), 2 * np.cos(x * 2)

    check(function, normal(16, 6, 32), np.int32(1), reference=reference)


def test_a_transpose_and_a_concatenation_of_thin_parts_do_not_chase_each_other():
    def function(x, y):
        return tf.tanh(tf.concat([tf.transpose(x, [2, 1, 0]), y], 0) * 2)

    assert check(function, normal(32, 16, 1), normal(1, 16, 32), unknown=[1]).fired["transpose"]


@pytest.mark.parametrize(("rows", "depth"), [(1, 1), (1, 64), (8, 64), (1, 3000)])
def test_products_that_cancel_give_zero(rows, depth):
    x, w = normal(rows, depth), normal(depth, 64)
    with watching() as rewrites:
        total = traced(lambda x, y, w: x @ w + y @ w, x, x, w)(x, -x, w)
    assert rewrites.fired["fuse_add"]
    assert not total.numpy().any()
