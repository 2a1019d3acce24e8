"""Loads the op library and wraps its C interface (cc/kernels/c_api.cc)."""

import ctypes
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.core.framework import attr_value_pb2, node_def_pb2

from tf_cpuopt.graph.attributes import decode, encode

DIRECTORY = Path(__file__).with_name("lib")
# TensorFlow's C++ interface changes with each minor release, so each has a library of its own.
LIBRARY = DIRECTORY / f"libtf_cpuopt-{'.'.join(tf.__version__.split('.')[:2])}.so"

_Receiver = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_size_t)

if not LIBRARY.exists():
    _built = sorted(path.stem.partition("-")[2] for path in DIRECTORY.glob("libtf_cpuopt-*.so"))
    raise ImportError(
        f"tf_cpuopt has no op library for TensorFlow {tf.__version__} in {DIRECTORY} "
        f"(it has {' and '.join(_built) or 'none'}). "
        "Rebuild it with `pip install --force-reinstall --no-deps --no-cache-dir <tf_cpuopt's source>`."
    )
raw_ops = tf.load_op_library(str(LIBRARY))
library = ctypes.CDLL(str(LIBRARY))


def ask(function: str, *arguments: Any) -> dict[str, Any]:
    """Calls `tf_cpuopt_<function>` and returns the fields of its answer. Its errors become ValueError."""
    answer = attr_value_pb2.NameAttrList()
    receive = _Receiver(lambda data, size: answer.ParseFromString(ctypes.string_at(data, size)))
    library[f"tf_cpuopt_{function}"](receive, *arguments)
    if answer.name:
        raise ValueError(answer.name)
    return {name: decode(answer.attr[name]) for name in sorted(answer.attr)}


configuration = ask("configuration")


def intra_op_threads() -> int:
    configured = tf.config.threading.get_intra_op_parallelism_threads()
    return int(configured or os.environ.get("TF_NUM_INTRAOP_THREADS") or 0) or len(os.sched_getaffinity(0))


def candidates(
    op: str, attrs: dict[str, Any], shapes: Sequence[Sequence[int]], dtypes: Sequence[int], threads: int = 0
) -> dict[str, Any]:
    """The `names`, `descriptions` and `scratch_bytes` of the algorithms for these inputs, best first."""
    node = node_def_pb2.NodeDef(op=op, attr=encode(op, attrs))
    node.attr["_shapes"].list.shape.extend(tf.TensorShape(shape).as_proto() for shape in shapes)
    node.attr["_types"].list.type.extend(dtypes)
    data = node.SerializeToString()
    return ask("candidates", data, ctypes.c_size_t(len(data)), threads or intra_op_threads())


def stats() -> dict[str, int]:
    """Counts since the process started, and the bytes that the caches hold now. See docs/settings.md."""
    return ask("stats")
