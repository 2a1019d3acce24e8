"""One step's gradients and updates, against stock kernels in float64."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from tests.support import assert_close, check, normal, stock, traced, watching

both = pytest.mark.parametrize("library", [keras, tf_keras], ids=["keras", "tf_keras"])


def convnet(k, x, dtype):
    y = k.ReLU(6.0, dtype=dtype)(
        k.BatchNormalization(dtype=dtype)(k.Conv2D(16, 3, padding="same", use_bias=False, dtype=dtype)(x))
    )
    z = k.BatchNormalization(dtype=dtype)(
        k.DepthwiseConv2D(3, use_bias=False, dtype=dtype)(k.ZeroPadding2D(((0, 2), (1, 1)), dtype=dtype)(y))
    )
    y = k.Conv2D(8, 3, 2, activation="swish", dtype=dtype)(k.MaxPooling2D(dtype=dtype)(y + z))
    return k.GlobalAveragePooling2D(dtype=dtype)(
        k.GroupNormalization(2, dtype=dtype)(k.Conv2DTranspose(8, 2, 2, dtype=dtype)(y)) ** 3
    )


def encoder(k, x, dtype):
    x = k.Reshape((-1, 16), dtype=dtype)(x)
    x = k.LayerNormalization(epsilon=1e-6, dtype=dtype)(
        x + k.MultiHeadAttention(2, 8, use_bias=False, dtype=dtype)(x, x)
    )
    return k.Dense(16, "sigmoid", dtype=dtype)(k.Dense(40, "gelu", dtype=dtype)(x))


@both
@pytest.mark.parametrize("network", [convnet, encoder])
@pytest.mark.parametrize("unknown", [(), (0,)])
def test_gradients_and_moving_averages(library, network, unknown):
    def build(dtype):
        image = library.Input((12, 12, 4), dtype=dtype)
        return library.Model(image, network(library.layers, image, dtype))

    def step(model, x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.sin(model(x, training=True)))
        return tape.gradient(loss, model.trainable_variables)

    narrow, x = build("float32"), normal(5, 12, 12, 4) + 1
    with stock():
        wide = build("float64")
        wide.set_weights(narrow.get_weights())
    rewrites = check(
        lambda x: step(narrow, x),
        x,
        reference=lambda x: traced(lambda x: step(wide, x), x)(x),
        unknown=unknown,
        tolerance=1e-4,
    )
    for actual, expected in zip(narrow.get_weights(), wide.get_weights(), strict=True):
        assert_close(actual, expected)
    assert not {
        "Sum",
        "BroadcastGradientArgs",
        "Conv2DBackpropFilter",
        "FusedBatchNormGradV3",
        "ReluGrad",
        "Pad",
        "Slice",
    } & set(rewrites.ops)


OPTIMIZERS = {
    "adam": lambda o: o.Adam(0.1, amsgrad=True),
    "adamw": lambda o: o.AdamW(0.1, weight_decay=0.3, clipvalue=0.5),
    "sgd": lambda o: o.SGD(0.1, momentum=0.9, nesterov=True, global_clipnorm=1.0),
    "rmsprop": lambda o: o.RMSprop(0.1, momentum=0.5, centered=True),
    "lion": lambda o: o.Lion(0.1),
    "adagrad": lambda o: o.Adagrad(0.1),
}


@both
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_optimizer(library, name):
    start, gradients = normal(70, 90), normal(4, 70, 90)

    def train():
        variable, optimizer = tf.Variable(start), OPTIMIZERS[name](library.optimizers)
        optimizer.build([variable])
        step = traced(lambda g: (optimizer.apply_gradients([(g, variable)]), None)[1], start)
        before = variable.read_value()
        for gradient in gradients:
            step(gradient)
        np.testing.assert_array_equal(before, start)
        return variable.numpy()

    with stock():
        expected = train()
    with watching() as rewrites:
        assert_close(train(), expected)
    assert rewrites.fired["updates"]


def test_an_update_keeps_what_is_read_between_its_assignments():
    a, b = tf.Variable(np.ones(300, np.float32)), tf.Variable(np.full(300, 2, np.float32))

    def swap(x):
        old_a, old_b = a + 0, b.read_value()
        a.assign(old_b)
        between = a * x
        b.assign(old_a)
        a.assign_add(b * x)
        return between

    x = normal(300)
    assert check(swap, x, reference=lambda x: 2 * x).fired["updates"]
    assert_close(a, 2 + x)
    assert_close(b, np.ones(300))


def test_dropout_draws_tensorflows_own_numbers():
    def function(x):
        return tf.gradients(tf.nn.experimental.stateless_dropout(x, 0.3, [1, 2]) ** 2, x)[0]

    x = normal(40, 50)
    with stock():
        expected = traced(function, x)(x)
    assert check(function, x, reference=lambda _: expected, unknown=[0]).fired["elementwise"]
