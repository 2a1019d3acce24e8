"""Every way in which TensorFlow runs a graph, and what a rewrite must keep."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.ops import control_flow_util, control_flow_util_v2

import tf_cpuopt
from tests import reference
from tests.support import assert_close, check, normal, stock, traced, watching

X, W = normal(6, 6) / 3, normal(6, 6) / 3


def layer(x, w):
    return tf.tanh(x @ w + 1)


def expected_layer(x, w):
    return np.tanh(np.float64(x) @ w + 1)


@pytest.fixture(params=["lowered", "functional"])
def control_flow(request, monkeypatch):
    monkeypatch.setattr(
        control_flow_util_v2, "_DISABLE_LOWER_USING_SWITCH_MERGE", request.param == "functional"
    )


@pytest.mark.usefixtures("control_flow")
@pytest.mark.parametrize("count", [0, 3])
def test_loop_with_a_branch(count):
    def function(x, w, count):
        def body(i, y):
            z = tf.reshape(layer(y, w), [-1, 2, 3, 1]) * tf.constant([2.0], x.dtype)
            return i + 1, tf.cond(i % 2 == 0, lambda: tf.reshape(z, tf.shape(y)), lambda: layer(y, y))

        return tf.while_loop(lambda i, _: i < count, body, (0, x))[1] @ w

    assert check(function, X, W, np.int32(count)).fired["fuse_epilogue"] == 2


@pytest.mark.usefixtures("control_flow")
def test_a_branch_that_is_not_taken_does_not_run():
    def function(x, w, taken):
        return tf.cond(taken, lambda: x[:, : tf.cast(taken, tf.int32)] @ w, lambda: x @ w)

    assert check(function, X, W, False, unknown=[0, 1]).fired["matmul"] == 2


def test_a_variable_written_inside_a_loop_is_read_anew():
    w = tf.Variable(W)

    def function(x):
        def body(i, y):
            y = y @ w
            w.assign_add(y)
            return i + 1, y

        return tf.while_loop(lambda i, _: i < 3, body, (0, x))[1]

    def expected(x):
        weights = np.float64(W)
        for _ in range(3):
            weights = weights + (x := x @ weights)
        return x

    assert check(function, X, reference=expected).fired["matmul"]


def test_nested_functions():
    inner = tf.function(lambda x, w: x @ w)
    assert check(lambda x, w: tf.nn.relu(inner(x, w)), X, W).only("CpuoptEinsum").attrs["fused_ops"] == (
        "Relu",
    )


def test_a_check_on_an_absorbed_node_still_guards_the_result():
    def function(x, w):
        with tf.control_dependencies([tf.debugging.Assert(x[0, 0] < 100, ["too large"])]):
            y = x @ w
        return tf.nn.relu(y)

    assert [control.op for control in check(function, X, W).only("CpuoptEinsum").controls] == ["Assert"]
    with pytest.raises(tf.errors.InvalidArgumentError, match="too large"):
        traced(function, X, W)(X + 200, W)


def test_a_node_that_another_waits_for_is_kept():
    count = tf.Variable(0)

    def function(x, w):
        y = x @ w
        with tf.control_dependencies([y]):
            count.assign_add(1)
        return tf.nn.relu(y)

    product = check(function, X, W).only("CpuoptEinsum")
    assert product.attrs["fused_ops"] == () and product.followers and count == 2


def test_jit_compiled_functions_are_left_to_xla():
    compiled = tf.function(lambda x, w: layer(x, w), jit_compile=True)
    x, w, calls = tf.constant(X), tf.constant(W), tf_cpuopt.stats()["kernel_calls"]
    assert_close(compiled(x, w), expected_layer(X, W))
    assert tf_cpuopt.stats()["kernel_calls"] == calls
    assert check(lambda x, w: compiled(x, w) @ w, X, W).fired["matmul"] == 1


def test_other_types_are_left():
    assert not check(layer, np.float64(X), np.float64(W)).fired


@pytest.mark.parametrize("use_resource", [False, True])
def test_session_with_fed_and_fetched_intermediates(use_resource):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        x = tf.compat.v1.placeholder(tf.float32, [None, 6])
        w = tf.compat.v1.get_variable("w", initializer=W, use_resource=use_resource)
        product = x @ w
        y = tf.nn.relu(tf.nn.bias_add(product, np.ones(6, np.float32)))
        session.run(w.initializer)
        with watching() as rewrites:
            assert_close(session.run(y, {x: X}), np.maximum(X @ W + 1, 0))
        assert rewrites.only("CpuoptEinsum").attrs["fused_ops"] == ("BiasAdd", "Relu")
        assert_close(session.run([y, product], {x: X})[1], X @ W)
        assert_close(session.run(y, {product: X}), np.maximum(X + 1, 0))
        session.run(w.assign_add(W))
        assert_close(session.run(y, {x: X}), np.maximum(X @ (2 * W) + 1, 0))


def test_session_convolution_with_batch_norm():
    image, taps, vectors = normal(2, 7, 7, 3), normal(3, 3, 3, 4), [*normal(3, 4), abs(normal(4))]
    with tf.Graph().as_default(), tf.compat.v1.Session() as session, watching() as rewrites:
        x = tf.compat.v1.placeholder(tf.float32, [None, 7, 7, 3])
        y = tf.compat.v1.nn.fused_batch_norm(tf.nn.conv2d(x, taps, 1, "SAME"), *vectors, is_training=False)[0]
        result = session.run(tf.nn.relu6(y), {x: image})
    scale, offset, mean, variance = vectors
    assert_close(
        result,
        np.clip(
            (reference.conv(image, taps, padding="SAME") - mean) / np.sqrt(variance + 1e-3) * scale + offset,
            0,
            6,
        ),
    )
    assert rewrites.computing() == ["CpuoptFusedConv"]


def test_what_is_saved_stays_stock(tmp_path):
    module = tf.Module()
    module.w = tf.Variable(W)
    module.run = traced(lambda x: layer(x, module.w), X)
    module.run(X)
    tf.saved_model.save(module, str(tmp_path))
    assert b"Cpuopt" not in (tmp_path / "saved_model.pb").read_bytes()
    loaded = tf.saved_model.load(str(tmp_path))
    with watching() as rewrites:
        assert_close(loaded.run(X), expected_layer(X, W))
    assert rewrites.fired["fuse_epilogue"]


def test_disable_applies_to_graphs_instantiated_afterwards():
    def calls_of(function):
        before = tf_cpuopt.stats()["kernel_calls"]
        assert_close(function(X, W), expected_layer(X, W))
        return tf_cpuopt.stats()["kernel_calls"] - before

    earlier = traced(layer, X, W)
    assert calls_of(earlier) == 1
    tf_cpuopt.disable()
    try:
        assert (calls_of(earlier), calls_of(traced(layer, X, W))) == (1, 0)
    finally:
        tf_cpuopt.enable()
    assert calls_of(traced(layer, X, W)) == 1


def test_input_pipelines_are_left():
    dataset = tf.data.Dataset.from_tensors(X).map(lambda x: layer(x, W))
    calls = tf_cpuopt.stats()["kernel_calls"]
    assert_close(next(iter(dataset)), expected_layer(X, W))
    assert tf_cpuopt.stats()["kernel_calls"] == calls


def test_a_long_chain_neither_overflows_the_stack_nor_changes():
    def function(x):
        for _ in range(1500):
            x = tf.maximum(x, -1) + 0.5
        return x

    x = normal(300)
    with stock():
        expected = traced(function, x)(x)
    assert check(function, x, reference=lambda _: expected, tolerance=0).ops["CpuoptElementwise"] < 100


def test_a_sessions_target_runs_although_nothing_reads_it():
    with tf.Graph().as_default(), tf.compat.v1.Session() as session, watching() as rewrites:
        x, index = tf.compat.v1.placeholder(tf.float32, [6, 6]), tf.compat.v1.placeholder(tf.int32)
        with pytest.raises(tf.errors.InvalidArgumentError, match="not in"):
            session.run([x @ x, tf.gather(x, index).op], {x: X, index: 9})
    assert rewrites.fired["matmul"]


@pytest.mark.parametrize("taken", [False, True])
def test_a_shape_inside_a_branch_stays_inside_it(taken):
    def function(x, taken):
        def size(count):
            return lambda: tf.raw_ops.Shape(input=tf.sin(tf.fill([count], 1.0)))

        return x @ x, tf.cond(taken, size(50), size(70))

    assert check(function, X, taken).fired["matmul"]


@pytest.mark.parametrize(
    "flow",
    [
        lambda n, doubled: tf.cond(n > 0, lambda: doubled(n), lambda: n),
        lambda n, doubled: tf.switch_case(n - 2, [lambda: n, lambda: doubled(n), lambda: -n]),
        lambda n, doubled: tf.while_loop(lambda n: n < 5, lambda n: [doubled(n)], [n])[0],
    ],
    ids=["cond", "switch_case", "while_loop"],
)
def test_a_branch_runs_when_grappler_rewrites_its_first_node(flow):
    x = normal(40, 40)
    rewrites = check(
        lambda x, n: (x @ x, flow(n, lambda n: n + n)), x, np.int32(3), reference=lambda x, n: (x @ x, 6)
    )
    assert any(node.is_ours for node in rewrites.nodes)


def test_the_invariants_of_a_loop_that_is_not_entered_are_not_computed(monkeypatch):
    monkeypatch.setattr(control_flow_util, "ENABLE_CONTROL_FLOW_V2", False)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session, watching() as rewrites:
        x, n = tf.compat.v1.placeholder(tf.float32, [6, 6]), tf.compat.v1.placeholder(tf.int32, [])
        count = tf.while_loop(lambda i: i < n, lambda i: i + n // n, [0])
        assert session.run([count, x @ x], {x: X, n: 0})[0] == [0]
    assert rewrites.fired["matmul"]


def test_a_sessions_loop_that_is_not_lowered(monkeypatch):
    monkeypatch.setattr(control_flow_util_v2, "_DISABLE_LOWER_USING_SWITCH_MERGE", True)
    config = tf.compat.v1.ConfigProto(graph_options={"rewrite_options": {"disable_meta_optimizer": True}})
    with tf.Graph().as_default(), tf.compat.v1.Session(config=config) as session, watching() as rewrites:
        x = tf.compat.v1.placeholder(tf.float32, [6, 6])
        y = tf.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, layer(y, W)), (0, x))[1]
        assert_close(session.run(y, {x: X}), expected_layer(expected_layer(X, W), W))
    assert rewrites.ops["StatelessWhile"] and rewrites.ops["CpuoptEinsum"]
