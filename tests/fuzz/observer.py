"""Compares the inferred shape of every value of a graph with its real one."""

import contextlib
import functools
import math
from unittest import mock

import tensorflow as tf
from tensorflow.python.ops import script_ops

from tf_cpuopt import hook
from tf_cpuopt.graph.attributes import KEPT
from tf_cpuopt.graph.ir import CONTROL_FLOW
from tf_cpuopt.graph.sizes import Unknown, symbols_of
from tf_cpuopt.rewrite.builder import Builder

_TYPES = {dtype.as_datatype_enum for dtype in (tf.float32, tf.float64, tf.int32, tf.int64, tf.bool)}


class Observer:
    def __init__(self):
        self.faults, self.count = [], 0
        self._functions, self._sizes = [], {}

    def start_call(self):
        self._sizes = {}

    def attach(self, graph):
        """Gives each node a follower that is shown its inputs and outputs."""
        in_loops, lasting, seen = set(), set(), set()
        for node in graph.in_order():
            new = set().union(*(symbols_of(value.shape) for value in node.outputs)) - seen
            seen |= new
            if node.op == "Enter" or (node.op != "Exit" and in_loops.intersection(node.predecessors())):
                in_loops.add(node)
            else:  # a size that a loop makes may change with each turn
                lasting |= new
            shown = [v for v in (*node.inputs, *node.outputs) if v.dtype in _TYPES and v.shape is not None]
            if node.op not in CONTROL_FLOW and node.inputs and any(value.node is node for value in shown):
                self._show(graph, node, shown, lasting)

    def _show(self, graph, node, values, lasting):
        check = functools.partial(self._check, repr(node), [value.shape for value in values], lasting)
        check.__name__ = "check"
        self._functions.append(check)
        types = tuple(value.dtype for value in values)
        token = script_ops._py_funcs.insert(check)
        graph.add(
            Builder(graph, node).node("PyFunc", values, [], token=token, Tin=types, Tout=(), **{KEPT: True})
        )

    def _check(self, node, shapes, lasting, *arrays):
        self.count += len(arrays)
        passing = {}

        def holds(size, real):
            if not isinstance(size, Unknown):
                return size == real
            tables = [self._sizes if symbol in lasting else passing for symbol in size.symbols]
            if len(tables) == 1:
                return size.factor * tables[0].setdefault(size.symbols[0], real // size.factor) == real
            factors = [table.get(symbol) for table, symbol in zip(tables, size.symbols, strict=True)]
            return None in factors or size.factor * math.prod(factors) == real

        for shape, array in zip(shapes, arrays, strict=True):
            if len(shape) != array.ndim or not all(map(holds, shape, array.shape, strict=True)):
                self.faults.append(f"at {node} the inferred shape {shape} is really {array.shape}")
        return []


@contextlib.contextmanager
def observing(when):
    """The graphs that are rewritten meanwhile, "before" the rules or "after" them."""
    observer, rules = Observer(), hook.remapper.run
    phases = [observer.attach, rules] if when == "before" else [rules, observer.attach]
    with mock.patch.object(hook.remapper, "run", lambda graph: [phase(graph) for phase in phases]):
        yield observer
