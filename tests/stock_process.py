"""Stock TensorFlow in a process of its own, since oneDNN is chosen at start-up and can corrupt the heap."""

import functools
import gc
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from unittest import mock


def _start(grappler):
    import tensorflow as tf
    from tensorflow.python.util import _pywrap_util_port

    from tf_cpuopt import native

    gc.freeze()
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": not grappler})
    return native.configuration["enabled"], _pywrap_util_port.IsMklEnabled()


@functools.cache
def stock_process(onednn=False, grappler=False):
    """An executor. Without `grappler`, graphs run as they are written."""
    executor = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    # From its very start, since it imports the main module first.
    with mock.patch.dict(
        os.environ,
        TF_CPUOPT="0",
        TF_ENABLE_ONEDNN_OPTS=str(int(onednn)),
        TF_CPP_MIN_LOG_LEVEL="3",
        TF_NUM_INTRAOP_THREADS="1",
    ):
        assert executor.submit(_start, grappler).result() == (False, onednn)
    return executor
