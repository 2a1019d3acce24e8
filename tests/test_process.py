"""Settings, and whatever else needs a process of its own."""

import subprocess
from pathlib import Path

import pytest

from tests.support import python, succeeds
from tf_cpuopt import native

MATMUL = """
import numpy as np, tensorflow as tf, tf_cpuopt
x = np.ones((300, 300), np.float32)
def run(): assert (tf.function(lambda x: tf.nn.relu(x @ x))(x).numpy() == 300).all()
"""


def test_the_import_prints_nothing_and_patches_nothing():
    done = succeeds("""
        import sys, tensorflow as tf
        from tensorflow.python.ops import gen_math_ops, gen_nn_ops
        modules = tf, tf.nn, tf.math, tf.linalg, gen_math_ops, gen_nn_ops
        before = [dict(vars(module)) for module in modules]
        print("mark", file=sys.stderr, flush=True)
        import tf_cpuopt
        for module, names in zip(modules, before):
            assert all(vars(module)[name] is value for name, value in names.items())
    """)
    assert done.stdout == "" and done.stderr.endswith("mark\n")


@pytest.mark.parametrize("onednn", ["0", "1"])
def test_eager_ops_run_on_our_kernels(onednn):
    succeeds(
        """
        import tf_cpuopt, numpy as np, tensorflow as tf
        from tests import reference
        from tests.support import assert_close, normal
        x, w, m = normal(2, 20, 20, 8), normal(3, 3, 8, 8), normal(200, 200)
        for call, expected in [
            (lambda: tf.matmul(m, m), m @ m),
            (lambda: tf.matmul(x, w[0, 0]), x @ w[0, 0]),
            (lambda: tf.einsum("abcd,de->abce", x, w[0, 0]), x @ w[0, 0]),
            (lambda: tf.nn.conv2d(x, w, 1, "SAME"), reference.conv(x, w, padding="SAME")),
            (lambda: tf.nn.depthwise_conv2d(x, w, [1] * 4, "VALID"), reference.depthwise(x, w)),
            (lambda: tf.nn.max_pool(x, 2, 2, "VALID"), reference.max_pool(x, 2, 2, "VALID")),
            (lambda: tf.nn.avg_pool(x, 3, 2, "SAME"), reference.avg_pool(x, 3, 2, "SAME")),
            (lambda: tf.add(m, m[0]), m + m[0]),
            (lambda: tf.less(m, m[0]), m < m[0]),
        ]:
            before = tf_cpuopt.stats()["kernel_calls"]
            assert_close(call(), expected)
            assert tf_cpuopt.stats()["kernel_calls"] == before + 1, expected.shape
        """,
        TF_ENABLE_ONEDNN_OPTS=onednn,
    )


def test_switched_off():
    succeeds(MATMUL + "tf_cpuopt.enable(); run(); assert not any(tf_cpuopt.stats().values())", TF_CPUOPT="0")


def test_skipped_rules_and_verbose():
    log = succeeds(
        MATMUL + "run()", TF_CPUOPT_SKIP_RULES="fuse_epilogue, chains", TF_CPUOPT_VERBOSE="1"
    ).stderr
    assert "'matmul': 1" in log and "fuse_epilogue" not in log and ": tiles" in log


@pytest.mark.parametrize(
    ("variable", "value", "valid"),
    [
        ("TF_CPUOPT_MAX_ISA", "mmx", "avx2"),
        ("TF_CPUOPT_CACHE_MB", "-1", "megabytes"),
        ("TF_CPUOPT_SKIP_RULES", "swich", "swish"),
    ],
)
def test_a_bad_setting_is_named(variable, value, valid):
    message = python("import tf_cpuopt", **{variable: value}).stderr.splitlines()[-1]
    assert message.startswith(f"ValueError: {variable}={value}") and valid in message


def test_a_failing_remapper_logs_once_and_the_stock_graph_runs():
    code = MATMUL + "tf_cpuopt.hook.remapper.run = lambda graph: 1 / 0\nrun(); run()"
    assert succeeds(code, TF_CPUOPT_STRICT="0").stderr.count("ZeroDivisionError") == 1
    assert python(code).returncode


def test_another_tensorflow_version_says_how_to_rebuild():
    message = python(
        "import tensorflow as tf; tf.__version__ = '2.99.0'; import tf_cpuopt"
    ).stderr.splitlines()[-1]
    assert message.startswith("ImportError") and "2.99.0" in message and "pip install" in message


def test_the_caches_stay_within_their_bound():
    succeeds(
        """
        import numpy as np, tf_cpuopt
        for rows in range(1, 400):
            image = np.ones((1, rows, 300, 4), "f")
            tf_cpuopt.ops.fused_conv2d(image, np.ones((2, 2, 4, 1), "f"), padding="SAME")
            assert 0 < tf_cpuopt.stats()["cache_bytes"] <= 1 << 20
        """,
        TF_CPUOPT_CACHE_MB="1",
    )


BUSY_THREADS = """
import os, time, numpy as np, tensorflow as tf, tf_cpuopt
tf.config.threading.set_intra_op_parallelism_threads({threads})
x = tf.ones([1500, 1500])
def ticks():
    threads = os.listdir("/proc/self/task")
    return {{t: int(open(f"/proc/self/task/{{t}}/schedstat").read().split()[0]) for t in threads}}
tf_cpuopt.ops.fused_matmul(x, x)
before = ticks()
for _ in range(5): tf_cpuopt.ops.fused_matmul(x, x)
spent = {{t: n - before.get(t, 0) for t, n in ticks().items()}}
busy = [t for t, n in spent.items() if n > sum(spent.values()) / 10]
print(len(busy), str(os.getpid()) in busy)
"""


@pytest.mark.parametrize(
    ("threads", "environment", "expected"),
    [
        (1, {}, "1 True"),
        (2, {"TF_CPUOPT_USE_CALLER_THREAD": "0"}, "2 False"),
        (2, {"TF_ONEDNN_THREADPOOL_USE_CALLER_THREAD": "false"}, "2 False"),
    ],
)
def test_how_many_threads_work_and_whether_the_caller_does(threads, environment, expected):
    assert succeeds(BUSY_THREADS.format(threads=threads), **environment).stdout.strip() == expected


@pytest.mark.parametrize(
    "environment",
    [
        {"TF_NUM_INTRAOP_THREADS": "64", "TF_CPUOPT_MAX_ISA": "avx2_vnni"},
        {"TF_NUM_INTRAOP_THREADS": "1", "TF_CPUOPT_MAX_ISA": "avx2"},
        {"TF_NUM_INTRAOP_THREADS": "5", "TF_CPUOPT_MAX_ISA": "avx", "TF_CPUOPT_USE_CALLER_THREAD": "0"},
    ],
    ids=["avx2_vnni_on_64_threads", "avx2_on_1_thread", "avx_on_5_threads"],
)
def test_the_kernels_with_other_pools_and_instruction_sets(environment):
    tests = Path(__file__).parent
    files = [
        *(
            tests / "ops" / f"test_{name}.py"
            for name in ("contractions", "images", "narrow", "quantized", "tensors")
        ),
        f"{tests}/rules/test_patterns.py::test_chains_give_what_their_stages_do",
    ]
    code = (
        "import sys, pytest; sys.exit(pytest.main(['-q', '-x', '-p', 'no:cacheprovider', '-k', 'not "
        "every_algorithm', *sys.argv[1:]]))"
    )
    done = python(code, *files, **environment)
    assert done.returncode == 0, done.stdout[-3000:]


def test_autotuning_remembers_its_winners_and_ignores_a_damaged_file(tmp_path):
    code = """
        import numpy as np, tensorflow as tf, tf_cpuopt
        y = tf_cpuopt.ops.fused_conv2d(np.ones((1, 30, 30, 32), "f"), tf.Variable(tf.ones([3, 3, 32, 32])))
        np.testing.assert_allclose(y, 288, 1e-4)
    """

    def run():
        return succeeds(
            code, TF_CPUOPT_AUTOTUNE="1", TF_CPUOPT_VERBOSE="1", XDG_CACHE_HOME=str(tmp_path)
        ).stderr

    run()
    (file,) = tmp_path.glob("tf_cpuopt/autotune-*")
    key, _ = file.read_text().split()
    file.write_text(f"{key} onednn")
    assert ": onednn" in run() and file.read_text() == f"{key} onednn"
    file.write_bytes(b"\xff\x00" * 99 + f"\n{key} winog".encode())
    run()
    assert file.read_bytes().split()[-1] != b"winog"


def test_vtune_gets_a_task_for_each_op(tmp_path):
    collector = tmp_path / "collector.so"
    subprocess.run(
        ["gcc", "-shared", "-fPIC", Path(__file__).with_name("itt_collector.c"), "-o", collector], check=True
    )
    lines = succeeds(
        MATMUL + "run()", INTEL_LIBITTNOTIFY64=str(collector), INTEL_ITTNOTIFY_GROUPS="all"
    ).stdout.splitlines()
    assert lines == ["begin CpuoptEinsum Relu tiles", "end"]


def test_only_the_c_interface_is_exported():
    symbols = subprocess.check_output(
        ["nm", "-D", "--defined-only", "--extern-only", native.LIBRARY], text=True
    ).split()[2::3]
    assert symbols and all(name.startswith("tf_cpuopt_") for name in symbols)
