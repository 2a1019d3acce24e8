import keras
import pytest
import tensorflow as tf

from tests.support import normal, stock


@pytest.fixture(scope="session")
def network():
    k, image = keras.layers, keras.Input((None, None, 3), name="image")
    x = k.ReLU()(k.BatchNormalization(name="stem_norm")(k.Conv2D(64, 3, name="stem")(image)))
    x = k.Conv2D(32, 3, groups=2, name="grouped")(k.Conv2D(64, 3, activation="gelu", name="wide")(x))
    model = keras.Model(image, k.Dense(5, "softsign", name="head")(k.GlobalAveragePooling2D()(x)))
    model.get_layer("stem_norm").set_weights(abs(normal(4, 64)))
    return model


@pytest.fixture(scope="session")
def exported(network, tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "network"
    network.export(str(path), verbose=False)
    return path


@pytest.fixture(scope="session")
def example(network):
    x = normal(2, 12, 11, 3)
    with stock():
        return x, tf.function(lambda x: network(x))(x).numpy()


class Classifier(tf.Module):
    """Strings in, a table filled from an asset, and two signatures, one of which writes a variable."""

    def __init__(self, vocabulary):
        lines = tf.lookup.TextFileInitializer(str(vocabulary), tf.string, -2, tf.int64, -1)
        self.table = tf.lookup.StaticHashTable(lines, 0)
        self.embedding, self.weights, self.total = (
            tf.Variable(normal(3, 8)),
            tf.Variable(normal(8, 4)),
            tf.Variable(tf.zeros(4)),
        )

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string), tf.TensorSpec([], tf.float32)])
    def classify(self, words, scale):
        logits = tf.gather(self.embedding, self.table.lookup(words)) @ self.weights + self.total
        return {"logits": tf.tanh(logits * scale), "words": tf.strings.upper(words)}

    @tf.function(input_signature=[tf.TensorSpec([None, 8])])
    def accumulate(self, x):
        return {"total": self.total.assign_add(tf.reduce_sum(x @ self.weights, 0))}


@pytest.fixture
def classifier(tmp_path):
    (tmp_path / "words.txt").write_text("a\nthe\ncat\n")
    module = Classifier(tmp_path / "words.txt")
    tf.saved_model.save(
        module,
        str(tmp_path / "classifier"),
        {"serving_default": module.classify, "accumulate": module.accumulate},
    )
    return module, tmp_path / "classifier"
