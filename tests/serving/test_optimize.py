import errno
import shutil
import subprocess
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf

import tf_cpuopt
from tests.support import assert_close, normal, python, succeeds, traced
from tf_cpuopt import native
from tf_cpuopt.serving import freeze, source


def contents(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def optimized(exported, tmp_path_factory):
    target, before = tmp_path_factory.mktemp("optimized") / "network", contents(exported)
    result = tf_cpuopt.optimize(exported, target)
    assert (
        result.format_version == 1
        and result.differences["serving_default"] < 1e-5
        and contents(exported) == before
    )
    return target


def test_a_fresh_process_on_another_instruction_set_gets_the_answers(optimized, example, tmp_path):
    np.savez(tmp_path / "example", *example)
    code = """
        import sys, numpy as np, tensorflow as tf, tf_cpuopt
        from tests.support import assert_close
        x, expected = np.load(sys.argv[2]).values()
        tf_cpuopt.disable()
        loaded = tf.saved_model.load(sys.argv[1])
        for call in tf_cpuopt.load(sys.argv[1]), loaded.signatures["serving_default"]:
            calls = tf_cpuopt.stats()["kernel_calls"]
            assert_close(call(image=x)["output_0"], expected)
            assert tf_cpuopt.stats()["kernel_calls"] > calls
        assert_close(loaded.serve(x), expected)
    """
    succeeds(code, optimized, tmp_path / "example.npz", TF_CPUOPT_MAX_ISA="avx2")


def test_weights_stay_in_the_checkpoint_and_load_freezes_the_small_ones(optimized):
    functions = source.read(optimized).meta_graphs[0].graph_def.library.function
    rewritten = next(f for f in functions if any(node.op.startswith("Cpuopt") for node in f.node_def))
    assert sum("Read" in node.op for node in rewritten.node_def) == 12
    with mock.patch.object(freeze, "_freeze", wraps=freeze._freeze) as spy:
        tf_cpuopt.load(optimized)
    assert sum("Read" in node.op for node in spy.call_args.args[0].nodes) == 1


def test_a_c_program_serves_it_without_python(optimized, example, tmp_path):
    tensorflow, program = Path(tf.__file__).parent, tmp_path / "serve"
    libraries = [tensorflow / f"libtensorflow_{name}.so.2" for name in ("cc", "framework")]
    sources = Path(__file__).parents[2] / "examples" / "serve.c"
    subprocess.run(
        [
            "gcc",
            sources,
            f"-I{tensorflow}/include",
            *libraries,
            f"-Wl,-rpath,{tensorflow}",
            "-Wl,--allow-shlib-undefined",
            "-o",
            program,
        ],
        check=True,
    )
    assert "libpython" not in subprocess.check_output(["ldd", program, native.LIBRARY], text=True)
    x, expected = example
    signature = tf_cpuopt.load(optimized).signature
    command = [
        program,
        native.LIBRARY,
        optimized,
        signature.inputs[0].tensor,
        signature.outputs[0].tensor,
        *map(str, x.shape),
    ]
    answer = subprocess.run(command, input=x.tobytes(), stdout=subprocess.PIPE, check=True).stdout
    assert_close(np.frombuffer(answer, np.float32).reshape(expected.shape), expected)


def test_strings_tables_assets_and_a_written_variable_survive(classifier, tmp_path):
    module, path = classifier
    target, x = tmp_path / "optimized", normal(5, 8)
    assert None not in tf_cpuopt.optimize(path, target).differences.values()
    shutil.rmtree(path), (tmp_path / "words.txt").unlink()

    def logits(total):
        return np.tanh(2 * (module.embedding.numpy()[[2, 0, 1]] @ module.weights.numpy() + total))

    answer = tf_cpuopt.load(target)(["cat", "dög", "the"], 2)
    assert_close(answer["logits"], logits(0))
    assert answer["words"].tolist() == [b"CAT", "DöG".encode(), b"THE"]
    accumulate, step = tf_cpuopt.load(target, "accumulate"), (x @ module.weights.numpy()).sum(0)
    assert_close([accumulate(x)["total"] for _ in range(2)], [step, 2 * step])
    loaded = tf.saved_model.load(str(target))
    loaded.signatures["accumulate"](x=x)
    assert_close(
        loaded.signatures["serving_default"](words=tf.constant(["cat", "?", "the"]), scale=tf.constant(2.0))[
            "logits"
        ],
        logits(step),
    )


def test_a_tensorflow_1_model(tmp_path):
    x, w = normal(3, 8), normal(8, 4)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        fed, variable = tf.compat.v1.placeholder(tf.float32, [None, 8]), tf.Variable(w)
        session.run(variable.initializer)
        tf.compat.v1.saved_model.simple_save(
            session, str(tmp_path / "old"), {"x": fed}, {"y": tf.tanh(fed @ variable)}
        )
    assert tf_cpuopt.optimize(tmp_path / "old", tmp_path / "new").format_version == 1
    for name in "old", "new":
        assert_close(tf_cpuopt.load(tmp_path / name)(x=x)["y"], np.tanh(x @ w))


def test_random_outputs_do_not_fail_the_check(tmp_path):
    module, w = tf.Module(), normal(4, 4)
    module.run = traced(lambda x: {"fixed": x @ w, "random": tf.random.normal([4, 4]) @ w}, w)
    tf.saved_model.save(module, str(tmp_path / "source"), module.run)
    assert tf_cpuopt.optimize(tmp_path / "source", tmp_path / "target").differences["serving_default"] < 1e-5


def test_a_newer_format_is_refused_by_every_loader(optimized, example, tmp_path):
    model = source.read(optimized)
    for node in (
        node for function in model.meta_graphs[0].graph_def.library.function for node in function.node_def
    ):
        if "format_version" in node.attr:
            node.attr["format_version"].i = 2
    shutil.copytree(optimized, tmp_path / "newer")
    (tmp_path / "newer" / "saved_model.pb").write_bytes(model.SerializeToString())
    with pytest.raises(ValueError, match=r"format version 2.*Upgrade"):
        tf_cpuopt.load(tmp_path / "newer")
    loaded = tf.saved_model.load(str(tmp_path / "newer"))
    with pytest.raises(tf.errors.UnimplementedError, match=r"format version 2.*Upgrade"):
        loaded.signatures["serving_default"](image=example[0])


def test_an_existing_target_is_replaced_only_on_request(exported, classifier, tmp_path):
    _, target = classifier
    before = contents(target)
    with pytest.raises(FileExistsError, match="overwrite"):
        tf_cpuopt.optimize(exported, target)
    with pytest.raises(FileExistsError, match="not a SavedModel"):
        tf_cpuopt.optimize(exported, tmp_path, overwrite=True)
    for inside in target, target / "optimized", tmp_path:
        with pytest.raises(ValueError, match="outside"):
            tf_cpuopt.optimize(target, inside, overwrite=True)
    with pytest.raises(ValueError, match="differs from the source's"):
        tf_cpuopt.optimize(exported, target, tolerance=0, overwrite=True)
    assert contents(target) == before
    tf_cpuopt.optimize(exported, target, overwrite=True)
    assert source.format_version(source.read(target).meta_graphs[0]) == 1
    assert sorted(path.name for path in tmp_path.iterdir()) == ["classifier", "words.txt"]


@pytest.mark.parametrize(
    "file", ["saved_model.pb", "variables/variables.data-00000-of-00001", "variables/variables.index"]
)
@pytest.mark.parametrize("keep", [0.5, None])
def test_a_truncated_or_missing_file_writes_nothing(exported, tmp_path, file, keep):
    broken = Path(shutil.copytree(exported, tmp_path / "broken"))
    data = (broken / file).read_bytes()
    (broken / file).write_bytes(data[: int(len(data) * keep)]) if keep else (broken / file).unlink()
    with pytest.raises((ValueError, FileNotFoundError), match=r"broken.*(damaged|saved_model.pb)"):
        tf_cpuopt.optimize(broken, tmp_path / "target")
    assert list(tmp_path.iterdir()) == [broken]


def test_a_disk_that_takes_no_more_leaves_no_target(exported, tmp_path):
    code = """
        import resource, sys, tf_cpuopt
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        tf_cpuopt.optimize(*sys.argv[1:])
    """
    assert f"Errno {errno.EFBIG}" in python(code, exported, tmp_path / "target").stderr
    assert not list(tmp_path.iterdir())


def test_a_kill_leaves_no_target_and_the_next_run_cleans_up(exported, tmp_path):
    code = """
        import logging, os, sys, tf_cpuopt
        log = logging.getLogger("tf_cpuopt")
        log.setLevel("INFO")
        log.addFilter(lambda record: "Checking" in record.msg and os.kill(os.getpid(), 9))
        tf_cpuopt.optimize(*sys.argv[1:])
    """
    before = contents(exported)
    assert python(code, exported, tmp_path / "target").returncode == -9
    assert [path.name[0] for path in tmp_path.iterdir()] == ["."] and contents(exported) == before
    tf_cpuopt.optimize(exported, tmp_path / "target")
    assert [path.name for path in tmp_path.iterdir()] == ["target"]


def test_calibration_batches_are_what_is_checked(exported, example, tmp_path):
    with pytest.raises(ValueError, match="has shape"):
        tf_cpuopt.optimize(exported, tmp_path / "target", calibration=[example[0][0]])
    assert (
        tf_cpuopt.optimize(exported, tmp_path / "target", calibration=iter([example[0]])).differences["serve"]
        < 1e-5
    )
