"""Stock TensorFlow in a process of its own, since oneDNN is chosen at start-up and can corrupt the heap."""

import functools
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor


def _start(onednn, grappler):
    os.environ.update(TF_CPUOPT="0", TF_ENABLE_ONEDNN_OPTS=str(int(onednn)), TF_CPP_MIN_LOG_LEVEL="3")
    import tensorflow as tf

    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": not grappler})


@functools.cache
def stock_process(onednn=False, grappler=False):
    """An executor. Without `grappler`, graphs run as they are written."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start, (onednn, grappler))
