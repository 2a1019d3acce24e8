"""Layers as Keras 3 and tf-keras spell them."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from tests import reference
from tests.support import JOINING, assert_close, check, check_model, normal, traced, watching

SEQUENCE, IMAGE, VOLUME = (3, 11, 16), (2, 10, 12, 16), (2, 6, 6, 6, 8)
CONV, TRANSPOSED = ["CpuoptFusedConv"], ["CpuoptFusedConvTranspose"]

LAYERS = {
    "dense": (lambda k: k.Dense(20, "gelu"), SEQUENCE, ["CpuoptEinsum"]),
    "einsum_dense": (
        lambda k: k.EinsumDense("abc,cde->abde", (None, 3, 5), "relu", "de"),
        SEQUENCE,
        ["CpuoptEinsum"],
    ),
    "conv1d": (lambda k: k.Conv1D(8, 3, 2, "same", activation="relu"), SEQUENCE, CONV),
    "causal_dilated_conv1d": (lambda k: k.Conv1D(8, 3, padding="causal", dilation_rate=2), SEQUENCE, CONV),
    "conv2d": (lambda k: k.Conv2D(8, 3, padding="same", activation="swish"), IMAGE, CONV),
    "dilated_conv2d": (
        lambda k: k.Conv2D(8, 3, padding="same", dilation_rate=(2, 3), activation="relu"),
        IMAGE,
        CONV,
    ),
    "grouped_conv2d": (lambda k: k.Conv2D(8, 3, groups=4, activation="relu"), IMAGE, CONV),
    "depthwise": (
        lambda k: k.DepthwiseConv2D(3, 2, "same", depth_multiplier=2, activation="relu"),
        IMAGE,
        CONV,
    ),
    "dilated_depthwise": (lambda k: k.DepthwiseConv2D(3, dilation_rate=2), IMAGE, CONV),
    "separable": (lambda k: k.SeparableConv2D(8, 3, activation="relu"), IMAGE, CONV * 2),
    "conv3d": (lambda k: k.Conv3D(8, 3, activation="elu"), VOLUME, CONV),
    "conv2d_transpose": (lambda k: k.Conv2DTranspose(8, 3, 2, "same", activation="relu"), IMAGE, TRANSPOSED),
    "conv3d_transpose": (lambda k: k.Conv3DTranspose(4, 2, 2), VOLUME, TRANSPOSED),
    "max_pool": (lambda k: k.MaxPooling2D(3, 2, "same"), IMAGE, ["CpuoptPool"]),
    "avg_pool3d": (lambda k: k.AveragePooling3D(3, 2, "same"), VOLUME, ["CpuoptPool"]),
    "global_max_pool": (lambda k: k.GlobalMaxPooling2D(), IMAGE, ["CpuoptReduce"]),
    "batch_norm": (lambda k: k.BatchNormalization(epsilon=0.1), IMAGE, ["CpuoptEpilogue"]),
    "layer_norm": (lambda k: k.LayerNormalization(epsilon=0.1), SEQUENCE, ["CpuoptLayerNorm"]),
    "layer_norm_tiny_epsilon": (lambda k: k.LayerNormalization(epsilon=1e-12), SEQUENCE, ["CpuoptLayerNorm"]),
    "layer_norm_of_two_axes": (
        lambda k: k.LayerNormalization([1, 2], center=False),
        SEQUENCE,
        ["CpuoptLayerNorm"],
    ),
    "group_norm": (lambda k: k.GroupNormalization(4, epsilon=0.1), IMAGE, ["CpuoptGroupNorm"]),
    "instance_norm3d": (lambda k: k.GroupNormalization(-1), VOLUME, ["CpuoptGroupNorm"]),
    "softmax": (lambda k: k.Softmax(), SEQUENCE, ["CpuoptSoftmax"]),
    "upsampling": (lambda k: k.UpSampling2D(), IMAGE, ["CpuoptAssemble"]),
}

both = pytest.mark.parametrize("library", [keras, tf_keras], ids=["keras", "tf_keras"])


@both
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_becomes_our_ops_alone(library, name):
    make, shape, expected = LAYERS[name]
    assert check_model(make(library.layers), normal(*shape)).computing() == expected


def test_rms_norm():
    assert check_model(keras.layers.RMSNormalization(), normal(*SEQUENCE)).computing() == ["CpuoptLayerNorm"]


@both
@pytest.mark.parametrize("mask", ["none", "causal", "given"])
def test_attention(library, mask):
    layer = library.layers.MultiHeadAttention(2, 8)
    shown = tf.constant((normal(1, 11, 11) > 0) | np.eye(11, dtype=bool))
    x = library.Input((None, 16))
    arguments = {"use_causal_mask": mask == "causal", "attention_mask": shown if mask == "given" else None}
    model = library.Model(x, library.layers.LayerNormalization()(x + layer(x, x, **arguments)))
    rewrites = check_model(model, normal(*SEQUENCE), unknown=(0,) if mask == "given" else (0, 1))
    assert [rewrites.ops[f"Cpuopt{op}"] for op in ("Projections", "Attention", "Einsum", "Softmax")] == [
        1,
        1,
        1,
        0,
    ]


def residual_network(library, rank, data_format):
    k = library.layers
    conv, pool, average = (
        getattr(k, f"{name}{rank}D") for name in ("Conv", "MaxPooling", "GlobalAveragePooling")
    )
    axis, layout = 1 if data_format == "channels_first" else -1, {"data_format": data_format}
    image = library.Input((8,) * (rank + 1))
    x = k.ReLU()(k.BatchNormalization(axis=axis)(conv(8, 3, padding="same", **layout)(image)))
    y = k.GroupNormalization(2, axis=axis)(
        conv(8, 3, **layout)(getattr(k, f"ZeroPadding{rank}D")(**layout)(x))
    )
    x = k.Concatenate(axis)([k.Activation("swish")(x + y + image), x])
    x = conv(16, 1, **layout)(pool(**layout)(x))
    return library.Model(image, [x, average(**layout)(x)])


@both
@pytest.mark.parametrize("rank", [2, 3])
def test_channels_first_keeps_only_the_transposes_at_the_edges(library, rank):
    first, last = (residual_network(library, rank, layout) for layout in ("channels_first", "channels_last"))
    x = normal(2, *(8,) * (rank + 1))
    check_model(last, x)
    first.set_weights(last.get_weights())
    image, pooled = traced(last, x)(x)
    rewrites = check(
        first,
        np.moveaxis(x, -1, 1),
        reference=lambda _: [np.moveaxis(image, -1, 1), pooled],
        unknown=[0],
        tolerance=1e-4,
    )
    assert rewrites.ops["CpuoptTranspose"] == 2 and rewrites.ops["CpuoptFusedConv"] == 3


@both
def test_upsampling_and_concatenation_fold_into_the_convolution(library):
    k, x = library.layers, library.Input(IMAGE[1:])
    y = k.Conv2D(8, 3, padding="same")(k.UpSampling2D()(k.Concatenate()([x, k.Conv2D(24, 1)(x)])))
    assert check_model(library.Model(x, y), normal(*IMAGE)).computing() == CONV * 2


@both
@pytest.mark.parametrize(
    "make", [lambda k: k.LSTM(12), lambda k: k.GRU(12, return_sequences=True), lambda k: k.SimpleRNN(12)]
)
def test_recurrent_layers(library, make):
    assert check_model(make(library.layers), normal(*SEQUENCE)).ops["CpuoptEinsum"]


@both
def test_predict_evaluate_and_fit(library):
    model = library.Sequential([library.Input((6, 6, 3)), library.layers.Conv2D(4, 3, activation="relu")])
    model.compile(library.optimizers.SGD(0.1), "mse")
    x, y = normal(10, 6, 6, 3), normal(10, 4, 4, 4)
    w, b = model.get_weights()
    expected = np.maximum(reference.conv(x, w) + b, 0)
    with watching(JOINING) as rewrites:
        assert_close(model.predict(x, batch_size=4, verbose=0), expected)
        assert_close(model.evaluate(x, y, verbose=0), np.mean((expected - y) ** 2))
        model.fit(x, y, verbose=0)
    assert rewrites.ops["CpuoptFusedConv"] >= 2 and rewrites.ops["CpuoptConvFilterGrad"]
    stepped = w - 0.1 * reference.conv_filter_gradient(
        x, w.shape, 2 * (expected - y) * (expected > 0) / y.size
    )
    assert_close(model.get_weights()[0], stepped)
    assert_close(
        model.predict(x, batch_size=4, verbose=0),
        np.maximum(reference.conv(x, stepped) + model.get_weights()[1], 0),
    )
