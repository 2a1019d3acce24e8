"""Runs the user's functions without changing the user's state."""

import contextlib
import random
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.framework import function_pb2, node_def_pb2

from tf_cpuopt.graph.attributes import op_definition

_WRITES_FILES = re.compile("Save(V2|Slices)?|MergeV2Checkpoints|WriteFile|Write.*Summary")
_VARIABLE_OPS = re.compile(".*Variable.*|Resource.*|VarIsInitializedOp|DisableCopyOnRead|Rng.*|Stateful.*")
_HARMLESS = re.compile("Identity.?|(Stateless)?(If|Case|While)|LookupTable(Find|Size|Export)V2|Optional.*")


@contextlib.contextmanager
def random_state_kept() -> Iterator[None]:
    """Building a Keras layer draws its seeds from Python's generator, and tracing may run any code."""
    python, numpy = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


def nodes_reached(
    nodes: Iterable[node_def_pb2.NodeDef], library: function_pb2.FunctionDefLibrary
) -> Iterator[node_def_pb2.NodeDef]:
    """These, and those of every function that they call."""
    functions, pending = {function.signature.name: function for function in library.function}, list(nodes)
    while pending:
        yield (node := pending.pop())
        for name in (
            node.op,
            *(f.name for value in node.attr.values() for f in (value.func, *value.list.func)),
        ):
            pending += functions.pop(name).node_def if name in functions else ()


def writes_files(node: node_def_pb2.NodeDef) -> bool:
    return bool(_WRITES_FILES.fullmatch(node.op))


def changes_more_than_variables(node: node_def_pb2.NodeDef) -> bool:
    """Such as a file, an iterator, a table or, through Python, anything."""
    if writes_files(node) or "PyFunc" in node.op:
        return True
    definition = op_definition(node.op)
    takes_handle = definition is not None and any(a.type == tf.resource for a in definition.input_arg)
    return takes_handle and not _VARIABLE_OPS.fullmatch(node.op) and not _HARMLESS.fullmatch(node.op)


def on_copies(concrete: Any, inputs: Sequence[Any]) -> Callable[[], object]:
    """A call of a concrete function, in which each variable is a copy of its own."""

    def copied(variable: tf.Variable) -> tf.Variable:
        return tf.Variable(tf.raw_ops.DeepCopy(x=variable), trainable=False, shape=variable.shape)

    inputs = tf.nest.map_structure(lambda x: copied(x) if isinstance(x, tf.Variable) else x, inputs)
    copies = {id(variable.handle): copied(variable) for variable in concrete.variables}
    concrete.set_external_captures(
        [copies[id(x)].handle if id(x) in copies else x for x in concrete.captured_inputs]
    )
    return lambda _kept=copies: concrete(*inputs)  # type: ignore[misc]
