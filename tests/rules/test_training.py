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


@pytest.mark.parametrize("shape", [(1, 1), (0, 5), (33, 10), (7, 3001)])
@pytest.mark.parametrize("sparse", [False, True])
def test_cross_entropy(shape, sparse):
    def function(logits, labels):
        op = (
            tf.nn.sparse_softmax_cross_entropy_with_logits
            if sparse
            else tf.nn.softmax_cross_entropy_with_logits
        )
        loss = op(labels, logits)
        return loss, tf.gradients(loss, logits)[0]

    logits = normal(*shape) * 30 + 1000
    logits[1:2, -1] = np.nan
    labels = np.arange(shape[0]) % shape[1] if sparse else abs(normal(*shape))
    assert check(function, logits, labels).fired["cross_entropy"]


@pytest.mark.parametrize(
    "shapes", [[(1, 4), (3, 4)], [(3, 4), (1, 4)], [(3, 4), (3, 1)], [(3, 1), (1, 4)]], ids=str
)
def test_dense_labels_broadcast_though_their_shape_function_denies_it(shapes):
    function = tf.function(
        lambda logits, labels: tf.raw_ops.SoftmaxCrossEntropyWithLogits(features=logits, labels=labels),
        input_signature=[tf.TensorSpec([None, None])] * 2,
    )
    inputs = [normal(*shape) for shape in shapes]
    with watching() as rewrites:
        loss, gradient = function(*inputs)
    assert rewrites.fired["cross_entropy"]
    logits, labels = np.broadcast_arrays(*inputs)
    shares = np.exp(np.float64(logits)) / np.exp(np.float64(logits)).sum(1, keepdims=True)
    assert_close(loss, -(labels * np.log(shares)).sum(1))
    assert_close(gradient, shares - labels)


def test_a_label_out_of_range_is_an_error():
    inputs = np.int32([0, 3]), normal(2, 3)
    with watching() as rewrites, pytest.raises(tf.errors.InvalidArgumentError, match="label value of 3"):
        traced(tf.nn.sparse_softmax_cross_entropy_with_logits, *inputs)(*inputs)
    assert rewrites.fired["cross_entropy"]


@pytest.mark.parametrize("activation", [tf.nn.relu, tf.nn.relu6])
@pytest.mark.parametrize("size", [2, 3])
def test_a_relu_between_a_scale_and_a_pool(activation, size):
    def function(x, scale):
        y = tf.nn.max_pool(activation(x * scale + 1), size, 2, "SAME")
        return y, tf.gradients(tf.sin(y), [x, scale])

    assert check(function, normal(3, 9, 10, 19) * 3, normal(19)).fired["mask_from_input"]


@pytest.mark.parametrize("size", [2, 3])
def test_a_relu_before_a_pool(size):
    def function(x):
        return tf.gradients(tf.cos(tf.nn.max_pool(tf.nn.relu(x), size, 2, "VALID") + 1), x)[0]

    assert check(function, normal(3, 9, 10, 19) - 1).fired["relu_of_pool_gradient"]


@both
@pytest.mark.parametrize("options", [{"groups": 4}, {"data_format": "channels_first"}], ids=str)
def test_convolutions_that_keras_hands_to_xla(library, options):
    layer, x = library.layers.Conv2D(8, 3, use_bias=False, **options), normal(2, 8, 8, 8)
    layer.build(x.shape)

    def gradients(convolve, x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            loss = tf.nn.l2_loss(convolve(x))
        return tape.gradient(loss, [x, layer.kernel])

    def spelled_out(x):
        if "data_format" in options:
            return tf.nn.conv2d(tf.transpose(x, [0, 2, 3, 1]), layer.kernel, 1, "VALID")
        parts = zip(tf.split(x, 4, 3), tf.split(layer.kernel, 4, 3), strict=True)
        return tf.concat([tf.nn.conv2d(*part, 1, "VALID") for part in parts], 3)

    with stock():
        expected = traced(lambda x: gradients(spelled_out, x), x)(x)
    rewrites = check(lambda x: gradients(layer, x), x, reference=lambda _: expected)
    assert rewrites.ops["CpuoptConvFilterGrad"] == rewrites.ops["CpuoptFusedConvTranspose"] == 1


@pytest.mark.parametrize(
    "layer", [tf.matmul, lambda x, w: tf.nn.conv2d(x, tf.stack([[w] * 3] * 3), 1, "SAME")]
)
def test_a_relu_between_two_products(layer):
    def function(x, w, bias):
        return tf.gradients(tf.sin(layer(tf.nn.relu(layer(x, w) + bias), w) / 50), [x, w, bias])

    inputs = normal(3, 9, 10, 19), normal(19, 19), normal(19)
    assert check(function, *inputs, tolerance=1e-4).fired["fuse_relu_gradient"]


def test_a_pooled_output_of_the_wrong_shape_is_an_error():
    def function(x, pooled, gradient):
        window = {"ksize": [1, 2, 2, 1], "strides": [1, 2, 2, 1], "padding": "VALID"}
        return tf.raw_ops.MaxPoolGrad(orig_input=x, orig_output=pooled, grad=gradient, **window)

    with pytest.raises(tf.errors.InvalidArgumentError, match="orig_output"):
        function(normal(1, 4, 4, 3), normal(1, 3, 3, 3), normal(1, 2, 2, 3))
