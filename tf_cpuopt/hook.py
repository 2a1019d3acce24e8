"""Answers the graph pass, which calls from whichever thread instantiates a graph."""

import atexit
import contextlib
import ctypes
import functools
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import Any

from tensorflow.core.framework import graph_pb2

from tf_cpuopt import native
from tf_cpuopt.graph import exchange
from tf_cpuopt.graph.ir import Graph
from tf_cpuopt.rewrite.driver import Remapper
from tf_cpuopt.rules import PHASES, WORTH_A_LOOK
from tf_cpuopt.rules.precision import ATTRIBUTES

_EDITS, _FAILURE = range(2)  # RemapperOutcome in cc/kernels/remapper.h

remapper = Remapper(PHASES, skipped=native.configuration["skip_rules"].replace(",", " ").split())

_ARGUMENTS = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_bool, ctypes.c_void_p
_Callback = ctypes.CFUNCTYPE(ctypes.c_int, *_ARGUMENTS)
_on_new_thread = ctypes.CFUNCTYPE(ctypes.c_int, _Callback, *_ARGUMENTS)(
    ("tf_cpuopt_call_on_new_thread", native.library)
)
_exchange_paused = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_bool)(
    ("tf_cpuopt_exchange_paused", native.library)
)


def callback_for(remap: Callable[[Graph, bool], None]) -> Any:
    """A RemapperCallback. `remap` is told whether the graph is the body of a control flow node."""

    def answer(snapshot: int, size: int, is_body: bool, reply: int) -> int:
        try:
            graph = exchange.read(graph_pb2.GraphDef.FromString(ctypes.string_at(snapshot, size)))
            graph.precision = ATTRIBUTES[native.configuration["precision"]]
            remap(graph, is_body)
            outcome, data = _EDITS, exchange.edits(graph).SerializeToString()
        except Exception:
            outcome, data = _FAILURE, traceback.format_exc().encode()
        native.library.tf_cpuopt_reply(ctypes.c_void_p(reply), data, ctypes.c_size_t(len(data)))
        return outcome

    # Any bytecode on the main thread may run a signal handler, whose exception could not leave a callback.
    # This way there is none, and the handler runs when TensorFlow returns.
    return _Callback(functools.partial(_on_new_thread, _Callback(answer)))


@callback_for
def _callback(graph: Graph, is_body: bool) -> None:
    remapper.run(graph)
    if graph.fired and native.configuration["verbose"]:
        print("tf_cpuopt: rules applied:", dict(graph.fired), file=sys.stderr)


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """Leaves alone the graphs that this thread instantiates meanwhile."""
    before = _exchange_paused(True)
    try:
        yield
    finally:
        _exchange_paused(before)


def enable() -> None:
    """Rewrites the graphs that TensorFlow instantiates from now on, unless TF_CPUOPT=0."""
    if native.configuration["enabled"]:
        native.library.tf_cpuopt_set_remapper(_callback, " ".join(WORTH_A_LOOK).encode())


# At exit too: no thread may call into an interpreter that is shutting down.
@atexit.register
def disable() -> None:
    """Leaves alone the graphs instantiated from now on. A function that has run keeps its graph."""
    native.library.tf_cpuopt_set_remapper(None, b"")
