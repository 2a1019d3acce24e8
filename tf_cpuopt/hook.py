"""Answers the graph pass, which calls from whichever thread instantiates a graph."""

from __future__ import annotations

import atexit
import ctypes
import sys
import traceback

from tensorflow.core.framework import graph_pb2

from tf_cpuopt import native
from tf_cpuopt.graph import exchange
from tf_cpuopt.rewrite.driver import Remapper
from tf_cpuopt.rules import PHASES, WORTH_A_LOOK

_EDITS, _FAILURE, _INTERRUPTED = range(3)  # RemapperOutcome in cc/kernels/remapper.h

remapper = Remapper(PHASES, skipped=native.configuration["skip_rules"].replace(",", " ").split())


def _edits(snapshot: bytes) -> bytes:
    graph = exchange.read(graph_pb2.GraphDef.FromString(snapshot))
    remapper.run(graph)
    if not any(node.is_ours for node in graph.nodes):
        return b""
    if native.configuration["verbose"]:
        print("tf_cpuopt: rewrote a graph:", dict(graph.fired), file=sys.stderr)
    return bytes(exchange.edits(graph).SerializeToString())


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_void_p)
def _callback(snapshot: int, size: int, reply: int) -> int:
    try:
        outcome, data = _EDITS, _edits(ctypes.string_at(snapshot, size))
    except KeyboardInterrupt:
        return _INTERRUPTED
    except Exception:
        outcome, data = _FAILURE, traceback.format_exc().encode()
    native.library.tf_cpuopt_reply(ctypes.c_void_p(reply), data, ctypes.c_size_t(len(data)))
    return outcome


def enable() -> None:
    """Rewrites the graphs that TensorFlow instantiates from now on, unless TF_CPUOPT=0."""
    if native.configuration["enabled"]:
        native.library.tf_cpuopt_set_remapper(_callback, " ".join(WORTH_A_LOOK).encode())


# At exit too: no thread may call into an interpreter that is shutting down.
@atexit.register
def disable() -> None:
    """Leaves alone the graphs instantiated from now on. A function that has run keeps its graph."""
    native.library.tf_cpuopt_set_remapper(None, b"")
