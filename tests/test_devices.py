from tests.support import succeeds


def test_nodes_on_a_device_of_another_type_stay_stock():
    # XLA_CPU stands in for a GPU: it is the only other type of device that every machine has.
    code = """
        import tensorflow as tf
        from tests.support import assert_close, normal, watching
        a, b = normal(2, 40, 40)

        @tf.function
        def both(a, b):
            with tf.device("/device:XLA_CPU:0"):
                elsewhere = tf.nn.relu(a @ b)
            with tf.device("/device:CPU:0"):
                return tf.tanh(elsewhere @ b)

        with watching() as rewrites:
            assert_close(both(a, b), tf.tanh((a @ b).clip(0) @ b), 1e-4)
        assert "XLA_CPU" in rewrites.only("MatMul").device and "XLA_CPU" in rewrites.only("Relu").device
        assert rewrites.only("CpuoptEinsum").device.endswith("/device:CPU:0")
    """
    succeeds(code, TF_XLA_FLAGS="--tf_xla_enable_xla_devices")
