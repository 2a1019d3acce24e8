"""The models that the benchmarks run. Each entry builds a Keras model and says which inputs it gets."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from keras import layers

PRETRAINED_RESNET = "microsoft/resnet-50"
PRETRAINED_DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


class Workload(NamedTuple):
    build: Callable[..., Any]  # takes the shape of one input, less the batch
    shape: tuple[int, ...]
    batches: tuple[int, ...]
    tokens: bool = False

    def sample(self, batch: int) -> np.ndarray:
        rng, shape = np.random.default_rng(batch), (batch, *self.shape)
        if self.tokens:
            return rng.integers(1000, 5000, shape, np.int32)
        return rng.standard_normal(shape, np.float32)

    def model(self) -> Any:
        keras.utils.set_random_seed(0)
        model = self.build(self.shape)
        # With their starting statistics, batch norms let a deep network's activations die out.
        norms = [
            layer for layer in getattr(model, "layers", ()) if isinstance(layer, layers.BatchNormalization)
        ]
        for norm in norms:
            norm.momentum = 0.0
        if norms:
            model(self.sample(4), training=True)
        for norm in norms:
            norm.momentum = 0.99
        return model

    def export(self, path: Path) -> None:
        module = tf.Module()
        model = self.model()
        module.tracked = [
            variable.value if isinstance(variable, keras.Variable) else variable
            for variable in model.variables
        ]
        spec = tf.TensorSpec((None, *self.shape), tf.int32 if self.tokens else tf.float32, "x")
        serve = tf.function(lambda x: tf.nest.flatten(model(x, training=False))[0], input_signature=[spec])
        tf.saved_model.save(module, str(path), serve)


def application(name: str, shape: tuple[int, ...]) -> Any:
    return getattr(keras.applications, name)(weights=None, input_shape=shape, classifier_activation=None)


def pretrained(name: str, shape: tuple[int, ...] = ()) -> Any:
    import transformers  # slow, and only these need it

    task = (
        transformers.TFAutoModelForImageClassification
        if name == PRETRAINED_RESNET
        else transformers.TFAutoModelForSequenceClassification
    )
    return task.from_pretrained(name)


def _self_attention_block(x: Any, heads: int, causal: bool = False) -> Any:
    width = x.shape[-1]
    normal = layers.LayerNormalization()(x)
    x = x + layers.MultiHeadAttention(heads, width // heads)(normal, normal, use_causal_mask=causal)
    return x + layers.Dense(width)(layers.Dense(4 * width, "gelu")(layers.LayerNormalization()(x)))


def language_model(shape: tuple[int, ...]) -> Any:
    ids = keras.Input(shape, dtype="int32")
    x = layers.Embedding(5000, 256)(ids)
    for _ in range(4):
        x = _self_attention_block(x, 4, causal=True)
    return keras.Model(ids, layers.Dense(100)(x[:, -1]))


def speech_encoder(shape: tuple[int, ...]) -> Any:
    spectrogram = keras.Input(shape)
    x = layers.Conv1D(384, 3, 2, "same", activation="gelu")(
        layers.Conv1D(384, 3, padding="same", activation="gelu")(spectrogram)
    )
    for _ in range(4):
        x = _self_attention_block(x, 6)
    return keras.Model(spectrogram, layers.LayerNormalization()(x))


def recurrent_tagger(shape: tuple[int, ...]) -> Any:
    ids = keras.Input(shape, dtype="int32")
    x = layers.Bidirectional(layers.LSTM(256, return_sequences=True))(layers.Embedding(5000, 128)(ids))
    return keras.Model(ids, layers.Dense(17)(layers.GRU(256, return_sequences=True)(x)))


def _conv_block(
    x: Any, filters: int, kernel: int = 3, stride: int = 1, data_format: str = "channels_last"
) -> Any:
    conv = layers.Conv2D if len(x.shape) == 4 else layers.Conv3D
    x = conv(filters, kernel, stride, "same", use_bias=False, data_format=data_format)(x)
    return layers.Activation("swish")(
        layers.BatchNormalization(axis=-1 if data_format == "channels_last" else 1)(x)
    )


def detector(shape: tuple[int, ...]) -> Any:
    """A residual backbone, a feature pyramid and a dense head."""
    image = keras.Input(shape)
    x, levels = _conv_block(image, 24, stride=2), []
    for filters in 48, 96, 192, 384:
        x = _conv_block(x, filters, stride=2)
        levels.append(x := x + _conv_block(_conv_block(x, filters // 2, 1), filters))
    for level in levels[2:0:-1]:
        x = _conv_block(layers.Concatenate()([layers.UpSampling2D()(x), level]), level.shape[-1])
    return keras.Model(image, layers.Conv2D(255, 1)(x))


def plain_convnet(data_format: str, shape: tuple[int, ...]) -> Any:
    pool, average = (
        getattr(layers, f"{name}{len(shape) - 1}D") for name in ("MaxPooling", "GlobalAveragePooling")
    )
    x = image = keras.Input(shape)
    for filters in 32, 64, 128:
        x = _conv_block(x, filters, data_format=data_format)
        x = pool(data_format=data_format)(x + _conv_block(x, filters, data_format=data_format))
    return keras.Model(image, layers.Dense(10)(average(data_format=data_format)(x)))


def _image(name: str, size: int, *batches: int) -> Workload:
    return Workload(functools.partial(application, name), (size, size, 3), batches)


_last, _first = (functools.partial(plain_convnet, f"channels_{end}") for end in ("last", "first"))

SERVING = {
    "resnet50": _image("ResNet50", 224, 1, 16),
    "mobilenet_v2": _image("MobileNetV2", 224, 1, 16),
    "pretrained_resnet50": Workload(functools.partial(pretrained, PRETRAINED_RESNET), (3, 224, 224), (1,)),
    "pretrained_distilbert": Workload(
        functools.partial(pretrained, PRETRAINED_DISTILBERT), (128,), (1,), tokens=True
    ),
    "vgg16": _image("VGG16", 131, 3),
    "densenet121": _image("DenseNet121", 197, 3),
    "inception_v3": _image("InceptionV3", 211, 1),
    "convnext_tiny": _image("ConvNeXtTiny", 161, 1),
    "detector": Workload(detector, (352, 288, 3), (3,)),
    "speech_encoder": Workload(speech_encoder, (701, 80), (1,)),
    "recurrent_tagger": Workload(recurrent_tagger, (57,), (5,), tokens=True),
}
LAYOUTS = {
    "channels_last_2d": Workload(_last, (96, 96, 8), (8,)),
    "channels_first_2d": Workload(_first, (8, 96, 96), (8,)),
    "channels_last_3d": Workload(_last, (32, 32, 32, 4), (1,)),
    "channels_first_3d": Workload(_first, (4, 32, 32, 32), (1,)),
}
TRAINING = {
    "convnet": Workload(_last, (48, 48, 3), (31,)),
    "resnet50": _image("ResNet50", 64, 16),
    "efficientnet_b0": _image("EfficientNetB0", 96, 16),
    "language_model": Workload(language_model, (100,), (16,), tokens=True),
    "pretrained_distilbert": Workload(
        functools.partial(pretrained, PRETRAINED_DISTILBERT), (64,), (8,), tokens=True
    ),
}
