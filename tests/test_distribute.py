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
