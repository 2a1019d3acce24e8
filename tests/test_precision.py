import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import tf_cpuopt
from tests import reference
from tests.rules.test_training import convnet, encoder
from tests.support import JOINING, assert_close, normal, rounded, stock, succeeds, traced, watching
from tf_cpuopt import ops


def quantized(x, axis, signed):
    """What int8 makes of rows of activations, or of columns of weights."""
    low, high = np.minimum(x.min(axis, keepdims=True), 0), np.maximum(x.max(axis, keepdims=True), 0)
    step = np.float64(np.maximum(high, -low) / 127 if signed else (high - low) / 255)
    zero = 0 if signed else np.rint(-low / step)
    return (np.minimum(np.rint(x / step + zero), 255) - zero) * step


SHAPES = [(1, 1, 1), (7, 13, 5), (61, 2500, 130), (700, 33, 96)]


@pytest.mark.parametrize("transpose_a", [False, True])
@pytest.mark.parametrize("weight", [tf.constant, tf.Variable])
@pytest.mark.parametrize(("m", "k", "n"), SHAPES)
def test_bf16_rounds_the_operands_and_nothing_else(m, k, n, transpose_a, weight):
    a, b, bias = normal(m, k), normal(k, n), normal(n)
    y = ops.fused_matmul(
        a.T if transpose_a else a, weight(b), transpose_a=transpose_a, bias=bias, precision="bf16"
    )
    assert_close(y, rounded(a) @ rounded(b) + bias)


def test_bf16_convolution():
    x, w = normal(2, 9, 11, 19), normal(3, 3, 19, 21)
    y = ops.fused_conv2d(x, w, padding="SAME", precision="bf16")
    assert_close(y, reference.conv(rounded(x), rounded(w), padding="SAME"))


@pytest.mark.parametrize(("m", "k", "n"), SHAPES)
def test_int8_scales_each_row_and_each_column(m, k, n):
    rows = np.geomspace(1e-3, 1e3, m, dtype=np.float32)[:, None]
    a, b = normal(m, k) * rows, normal(k, n)
    y = ops.fused_matmul(a, tf.Variable(b), precision="int8")
    errors = abs(y - quantized(a, 1, False) @ quantized(b, 0, True)) / rows / np.sqrt(k)
    assert np.mean(errors < 1e-5) > 0.9 and np.max(errors) < 0.02  # a value halfway may round either way


@pytest.mark.parametrize("window", [{}, {"strides": 2}, {"dilations": 2}], ids=str)
def test_an_int8_convolution_scales_each_image(window):
    levels, w = (
        np.clip(np.rint(normal(3, 9, 11, 20) * 60), -100, 155),
        np.clip(np.rint(normal(3, 3, 20, 70) * 40), -127, 127),
    )
    off_the_grid = np.clip(normal(*levels.shape), -1, 1) * 0.4 * (abs(levels) < 100)
    levels[:, 0, 0, :2], off_the_grid[:, 0, 0], w[0, 0, 0] = (-100, 155), 0, 127
    steps = np.float32([1e-3, 1, 1e3])[:, None, None, None]
    y = ops.fused_conv2d(
        (levels + off_the_grid) * steps, tf.Variable(w), padding="SAME", precision="int8", **window
    )
    assert_close(y / steps, reference.conv(levels, w, padding="SAME", **window))


def test_a_nan_reaches_only_its_windows_in_int8():
    x = normal(2, 8, 8, 8)
    x[1, 0, 0, 3] = np.nan
    y = ops.fused_conv2d(x, normal(3, 3, 8, 5), padding="SAME", precision="int8")
    assert np.isnan(y[1, :2, :2]).all() and np.isnan(y).sum() == 20


NARROW = {
    "matmul": lambda x, w: ops.fused_matmul(x, w[0, 0], bias=w[0, 0, 0], activation="gelu"),
    "conv": lambda x, w: ops.fused_conv2d(x, w, residual=x, padding="SAME"),
    "attention": lambda x, w: ops.attention(x, x, x, mask=w[0, 0, :6, :6], causal=True),
    "norm": lambda x, w: ops.layer_norm(x, w[0, 0, 0]),
    "pool": lambda x, w: ops.reduce_sum(ops.avg_pool(ops.multiply(x, w[0, 0, 0]), 2, 2), 1),
}


@pytest.mark.parametrize("dtype", [tf.bfloat16, tf.float16], ids=str)
@pytest.mark.parametrize("name", NARROW)
def test_ops_take_and_give_narrow_tensors(name, dtype):
    def with_gradients(*inputs):
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            y = NARROW[name](*inputs)
        upstream = np.sin(np.arange(np.prod(y.shape))).reshape(y.shape)
        return y, *tape.gradient(y, inputs, tf.cast(upstream, y.dtype))

    inputs = tf.cast(normal(2, 6, 6, 16), dtype), tf.cast(normal(3, 3, 16, 16) / 4, dtype)
    expected = with_gradients(*(tf.cast(x, tf.float32) for x in inputs))
    for actual, wanted in zip(with_gradients(*inputs), expected, strict=True):
        assert actual.dtype == dtype
        assert_close(tf.cast(actual, tf.float32), wanted, 2e-2)


@pytest.mark.parametrize("precision", ["bf16", "int8"])
def test_a_nan_stays_in_its_row(precision):
    a = normal(9, 70)
    a[4, 69] = np.nan
    y = ops.fused_matmul(a, normal(70, 20), activation="relu", precision=precision)
    assert np.isnan(y).sum(1).tolist() == [0, 0, 0, 0, 20, 0, 0, 0, 0]


def test_the_setting_reaches_training_and_leaves_variables_in_float32():
    code = """
        import numpy as np, tensorflow as tf
        from tests.support import JOINING, assert_close, normal, watching
        x, w = normal(300, 256), tf.Variable(normal(256, 256))
        with watching(JOINING) as rewrites:
            gradient = tf.function(lambda x: tf.gradients(tf.nn.l2_loss(x @ w), w)[0])(x)
        assert [n.attrs["precision"] for n in rewrites.nodes if n.op == "CpuoptEinsum"] == ["allow_bf16"] * 2
        assert_close(gradient, np.float64(x.T) @ x @ w.numpy(), 1e-2)
    """
    succeeds(code, TF_CPUOPT_PRECISION="bf16")


@pytest.mark.parametrize("library", [keras, tf_keras], ids=["keras", "tf_keras"])
@pytest.mark.parametrize("network", [convnet, encoder])
def test_a_mixed_bfloat16_model_runs_on_our_kernels(library, network):
    def step(model, x):
        with tf.GradientTape() as tape:
            y = model(x, training=True)
            loss = tf.reduce_mean(tf.sin(tf.cast(y, tf.float32)))
        return y, tape.gradient(loss, model.trainable_variables[-1])

    x = normal(5, 12, 12, 4) + 1
    image = library.Input((12, 12, 4))
    with stock():
        mixed, plain = (
            library.Model(image, network(library.layers, image, dtype))
            for dtype in ("mixed_bfloat16", "float32")
        )
        mixed.set_weights(plain.get_weights())
        expected = traced(lambda x: step(plain, x), x)(x)
    with watching(JOINING) as rewrites:
        y, gradient = traced(lambda x: step(mixed, x), x)(x)
    assert y.dtype == tf.bfloat16 and not {"Conv2D", "MatMul", "BatchMatMulV2", "Einsum"} & set(rewrites.ops)
    assert {n.attrs["precision"] for n in rewrites.nodes if n.op == "CpuoptEinsum"} <= {"allow_bf16"}
    assert_close(tf.cast(y, tf.float32), expected[0], 5e-2)
    assert_close(gradient, expected[1], 5e-2)


def test_a_deliberate_rounding_and_a_comparison_keep_their_meaning():
    def function(x, w):
        narrow = tf.cast(x, tf.bfloat16)
        y = narrow @ tf.cast(w, tf.bfloat16)
        return tf.cast(narrow, tf.float32), tf.reduce_any(tf.equal(y, tf.math.top_k(y).values), 1)

    x, w = normal(20, 30), normal(30, 40)
    with watching() as rewrites:
        round_trip, found = traced(function, x, w)(x, w)
    assert rewrites.fired["widen"] and np.all(found)
    np.testing.assert_array_equal(round_trip, rounded(x))


def test_float16_matmul_sums_in_float32_and_still_overflows():
    a, b = np.float16(normal(2, 9, 3000)), np.float16(normal(3000, 7))
    a[0, 0] = 1000 * np.sign(b[:, 0])
    with watching() as rewrites:
        y = traced(tf.matmul, a, b)(a, b)
    assert rewrites.ops["CpuoptEinsum"] and y.dtype == tf.float16 and np.isinf(y[0, 0, 0])
    assert_close(y[1], np.float64(a[1]) @ b, 1e-3)


def save(path, function, *weights):
    module = tf.Module()
    module.weights = weights
    tf.saved_model.save(module, str(path), tf.function(function, input_signature=[tf.TensorSpec([None, 64])]))
    return path


@pytest.fixture(scope="module")
def three_layers(tmp_path_factory):
    """The second layer's input has one huge feature, which it ignores."""
    weights = normal(3, 64, 64) / 8
    weights[1, 0], outlier = 0, np.float32([300, *[0] * 63])
    first, second, third = map(tf.Variable, weights)

    def serve(x):
        hidden = tf.nn.bias_add(tf.matmul(x, first), outlier)
        return tf.matmul(tf.matmul(hidden, second, name="sensitive"), third)

    return save(tmp_path_factory.mktemp("models") / "model", serve, first, second, third), weights


def test_the_gate_keeps_the_sensitive_layer_in_bfloat16(three_layers, tmp_path):
    (source, weights), x = three_layers, normal(50, 64)
    result = tf_cpuopt.optimize(source, tmp_path / "int8", "int8", (normal(20, 64) for _ in range(3)))
    (kept,) = result.kept_in_bf16["serving_default"]
    assert kept.endswith("sensitive") and len(result.reduced["serving_default"]) == 2
    assert 1e-3 < result.differences["serving_default"] < 5e-2
    assert_close(tf_cpuopt.load(result.target)(x)["output_0"], x @ weights[0] @ weights[1] @ weights[2], 5e-2)
    assert "int8" in str(tf_cpuopt.explain(result.target))


@pytest.mark.parametrize("precision", ["bf16", "int8"])
def test_the_gate_keeps_a_layer_that_cancels_in_float32(tmp_path, precision):
    first, second = normal(2, 64, 64) / 8
    second[1], outliers = -second[0], np.float32([3000, 3000, *[0] * 62])
    source = save(tmp_path / "model", lambda x: tf.matmul(x @ first + outliers, second, name="sensitive"))
    result = tf_cpuopt.optimize(source, tmp_path / "out", precision, [normal(20, 64)])
    (kept,), x = result.kept_in_fp32["serving_default"], normal(50, 64)
    assert kept.endswith("sensitive") and not result.kept_in_bf16["serving_default"]
    assert_close(tf_cpuopt.load(result.target)(x)["output_0"], x @ first @ second, 5e-2)


@pytest.mark.parametrize("precision", ["bf16", "int8"])
def test_a_tolerance_that_cannot_be_met_writes_nothing(three_layers, tmp_path, precision):
    with pytest.raises(ValueError, match="even one layer"):
        tf_cpuopt.optimize(three_layers[0], tmp_path / "out", precision, [normal(20, 64)], 1e-4)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("cause", "calibration"),
    [
        ("needs `calibration`", None),
        ("holds no batch", []),
        ("batch 0 is empty", [normal(0, 64)]),
        ("batch 1 has a NaN", [normal(2, 64), np.full((2, 64), np.inf)]),
        (r"batch 1 fits no signature.*\[2, 63\]", [normal(2, 64), normal(2, 63)]),
    ],
)
def test_bad_calibration_is_refused(three_layers, tmp_path, cause, calibration):
    with pytest.raises(ValueError, match=cause):
        tf_cpuopt.optimize(three_layers[0], tmp_path / "out", "int8", calibration)


def test_fake_quantization_supplies_the_range(tmp_path):
    levels = np.clip(np.rint(normal(64, 64) * 40), -127, 127)
    levels[0] = 127
    w = tf.Variable(levels / 127)
    source = save(tmp_path / "qat", lambda x: tf.quantization.fake_quant_with_min_max_args(x, -1.3, 4) @ w, w)
    result = tf_cpuopt.optimize(source, tmp_path / "int8", "int8", [normal(20, 64)], 1e-5)
    assert len(result.reduced["serving_default"]) == 1


def test_the_gate_tries_the_layers_of_a_loop(three_layers, tmp_path):
    first, second, _ = three_layers[1]

    def body(x):
        return [tf.matmul(tf.matmul(x, first) + np.float32([300, *[0] * 63]), second, name="sensitive")]

    source = save(
        tmp_path / "loop", lambda x: tf.while_loop(lambda x: True, body, [x], maximum_iterations=2)[0]
    )
    result = tf_cpuopt.optimize(source, tmp_path / "int8", "int8", [normal(20, 64)])
    (kept,) = result.kept_in_bf16["serving_default"]
    assert kept.endswith("sensitive") and result.reduced["serving_default"]
