"""How a process that uses tf_cpuopt starts workers, is interrupted, runs short and ends."""

import textwrap

import pytest

from tests.support import python, succeeds

WORK = """
import os, signal, sys, threading, numpy as np, tensorflow as tf, tf_cpuopt
from tests import reference
from tests.support import assert_close, normal

def work(size=24):
    x, w, calls = normal(2, size, size, 32), normal(3, 3, 32, 32), tf_cpuopt.stats()["kernel_calls"]
    y = tf_cpuopt.ops.fused_conv2d(x, tf.Variable(w), padding="SAME")
    z = tf.function(lambda y: tf.nn.relu(y @ w[0, 0]), autograph=False)(y)
    assert_close(z, np.maximum(reference.conv(x, w, padding="SAME") @ w[0, 0], 0), 1e-4)
    return tf_cpuopt.stats()["kernel_calls"] >= calls + 2

def before_rewriting(action):
    remap = tf_cpuopt.hook.remapper.run
    def run(graph):
        tf_cpuopt.hook.remapper.run = remap
        action(), remap(graph)
    tf_cpuopt.hook.remapper.run = run
"""


def program(code):
    return WORK + textwrap.dedent(code)


def test_exit_while_kernels_run_and_a_graph_is_rewritten():
    code = """
        import atexit, time
        w, x = tf.Variable(tf.eye(256)), tf.ones([256, 256])
        def forever():
            step = lambda y: [tf.transpose(tf.tanh(y @ w)) + y[:1] @ w]
            tf.function(lambda: tf.while_loop(lambda y: y[0, 0] != 7.5, step, [x]), autograph=False)()
        threading.Thread(target=forever, daemon=True).start()
        while tf_cpuopt.stats()["kernel_calls"] < 20:
            time.sleep(0.01)

        rewriting, exiting = threading.Event(), threading.Event()
        before_rewriting(lambda: (rewriting.set(), exiting.wait(), time.sleep(0.1), print("rewritten")))
        atexit.register(exiting.set)
        threading.Thread(target=forever, daemon=True).start()
        rewriting.wait()
        sys.exit(3)
    """
    done = python(program(code))
    assert (done.returncode, done.stdout) == (3, "rewritten\n"), done.stderr


def test_a_signal_during_a_rewrite_has_its_usual_effect_afterwards():
    code = """
        def time_out(*_):
            raise TimeoutError
        handlers = {
            signal.SIGINT: signal.default_int_handler,
            signal.SIGTERM: lambda *_: sys.exit(),
            signal.SIGALRM: time_out,
        }
        for number, handler in handlers.items():
            signal.signal(number, handler)
            x, rewritten = tf.constant(normal(3, 3)), tf_cpuopt.stats()["graphs_rewritten"]
            before_rewriting(lambda: os.kill(os.getpid(), number))
            try:
                tf.function(lambda x: x @ x, autograph=False)(x)
            except BaseException as error:
                print(type(error).__name__, tf_cpuopt.stats()["graphs_rewritten"] - rewritten, work())
    """
    lines = succeeds(program(code)).stdout.splitlines()
    assert lines == [f"{name} 1 True" for name in ("KeyboardInterrupt", "SystemExit", "TimeoutError")]


def test_multiprocessing_workers(tmp_path):
    code = """
        import multiprocessing
        def eager_work(size):
            x = normal(size, size)
            assert_close(tf_cpuopt.ops.fused_matmul(x, tf.Variable(x)), np.float64(x) @ x)
            return True
        def in_workers(method, function):
            with multiprocessing.get_context(method).Pool(1 + (method == "fork")) as pool:
                print(all(pool.map(function, [40, 41, 42])))
        if __name__ == "__main__":
            in_workers("fork", work)
            work(), eager_work(40)
            in_workers("spawn", work)
            in_workers("forkserver", work)
            # TensorFlow's own threads are gone in such a child, so it can run no function.
            in_workers("fork", eager_work)
    """
    (script := tmp_path / "workers.py").write_text(program(code))
    launch = "import runpy, sys; runpy.run_path(sys.argv[1], run_name='__main__')"
    assert succeeds(launch, script).stdout == "True\n" * 4


@pytest.mark.parametrize(("threads", "caller_works"), [("1", "0"), ("64", "1")])
def test_concurrent_callers_on_one_core_with_pools_of(threads, caller_works):
    code = """
        from concurrent.futures import ThreadPoolExecutor
        with ThreadPoolExecutor(4) as callers:
            assert all(callers.map(work, range(20, 28)))
    """
    succeeds(
        "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])" + program(code),
        TF_NUM_INTRAOP_THREADS=threads,
        TF_NUM_INTEROP_THREADS=threads,
        TF_CPUOPT_USE_CALLER_THREAD=caller_works,
    )


def test_a_call_that_runs_out_of_memory_raises_and_works_once_there_is_more():
    code = """
        import pytest, resource
        from tests.safety.memory import limit_memory
        x, w = tf.ones([64, 4096]), tf.Variable(tf.ones([4096, 8192]))
        calls = {
            "packed weights": tf.function(lambda: x @ w, autograph=False),
            "allocating tensor": tf.function(lambda: w[:, :1] @ w[:1], autograph=False),
        }
        work()
        for cause, call in calls.items():
            limit_memory(96 << 20)
            with pytest.raises(tf.errors.ResourceExhaustedError, match=cause):
                call()
            assert work()
            resource.setrlimit(resource.RLIMIT_DATA, [resource.RLIM_INFINITY] * 2)
            assert call()[-1, -1] in (1, 4096)
    """
    # With oneDNN on, TensorFlow's allocator may take all that is left, and then has none for its own tables.
    succeeds(program(code), TF_ENABLE_ONEDNN_OPTS="0")


def test_an_output_too_large_for_the_machine_raises_and_the_next_call_works():
    code = """
        import pytest
        column = tf.ones([1 << 22, 1])
        with pytest.raises(tf.errors.ResourceExhaustedError):
            tf_cpuopt.ops.fused_matmul(column, column, transpose_b=True)
        assert work()
    """
    succeeds(program(code))


def test_a_process_that_is_throttled_as_by_a_cpu_quota():
    code = """
        import subprocess
        from concurrent.futures import ThreadPoolExecutor
        throttle = "for i in $(seq 40); do kill -STOP $PPID; sleep 0.03; kill -CONT $PPID; sleep 0.02; done"
        quota = subprocess.Popen(["sh", "-c", throttle])
        with ThreadPoolExecutor(4) as callers:
            while quota.poll() is None:
                assert all(callers.map(work, range(40, 44)))
        assert quota.returncode == 0
    """
    succeeds(program(code), TF_NUM_INTRAOP_THREADS="16")
