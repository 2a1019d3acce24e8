"""Sessions and run options."""

import threading

import numpy as np
import pytest
import tensorflow as tf

from tests import reference
from tests.support import assert_close, normal, succeeds, traced, watching

v1 = tf.compat.v1


@pytest.fixture
def session():
    with tf.Graph().as_default(), v1.Session() as session:
        yield session


def test_each_fetch_set_gets_its_own_update(session):
    expected = np.ones((64, 64), np.float32)
    w = tf.Variable(expected)
    change = tf.tanh(w * 3) * 0.5
    step = w.assign_add(change - w * 0.25, read_value=False)
    session.run(w.initializer)
    with watching() as rewrites:
        for fetches in step, [step, change], step:
            session.run(fetches)
            expected = expected * 0.75 + np.tanh(expected * 3) / 2
            assert_close(session.run(w), expected)
    assert rewrites.ops["CpuoptUpdate"] == 2


def test_each_fetch_set_gets_its_own_loop_bodies(session):
    x = normal(32, 32) / 6
    w, fed = tf.Variable(x), v1.placeholder(tf.float32, x.shape)
    body = tf.function(
        lambda y: tf.while_loop(lambda *_: True, lambda y: [y @ w], [y], maximum_iterations=2)[0]
    )
    first, second = body(fed), body(fed * 2)
    session.run(w.initializer)
    for fetches, factors in ([first, second], [1, 2]), ([second], [2]), ([first], [1]):
        assert_close(session.run(fetches, {fed: x}), [factor * np.float64(x) @ x @ x for factor in factors])


def test_a_seeded_generator_goes_on_across_fetch_sets(session):
    drawn = tf.random.uniform([300], seed=1)
    draws = [session.run(drawn), session.run(drawn * 2) / 2, session.run(drawn)]
    assert len({draw.tobytes() for draw in draws}) == 3


def test_a_partial_run_gives_a_value_before_the_next_is_fed(session):
    x, (a, b) = normal(64, 64), (v1.placeholder(tf.float32, [64, 64]) for _ in range(2))
    first = tf.tanh(a * 2)
    second = first * b + 1
    handle = session.partial_run_setup([first, second], [a, b])
    assert_close(session.partial_run(handle, first, {a: x}), np.tanh(2 * x))
    assert_close(session.partial_run(handle, second, {b: x}), np.tanh(2 * x) * x + 1)


def test_the_run_handler_pool(session):
    x, w, fed = normal(4, 24, 24, 32), normal(3, 3, 32, 32), v1.placeholder(tf.float32)
    y, options = tf.nn.conv2d(fed, w, 1, "SAME"), v1.RunOptions(experimental={"use_run_handler_pool": True})
    with watching():
        results = [session.run(y, {fed: x}, options) for _ in range(40)]
    assert_close(results, [reference.conv(x, w, padding="SAME")] * 40)


def test_no_pass_joins_work_from_before_a_queue_with_work_after_it():
    x = normal(64, 64)
    asked, answered = (tf.queue.FIFOQueue(1, tf.float32, [x.shape]) for _ in range(2))
    server = threading.Thread(target=lambda: answered.enqueue(asked.dequeue() + 1), daemon=True)

    def function(x):
        hidden = tf.sin(tf.cos(x))
        asked.enqueue(tf.tanh(hidden * 2))
        return tf.tanh(hidden * answered.dequeue())

    server.start()
    with watching():
        hidden = np.sin(np.cos(x))
        assert_close(traced(function, x)(x), np.tanh(hidden * (np.tanh(hidden * 2) + 1)))


def test_a_graph_that_tensorflow_caches_on_disk_is_stock(tmp_path):
    code = """
        import sys, tensorflow as tf, tf_cpuopt
        # Only a function that takes three seconds to optimize is cached.
        @tf.function(autograph=False)
        def slow(x):
            y = x
            for _ in range(int(sys.argv[1])):
                y = tf.sin(y @ x)
            return y
        slow(tf.eye(32))
        print(tf_cpuopt.stats()["kernel_calls"] > 0)
    """
    for depth in 1000, 4000, 16000:
        assert succeeds(code, depth, TF_GRAPH_CACHING=str(tmp_path)).stdout == "True\n"
        if cached := list(tmp_path.iterdir()):
            break
    assert cached and not any(b"Cpuopt" in file.read_bytes() for file in cached)
    assert succeeds(code, depth, TF_GRAPH_CACHING=str(tmp_path)).stdout == "True\n"
    assert succeeds(code, depth, TF_GRAPH_CACHING=str(tmp_path), TF_CPUOPT="0").stdout == "False\n"
