import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf

import tf_cpuopt
from tests.support import assert_close, normal, traced


@pytest.fixture(scope="module")
def model(exported):
    return tf_cpuopt.load(exported)


def test_our_kernels_give_the_answer_with_weights_packed_once(model, example):
    x, expected = example
    assert_close(model(x)["output_0"], expected)
    before = tf_cpuopt.stats()
    model(image=x)
    after = tf_cpuopt.stats()
    assert after["kernel_calls"] > before["kernel_calls"] and after["weight_packs"] == before["weight_packs"]


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        np.float64,
        np.asfortranarray,
        lambda x: x.astype(">f4"),
        lambda x: {"image": x},
        tf.constant,
    ],
)
def test_inputs_are_converted(model, example, convert):
    np.testing.assert_array_equal(model(convert(example[0]))["output_0"], model(example[0])["output_0"])


@pytest.mark.parametrize(
    ("cause", "call"),
    [
        ("Unexpected input 'img'", lambda model, x: model(img=x)),
        ("Missing input 'image'", lambda model, x: model()),
        ("Got 2 inputs", lambda model, x: model(x, x)),
        (r"has shape \[12, 11, 3\]", lambda model, x: model(x[0])),
        ("has type string", lambda model, x: model(x.astype(str))),
        ("has type complex", lambda model, x: model(x * 1j)),
        ("cannot hold", lambda model, x: model(np.float64(x) * 1e300)),
        ("different lengths", lambda model, x: model([[1], [1, 2]])),
    ],
)
def test_a_mistake_shows_the_signature(model, example, cause, call):
    with pytest.raises(ValueError, match=cause + r".*serving_default\(image: float32\[\?, \?, \?, 3\]\)"):
        call(model, example[0])


def test_positions_follow_the_authors_order_and_integers_must_fit(tmp_path):
    module = tf.Module()
    module.run = tf.function(
        lambda z, a: z - a, input_signature=[tf.TensorSpec([None], tf.int32, name) for name in "za"]
    )
    tf.saved_model.save(module, str(tmp_path), module.run)
    model = tf_cpuopt.load(tmp_path)
    assert model([5], np.float64([3]))["output_0"] == model(a=[3], z=[5])["output_0"] == 2
    for value in 2**40, 0.5:
        with pytest.raises(ValueError, match="cannot hold"):
            model([value], [1])


def test_concurrent_callers(model):
    images = [normal(1 + i % 2, 9 + i, 14, 3) for i in range(8)]
    expected = [model(image)["output_0"] for image in images]
    with ThreadPoolExecutor(4) as callers:
        results = list(callers.map(lambda index: model(images[index % 8])["output_0"], range(200)))
    for index, result in enumerate(results):
        np.testing.assert_array_equal(result, expected[index % 8])


def test_python_runs_during_a_call(model):
    caller = threading.Thread(target=model, args=[normal(8, 300, 300, 3)])
    before, seen = tf_cpuopt.stats()["plan_misses"], set()
    caller.start()
    while caller.is_alive():
        seen.add(tf_cpuopt.stats()["plan_misses"])
        time.sleep(0.001)
    assert seen - {before, tf_cpuopt.stats()["plan_misses"]}


def test_ways_to_name_a_model(network, exported, example, tmp_path):
    (tmp_path / "versions" / "9").mkdir(parents=True)
    (tmp_path / "versions" / "9" / "saved_model.pb").touch()
    shutil.copytree(exported, tmp_path / "versions" / "10")
    network.save(tmp_path / "my model.keras")
    for path in tmp_path / "versions", f"{exported}/saved_model.pb", tmp_path / "my model.keras":
        assert_close(tf_cpuopt.load(path)(example[0])["output_0"], example[1])


def test_an_unknown_signature_lists_the_others(exported):
    with pytest.raises(ValueError, match="serve, serving_default"):
        tf_cpuopt.load(exported, "predict")


def test_control_flow_and_side_effects(tmp_path):
    module, x = tf.Module(), normal(4, 4) / 2
    module.w, module.calls = tf.Variable(normal(4, 4)), tf.Variable(0)

    def run(x):
        module.calls.assign_add(1)
        y = tf.while_loop(lambda i, _: i < module.calls, lambda i, y: (i + 1, tf.tanh(y @ module.w)), (0, x))[
            1
        ]
        return {"y": y @ module.w}

    module.run = traced(run, x)
    tf.saved_model.save(module, str(tmp_path), module.run)
    model, w = tf_cpuopt.load(tmp_path), np.float64(module.w)
    assert_close(model(x)["y"], np.tanh(x @ w) @ w)
    assert_close(model(x)["y"], np.tanh(np.tanh(x @ w) @ w) @ w)
