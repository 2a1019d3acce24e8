import contextlib
import json
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from tests.support import succeeds


def test_two_logical_cpus_give_the_result_of_one():
    succeeds("""
        import numpy as np, tensorflow as tf, tf_cpuopt
        from tests import reference
        from tests.support import assert_close, normal
        (cpu,) = tf.config.list_physical_devices("CPU")
        tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
        strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
        x, start = normal(2, 3, 9, 9, 4), normal(3, 3, 4, 8)
        with strategy.scope():
            w = tf.Variable(start, aggregation=tf.VariableAggregation.SUM)

        def step():
            image = tf.gather(x, tf.distribute.get_replica_context().replica_id_in_sync_group)
            with tf.GradientTape() as tape:
                loss = tf.nn.l2_loss(tf.nn.conv2d(image, w, 1, "SAME"))
            w.assign_sub(tape.gradient(loss, w))

        tf.function(lambda: strategy.run(step))()
        assert tf_cpuopt.stats()["kernel_calls"] >= 4
        images = x.reshape(6, 9, 9, 4)
        y = reference.conv(images, start, padding="SAME")
        for copy in w.values:
            assert_close(copy, start - reference.conv_filter_gradient(images, start.shape, y, padding="SAME"))
    """)


WORKER = """
    import sys, numpy as np, tensorflow as tf, tf_cpuopt
    from tests import reference
    from tests.support import assert_close, normal
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    x, start = normal(2, 3, 9, 9, 4), normal(3, 3, 4, 8)
    with strategy.scope():
        w = tf.Variable(start, aggregation=tf.VariableAggregation.SUM)

    def step():
        with tf.GradientTape() as tape:
            loss = tf.nn.l2_loss(tf.nn.conv2d(x[strategy.cluster_resolver.task_id], w * 1.5, 1, "SAME"))
        w.assign_sub(tape.gradient(loss, w))

    tf.function(lambda: strategy.run(step))()
    assert tf_cpuopt.stats()["kernel_calls"] >= 2
    images = x.reshape(6, 9, 9, 4)
    y = reference.conv(images, start, padding="SAME")
    assert_close(w, start - 2.25 * reference.conv_filter_gradient(images, start.shape, y, padding="SAME"))
"""


def loopback_addresses(count):
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"localhost:{each.getsockname()[1]}" for each in sockets]


def test_two_workers_give_the_result_of_one():
    cluster = {"worker": loopback_addresses(2)}

    def work(index):
        succeeds(
            WORKER, TF_CONFIG=json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
        )

    with ThreadPoolExecutor() as workers:
        list(workers.map(work, range(2)))


def test_nodes_on_a_worker_without_the_library_stay_stock():
    (address,) = loopback_addresses(1)
    serve = f"import tensorflow as tf; tf.distribute.Server({{'worker': ['{address}']}}).join()"
    code = """
        import sys, tensorflow as tf, tf_cpuopt
        from tests.support import assert_close, normal, watching
        tf.config.experimental_connect_to_host(sys.argv[1])
        a, b = normal(2, 40, 40)

        @tf.function
        def both(a, b):
            with tf.device("/job:worker/task:0/cpu:0"):
                remote = tf.nn.relu(a @ b)
            with tf.device("/job:localhost/cpu:0"):
                return tf.tanh(remote @ b)

        with watching() as rewrites:
            assert_close(both(a, b), tf.tanh((a @ b).clip(0) @ b), 1e-4)
        assert rewrites.ops["MatMul"] == rewrites.ops["CpuoptEinsum"] == 1
    """
    with subprocess.Popen([sys.executable, "-c", serve]) as worker:
        try:
            succeeds(code, address)
        finally:
            worker.kill()
