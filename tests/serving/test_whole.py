"""The tools lose nothing of a model, and change nothing of the user's."""

import os
import random
import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_cpuopt
from tests.support import assert_close, normal, python, watching
from tf_cpuopt.serving import source

v1 = tf.compat.v1
X, W, BIAS = normal(3, 64), normal(64, 48) / 8, normal(48)


class Scaled(tf.Module):
    def __init__(self):
        self.w, self.bias, self.scale = tf.Variable(W), tf.Variable(BIAS), tf.Variable(1.0)

    @tf.function(input_signature=[tf.TensorSpec([None, 64])])
    def serve(self, x):
        return (x @ self.w + self.bias) * self.scale

    @tf.function(input_signature=[tf.TensorSpec([])])
    def not_a_signature(self, value):
        self.scale.assign(value)

    @tf.function(input_signature=[tf.TensorSpec([])])
    def without_output(self, value):
        self.scale.assign(value)
        return {}

    @tf.function(input_signature=[tf.TensorSpec([])])
    def ragged(self, value):
        return tf.RaggedTensor.from_row_lengths([self.scale.assign(value)], [1])

    @tf.function(input_signature=[tf.TensorSpec([], tf.string)])
    def write(self, value):
        tf.io.write_file(value, "text")
        return value


def test_every_way_to_write_a_variable_reaches_the_signatures(tmp_path, monkeypatch):
    module, _ = Scaled(), monkeypatch.chdir(tmp_path)
    signatures = {name: getattr(module, name) for name in ("serve", "without_output", "ragged", "write")}
    tf.saved_model.save(module, "source", signatures)
    assert tf_cpuopt.optimize("source", "target").differences["serve"] < 1e-5
    assert sorted(os.listdir()) == ["source", "target"]
    model = tf.saved_model.load("target")
    writes = (
        model.not_a_signature,
        model.signatures["without_output"],
        model.signatures["ragged"],
        model.scale.assign,
    )
    for scale, write in enumerate(writes, 2):
        write(value=tf.constant(float(scale)))
        assert_close(model.signatures["serve"](x=X)["output_0"], (X @ W + BIAS) * scale)
    model.w.assign(-W), model.bias.assign(-BIAS)
    with watching():
        assert_close(model.signatures["serve"](x=X)["output_0"], (X @ W + BIAS) * -scale)


def save_version_1(path, use_resource=False, as_text=False):
    with tf.Graph().as_default(), v1.Session() as session:
        x, words = v1.placeholder(tf.float32, [None, 64], "x"), v1.placeholder(tf.string, [None])
        w, count = v1.Variable(W, use_resource=use_resource), v1.Variable(0.0, use_resource=use_resource)
        table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [2.0]), 1.0)
        hidden = tf.tanh(x * v1.placeholder_with_default(1.0, []), "hidden")
        y = tf.identity(hidden @ w * table.lookup(words)[:, None] + count, "y")
        signature = v1.saved_model.predict_signature_def
        signatures = {
            "serving_default": signature({"x": x, "words": words}, {"y": y, "x": x}),
            "from_hidden": signature({"hidden": hidden, "words": words}, {"y": y}),
            "count": signature({"x": x}, {"count": tf.identity(count.assign_add(tf.reduce_sum(x @ w)))}),
        }
        signatures["from_hidden"].method_name = "tensorflow/serving/regress"
        session.run(v1.global_variables_initializer())
        builder, start = v1.saved_model.Builder(str(path)), v1.tables_initializer()
        builder.add_meta_graph_and_variables(session, ["train"], signatures, main_op=start)
        builder.add_meta_graph(["serve"], signatures)
        builder.save(as_text)


@pytest.mark.parametrize("options", [{}, {"use_resource": True}, {"as_text": True}])
def test_a_tensorflow_1_model_stays_whole(tmp_path, options):
    old, new, words = tmp_path / "old", tmp_path / "new", np.array(["a", "b", "a"], object)
    save_version_1(old, **options)
    (old / "assets.extra").mkdir()
    (old / "assets.extra" / "warm up").write_text("requests")
    assert max(tf_cpuopt.optimize(old, new).differences.values()) < 1e-5

    before, after = (source.read(path).meta_graphs for path in (old, new))
    assert after[0] == before[0] and source.format_version(after[1]) == 1
    assert after[1].signature_def["from_hidden"].method_name == "tensorflow/serving/regress"
    assert (new / "assets.extra" / "warm up").read_text() == "requests"
    expected = np.tanh(X) @ W * [[2], [1], [2]]
    for path in old, new:
        calls = tf_cpuopt.stats()["kernel_calls"]
        assert_close(tf_cpuopt.load(path)(x=X, words=words)["y"], expected)
        assert_close(tf_cpuopt.load(path, "from_hidden")(hidden=np.tanh(X), words=words)["y"], expected)
        assert tf_cpuopt.stats()["kernel_calls"] >= calls + 2
    with tf.Graph().as_default(), v1.Session() as session:
        signatures = v1.saved_model.load(session, ["serve"], str(new)).signature_def
        count = session.run(signatures["count"].outputs["count"].name, {"x:0": X})
        fed = {"x:0": X, signatures["serving_default"].inputs["words"].name: words}
        for name in "y:0", signatures["serving_default"].outputs["y"].name:
            assert_close(session.run(name, fed), expected + count)


def test_a_tensorflow_1_model_in_another_precision(tmp_path):
    save_version_1(tmp_path / "old", use_resource=True)
    batch = {"x": X, "words": ["a", "b", "a"]}
    assert tf_cpuopt.optimize(tmp_path / "old", tmp_path / "new", "int8", [batch]).reduced["serving_default"]


def keras_file(path, *layers, shape):
    model = keras.Sequential([keras.Input(shape), *layers])
    model.save(path / "model.keras")
    return model, path / "model.keras"


def test_a_keras_file_gives_what_predict_gives(tmp_path):
    layers = keras.layers
    augmented = (
        layers.RandomFlip(),
        layers.RandomContrast(0.5),
        layers.Flatten(),
        layers.Dropout(0.5),
        layers.Dense(4),
    )
    (model, path), x = keras_file(tmp_path, *augmented, shape=(8, 8, 3)), normal(16, 8, 8, 3)
    state = random.getstate()
    tf_cpuopt.optimize(path, tmp_path / "optimized")
    for each in path, tmp_path / "optimized":
        assert_close(tf_cpuopt.load(each)(x)["output_0"], model.predict(x, verbose=0))
    assert not any("Random" in row.op + str(row.fused) for row in tf_cpuopt.explain(model).rows)
    assert random.getstate() == state


@pytest.mark.parametrize("policy", ["mixed_bfloat16", "mixed_float16"])
def test_a_mixed_precision_model_is_optimized(tmp_path, policy):
    layers = [keras.layers.Dense(128, "gelu", dtype=policy) for _ in range(3)]
    (model, path), x = keras_file(tmp_path, *layers, keras.layers.Dense(4), shape=(64,)), normal(32, 64)
    assert tf_cpuopt.optimize(path, tmp_path / "optimized", calibration=[x]).format_version
    model = keras.Sequential(
        [keras.Input((64,)), *(keras.layers.Dense(128, "gelu") for _ in range(3)), keras.layers.Dense(4)]
    )
    model.load_weights(path)
    assert_close(tf_cpuopt.load(tmp_path / "optimized")(x)["output_0"], model(x), 2e-2)


def test_explain_runs_a_training_step_on_copies(tmp_path):
    model, _ = keras_file(tmp_path, keras.layers.Dropout(0.5), keras.layers.Dense(64), shape=(64,))
    model.compile("adam", "mse")
    model.train_on_batch(X, X)
    generator, given = tf.random.Generator.from_seed(1), tf.Variable(X)

    def step(given):
        given.assign_add(generator.normal(X.shape) * random.random() * np.random.rand())
        return model.train_step((X, X))

    def state():
        variables = (
            *model.variables,
            *model.optimizer.variables,
            *model.metrics_variables,
            generator.state,
            given,
        )
        return [v.numpy().tobytes() for v in variables], random.getstate(), np.random.get_state()[1:3]

    before = state()
    assert tf_cpuopt.explain(step, given).tf_cpuopt_ms
    np.testing.assert_equal(state(), before)


def test_explain_does_not_run_what_it_could_not_undo():
    batches = iter(tf.data.Dataset.range(3))
    report = tf_cpuopt.explain(lambda x: x @ W * tf.cast(next(batches), tf.float32), X)
    assert report.rows and report.tf_cpuopt_ms is None and next(batches) == 0


def test_a_setting_that_is_not_utf_8_is_named():
    for name in "TF_CPUOPT_MAX_ISA", "TF_CPUOPT_CACHE_MB", "TF_CPUOPT_SKIP_RULES":
        last = python("import tf_cpuopt", **{name: os.fsdecode(b"caf\xe9")}).stderr.splitlines()[-1]
        assert last.startswith(f"ValueError: {name}=caf\\xe9 is not valid")


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["optimize", "MODEL", "target"], "target: File too large"),
        (["run", "MODEL", "x.npy", "-o", "old.npz"], "old.npz: File too large"),
        (["explain", "MODEL", "--html", "missing/page.html"], "missing/page.html: No such file or directory"),
        (["info"], "to the standard output: No space left on device"),
    ],
)
def test_a_failed_write_gets_one_line_and_loses_nothing(exported, tmp_path, arguments, named):
    np.save(tmp_path / "x.npy", normal(200, 8, 8, 3))
    (tmp_path / "old.npz").write_text("kept")
    arguments = [str(exported) if argument == "MODEL" else argument for argument in arguments]
    command = [
        "sh",
        "-c",
        'ulimit -f 2; exec "$@" >/dev/full',
        "-",
        sys.executable,
        "-B",
        "-m",
        "tf_cpuopt_cli",
    ]
    done = subprocess.run([*command, *arguments], cwd=tmp_path, capture_output=True, text=True)
    last = done.stderr.splitlines()[-1]
    assert done.returncode == 1 and last.startswith("tf-cpuopt: Could not write") and last.endswith(named), (
        last
    )
    assert (
        sorted(os.listdir(tmp_path)) == ["old.npz", "x.npy"] and (tmp_path / "old.npz").read_text() == "kept"
    )
