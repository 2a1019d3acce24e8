"""Stores a model with every op, in each precision, with its answers: `python tests/stored/write.py`.

Run it with a release that has a new format version installed. What it has written is never written again.
"""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf

import tf_cpuopt
from tf_cpuopt import ops

_rng = np.random.default_rng(0)
IMAGE = tf.TensorSpec([16, 12, 12, 8], name="x")


def normal(*shape, scale=0.2):
    return _rng.standard_normal(shape, np.float32) * np.float32(scale)


class Everything(tf.Module):
    def __init__(self):
        shapes = {"stem": (3, 3, 8, 32), "wide": (1, 1, 32, 64), "thin": (1, 1, 128, 16), "up": (3, 3, 8, 16)}
        shapes |= {name: (64, 32) for name in ("query", "key", "value")}
        shapes |= {"table": (5, 32), "bias": (32,), "first": (3, 3, 8, 8), "second": (3, 3, 8, 8)}
        self.w = {name: tf.Variable(normal(*shape)) for name, shape in shapes.items()}
        self.bytes = np.int8(normal(3, 3, 8, 8, scale=30))

    def images(self, x):
        w = self.w
        hidden = tf.nn.relu6(tf.nn.conv2d(x[:2], w["stem"], 1, "SAME") + w["bias"])
        wide = tf.nn.relu6(tf.nn.conv2d(hidden, w["wide"], 1, "SAME"))
        pooled = tf.nn.max_pool2d(wide, 2, 2, "VALID")
        thin = tf.nn.conv2d(tf.concat([pooled, pooled * pooled], -1), w["thin"], 1, "SAME")
        mean, variance = tf.nn.moments(thin, [1, 2], keepdims=True)
        normalized = (thin - mean) * tf.math.rsqrt(variance + 0.01)
        residual = tf.nn.conv2d(x[:2], w["stem"], 1, "SAME") + hidden
        return {
            "up": tf.nn.conv2d_transpose(normalized, w["up"], [2, 12, 12, 8], 2),
            "joined": tf.concat([normalized, thin], -1),
            "first": tf.transpose(normalized, [0, 3, 1, 2]),
            "strided": tf.nn.conv2d(residual, w["wide"], 2, "SAME")[:1, :2],
            "largest": tf.reduce_max(pooled, [1, 2]),
        }

    def tokens(self, x):
        w, x = self.w, tf.reshape(x[:1], [2, 9, 64])
        q, k, v = (x @ w[name] for name in ("query", "key", "value"))
        y = tf.nn.softmax(tf.matmul(q, k, transpose_b=True) / 6) @ v + tf.gather(
            w["table"] * 2, tf.argmax(x[0, :, :5], 1)
        )
        mean, variance = tf.nn.moments(y, [-1], keepdims=True)
        y = (y - mean) * tf.math.rsqrt(variance + 0.01)
        kept = tf.random.stateless_uniform(tf.shape(y), tf.cast(x[0, 0, :2], tf.int32)) > 0.3
        kept &= tf.random.uniform(tf.shape(y)) < 1
        rows = tf.reshape(y, [-1, 32])
        return {
            "scores": tf.nn.softmax(tf.where(kept, y, 0)),
            "loss": tf.nn.sparse_softmax_cross_entropy_with_logits(tf.range(18), rows),
            "product": tf.nn.gelu(x[0] @ w["query"]),
        }

    def by_hand(self, x):
        image, scales = tf.cast(x[:1] * 20, tf.int8), {"input_scale": 0.05, "weight_scale": 0.01}
        vectors = [np.float32(1 + np.arange(8) / 8)] * 4
        return {
            "matmul": ops.fused_matmul(x[0], normal(8, 4), activation="tanh"),
            "matmul_bf16": ops.fused_matmul(x[0], normal(8, 4), precision="bf16"),
            "matmul_int8": ops.fused_matmul(x[0], normal(8, 4), precision="int8"),
            "norm": ops.batch_norm(x[0], *vectors),
            "conv_8": ops.quantized_conv2d(image, self.bytes, **scales),
            "matmul_8": ops.quantized_matmul(image, self.bytes[0, 0], **scales),
        }

    def train(self, x):
        first, second = self.w["first"], self.w["second"]
        with tf.GradientTape() as tape:
            y = tf.nn.conv2d(tf.tanh(tf.nn.conv2d(x, first, 1, "SAME")), second, 1, "SAME")
            loss = tf.reduce_mean(tf.square(tf.nn.avg_pool2d(y, 2, 2, "VALID")))
        for w, gradient in zip((first, second), tape.gradient(loss, [first, second]), strict=True):
            w.assign_sub(gradient * 0.1 + w * 0.01)
        alone = tf.stop_gradient(tf.sin(x[:1]))
        return {
            "loss": loss,
            "filter": tf.compat.v1.nn.conv2d_backprop_filter(alone, [3, 3, 8, 8], alone, [1] * 4, "SAME"),
            "spread": tf.raw_ops.AvgPoolGrad(
                orig_input_shape=[1, 24, 24, 8],
                grad=alone,
                ksize=[1, 2, 2, 1],
                strides=[1, 2, 2, 1],
                padding="VALID",
            )[:, :2],
        }


def answers(model, x):
    """Of two calls, since one signature trains."""
    return {
        f"{name} {call} {output}": y.numpy()
        for name, signature in sorted(model.signatures.items())
        for call in range(1 + (name == "train"))
        for output, y in signature(x=tf.constant(x)).items()
    }


def main():
    module, x = Everything(), np.float16(normal(*IMAGE.shape, scale=1))
    with tempfile.TemporaryDirectory() as directory:
        for precision in "fp32", "bf16", "int8":
            # A model that holds our ops cannot be given another precision.
            names = "images", "tokens", "train", *["by_hand"] * (precision == "fp32")
            source = f"{directory}/source-{precision}"
            tf.saved_model.save(
                module, source, {name: tf.function(getattr(module, name), [IMAGE]) for name in names}
            )
            target = Path(directory, precision)
            version = tf_cpuopt.optimize(
                source, target, precision, [np.float32(x)], tolerance=1
            ).format_version
            np.savez(target / "answers", x=x, **answers(tf.saved_model.load(str(target)), np.float32(x)))
            name = f"format_{version}/tensorflow-{tf.__version__.rpartition('.')[0]}-{precision}"
            shutil.make_archive(str(Path(__file__).parent / name), "xztar", target)


if __name__ == "__main__":
    main()
