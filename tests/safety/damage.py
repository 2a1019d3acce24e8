"""Calls each op as a damaged SavedModel could: `python -m tests.safety.damage CALLS_PER_OP [SEED]`.

It starts from valid calls and changes their shapes, types and attributes. Each is printed before it is made,
so the last line names the one that took the process down.
"""

import contextlib
import copy
import math
import os
import random
import re
import sys
from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context, execute

from tests.fuzz.draw import of_steps
from tests.fuzz.judge import run_ours
from tests.fuzz.program import KINDS
from tests.fuzz.runners import bare_kernels
from tests.safety.memory import limit_memory
from tests.support import normal, traced, watching
from tf_cpuopt import native, ops
from tf_cpuopt.graph import attributes

OPS = sorted(name for name in dir(native.raw_ops) if name.startswith("Cpuopt"))
_INTEGERS = [0, 0, 1, 1, 2, 3, 5, 7, 33, -1, -2]
_INTEGERS += [2**16, 2**30, 2**31 - 1, 2**31, 2**32, 2**62, 2**63 - 1, -(2**63)]
# Plans for the smaller two can run out of memory, where ASan's `new` aborts and does not throw.
_HUGE = [2**50, 2**62, *([] if "libasan" in os.environ.get("LD_PRELOAD", "") else [2**31, 2**40])]
_TYPES = [tf.float32, tf.float64, tf.int32, tf.int64, tf.bool, tf.int8, tf.uint8, tf.bfloat16]


@dataclass
class Input:
    dtype: tf.DType
    shape: list
    values: list = None  # of a small integer tensor

    def tensor(self):
        if self.dtype == tf.resource:
            return tf.Variable(np.ones(self.shape, np.float32)).handle
        values = np.resize(np.array(self.values or [1, 0]), math.prod(self.shape))
        return tf.reshape(
            tf.constant(values.astype(self.dtype.as_numpy_dtype)), tf.constant(self.shape, tf.int64)
        )


@dataclass
class Call:
    op: str
    inputs: list
    attrs: dict

    def _count(self, argument):
        if argument.number_attr:
            return max(self.attrs[argument.number_attr], 0)
        return len(self.attrs[argument.type_list_attr]) if argument.type_list_attr else 1

    def argument_of(self, index):
        """The argument that an input belongs to, and its place in it."""
        for argument in attributes.op_definition(self.op).input_arg:
            if index < self._count(argument):
                return argument, index
            index -= self._count(argument)
        raise LookupError

    def can_be_made(self):
        """TensorFlow counts a loaded node's inputs itself."""
        counted = sum(map(self._count, attributes.op_definition(self.op).input_arg))
        return len(self.inputs) == counted and all(
            math.prod(x.shape) < 2**20
            and math.prod(filter(None, x.shape)) < 2**63 // (8 if x.dtype == tf.resource else 1)
            for x in self.inputs
        )

    def run(self):
        outputs = sum(map(self._count, attributes.op_definition(self.op).output_arg))
        flat = [item for pair in self.attrs.items() for item in pair]
        tensors = [x.tensor() for x in self.inputs]
        return execute.execute(self.op.encode(), outputs, tensors, tuple(flat), context.context()) or []

    def infer(self, rng):
        """The shapes of the outputs, from partly known inputs."""

        def known(x):
            if x.values and x.dtype != tf.resource and rng.random() < 0.7:
                return x.tensor()
            sizes = [None if rng.random() < 0.1 else size for size in x.shape]
            return tf.compat.v1.placeholder(x.dtype, None if rng.random() < 0.1 else sizes)

        with tf.Graph().as_default() as graph:
            inputs, attrs = list(map(known, self.inputs)), attributes.encode(self.op, self.attrs)
            return [y.shape for y in graph._create_op_internal(self.op, inputs, attrs=attrs).outputs]


def _plain(value):
    if isinstance(value, tuple | list):
        return list(map(_plain, value))
    return value


def _chain_in_bytes(x):
    hidden = ops.fused_conv2d(x, normal(1, 1, 8, 8), activation="relu6")
    return ops.fused_conv2d(hidden, normal(3, 3, 8, 4), precision="int8", input_range=[0, 6])


def _made_by_rules():
    settings = [{}, {}, {"mode": "train"}]
    small = [([kind], (2, 4, 5, 8), seed, how) for kind in KINDS for seed, how in enumerate(settings)]
    small += [([kind], shape, 0, {}) for kind, shape in [("attention", (2, 5, 8)), ("cross_entropy", (2, 8))]]
    small += [(["embedding"], (2, 8), 0, {})]
    large = [([kind, "norm"], (16, 12, 12, 8), 0, {"mode": "backward"}) for kind in ("conv_block", "dense")]
    rounding = [(*plan, how | {"numbers": "bf16"}) for *plan, how in small[::3] + large]
    with watching() as rewrites:
        traced(_chain_in_bytes, image := normal(2, 5, 5, 8))(image)
    nodes = rewrites.nodes
    for names, shape, seed, how in small + large + rounding:
        if KINDS[names[0]].is_pattern and (program := of_steps(names, shape, seed, **how)).steps:
            nodes += run_ours(program)[1].nodes
    for node in nodes:
        shapes = [_shape_of(value) for value in node.inputs]
        if node.is_ours and None not in shapes:
            inputs = [
                Input(tf.as_dtype(v.dtype), shape, v.ints and list(v.ints))
                for v, shape in zip(node.inputs, shapes, strict=True)
            ]
            yield Call(node.op, inputs, {name: _plain(value) for name, value in node.attrs.items()})


def _shape_of(value):
    if value.dtype == tf.resource:
        return [8, 8]
    known = value.shape is not None and all(isinstance(size, int) for size in value.shape)
    return list(value.shape) if known else None


def _made_by_hand():
    def ones(*shape, dtype=tf.float32):
        return tf.ones(shape, dtype)

    raw, window = native.raw_ops, {"strides": [1] * 4, "padding": "SAME"}
    with tf.Graph().as_default() as graph:
        handle = tf.compat.v1.placeholder(tf.resource, [])
        raw.CpuoptUpdate(variables=[handle], inputs=[ones(8)], program=["Add 0 1"], results=[2], assigned=[0])
        ops.fused_matmul(ones(2, 5, 8), ones(8, 3), bias=ones(3), residual=ones(2, 5, 3), activation="relu")
        raw.CpuoptRandomUniform(shape=ones(2, dtype=tf.int32))
        ops.group_norm(ones(2, 3, 3, 8), groups=2)
        ops.layer_norm(ones(2, 8), addend=ones(2, 8))
        ops.attention(ones(2, 5, 3, 4), ones(2, 7, 3, 4), ones(2, 7, 3, 4))
        narrow = ones(2, 4, 4, 8, dtype=tf.bfloat16)
        equations = {"scores_equation": "bqhd,bkhd->bhqk", "output_equation": "bhqk,bkhd->bqhd"}
        raw.CpuoptAttention(query=narrow, key=narrow, value=narrow, args=[], **equations)
        raw.CpuoptPool(image=narrow, reduction="Max", ksize=[1, 2, 2, 1], **window)
        raw.CpuoptAssemble(images=[ones(1, 3, 3, 8)] * 2, repeats=[1, 2, 2, 1])
        for dtype, result in (tf.int8, tf.float32), (tf.uint8, tf.uint8):
            steps = {"args": [ones(4)], "fused_ops": ["Mul"], "Tout": result, "input_zero_point": 1}
            raw.CpuoptQuantizedMatMul(a=ones(5, 8, dtype=dtype), b=ones(8, 4, dtype=tf.int8), **steps)
            image, taps = ones(2, 5, 5, 8, dtype=dtype), ones(3, 3, 8, 4, dtype=tf.int8)
            raw.CpuoptQuantizedConv(image=image, filter=taps, **steps, **window)
    for operation in graph.get_operations():
        if operation.type in OPS:
            attrs = {
                name: _plain(attributes.decode(value)) for name, value in operation.node_def.attr.items()
            }
            yield Call(
                operation.type,
                [Input(x.dtype, [8, 8] if x is handle else list(x.shape)) for x in operation.inputs],
                attrs,
            )


def valid_calls():
    calls = defaultdict(list)
    for call in *_made_by_hand(), *_made_by_rules():
        with (
            contextlib.suppress(tf.errors.InvalidArgumentError),
            bare_kernels(),
        ):  # a guessed variable's shape
            call.run()
            calls[call.op].append(call)
    assert sorted(calls) == OPS, f"add a valid call of {set(OPS) - set(calls)}"
    return calls


class Damage:
    def __init__(self, rng, calls):
        self._rng, self._seen = rng, defaultdict(list)
        for call in (call for group in calls.values() for call in group):
            for name, value in call.attrs.items():
                self._seen[name].append(value)
        self._seen["algorithm"] = ["tiles", "onednn", "winograd", "direct", "thin", "depthwise"]
        self._seen["precision"] = ["bf16", "int8"]
        self._seen["input_range"] = [[-1.0, 1.0]]

    def _text(self, text):
        rng = self._rng
        if not (words := list(re.finditer(rng.choice([r"-?\d+", r"\w+", r".", r"attr \{.*?\} \}"]), text))):
            return text + rng.choice(["0", "a", " 1", ":"])
        word = rng.choice(words)
        new = rng.choice(
            ["", word[0] * 2, rng.choice(words)[0], str(rng.choice(_INTEGERS)), rng.choice(".,z:- ")]
        )
        return text[: word.start()] + new + text[word.end() :]

    def _list(self, items, changed, example):
        rng, items = self._rng, list(items)
        if not items:
            return [changed(example) for _ in range(rng.choice([1, 2, 4, 8]))]
        at = rng.randrange(len(items))
        new = rng.choice([[], [items[at]] * 2, [rng.choice(items)], *[[changed(items[at])]] * 4])
        return [] if rng.random() < 0.05 else items[:at] + new + items[at + 1 :]

    def _changed(self, kind, value):
        rng = self._rng
        if kind.startswith("list("):
            item = kind[5:-1]
            return self._list(
                value, lambda v: self._changed(item, v), {"string": "Add", "shape": []}.get(item, 1)
            )
        return {
            "int": lambda: rng.choice(
                [max(min(value + rng.choice([-1, 1]), 2**62), -(2**62)), rng.choice(_INTEGERS)]
            ),
            "float": lambda: rng.choice([0.0, -1.0, 1e38, 1e-44, math.inf, math.nan]),
            "bool": lambda: not value,
            "type": lambda: rng.choice(_TYPES).as_datatype_enum,
            "string": lambda: self._text(value),
            "shape": lambda: [2, 2],
        }[kind]()

    def attribute(self, call):
        attribute = self._rng.choice(attributes.op_definition(call.op).attr)
        name, allowed = attribute.name, attribute.allowed_values.list.s
        if attribute.has_minimum and attribute.type == "int":  # TensorFlow makes a list of this length
            call.attrs[name] = self._rng.randrange(6)
        elif allowed or self._rng.random() < 0.3:
            seen = [value for value in self._seen[name] if type(value) is type(call.attrs[name])]
            call.attrs[name] = copy.copy(self._rng.choice([item.decode() for item in allowed] or seen))
        else:
            call.attrs[name] = self._changed(attribute.type, call.attrs[name])

    def shape(self, call):
        x = self._rng.choice(call.inputs)
        x.shape = self._list(x.shape, lambda size: self._rng.choice([0, 1, 2, size + 1, 2 * size]), 1)

    def size_everywhere(self, call):
        """This keeps the inputs consistent, and so gets past the checks. A size is huge beside a zero."""
        rng = self._rng
        sizes = sorted({size for x in call.inputs for size in x.shape}) or [1]
        swaps = {rng.choice(sizes): rng.choice([0, 0, 1, 2, 7, 65])}
        if rng.random() < 0.3:
            swaps = {rng.choice(sizes): rng.choice(_HUGE), rng.choice(sizes): 0}
        for x in call.inputs:
            if x.values:
                x.values = [swaps.get(size, size) for size in x.values]
            else:
                x.shape = [swaps.get(size, size) for size in x.shape]

    def values(self, call):
        for x in (x for x in call.inputs if x.dtype in (tf.int32, tf.int64)):
            x.values = self._list(x.values or [0], lambda value: self._changed("int", value), 0)

    def dtype(self, call):
        index = self._rng.randrange(len(call.inputs))
        (argument, place), dtype = call.argument_of(index), self._rng.choice(_TYPES)
        call.inputs[index].dtype = dtype
        if argument.type_list_attr:
            call.attrs[argument.type_list_attr][place] = dtype.as_datatype_enum
        elif argument.type_attr:
            call.attrs[argument.type_attr] = dtype.as_datatype_enum

    def count(self, call):
        index, copies = self._rng.randrange(len(call.inputs)), self._rng.choice([0, 2])
        argument, place = call.argument_of(index)
        call.inputs[index : index + 1] = [copy.copy(call.inputs[index]) for _ in range(copies)]
        if argument.type_list_attr:
            call.attrs[argument.type_list_attr][place : place + 1] *= copies
        elif argument.number_attr:
            call.attrs[argument.number_attr] += copies - 1

    def __call__(self, valid):
        ways = (
            [self.attribute] * 5
            + [self.shape, self.size_everywhere] * 2
            + [self.values, self.dtype, self.count]
        )
        while True:
            call = copy.deepcopy(valid)
            with contextlib.suppress(LookupError, ValueError):  # an earlier change left nothing to change
                for way in self._rng.choices(ways, k=self._rng.choice([1, 1, 2, 3])):
                    way(call)
                if call.can_be_made():
                    return call


def attempt(call, rng):
    """Returns the name of the outcome."""
    inferred = None
    with contextlib.suppress(ValueError, TypeError, tf.errors.OpError):
        inferred = call.infer(rng)
    try:
        with bare_kernels():
            outputs = call.run()
    except tf.errors.OpError as error:
        assert not isinstance(error, tf.errors.InternalError), error
        return type(error).__name__
    if inferred is not None and "shapes" not in call.attrs:
        assert all(s.is_compatible_with(y.shape) for s, y in zip(inferred, outputs, strict=True)), inferred
    return "ran"


def main(count, seed=0):
    calls, outcomes = valid_calls(), Counter()
    limit_memory(1 << 30)
    damage = Damage(rng := random.Random(seed), calls)
    for op in OPS:
        for _ in range(count):
            call = damage(rng.choice(calls[op]))
            print(call, flush=True)
            outcomes[attempt(call, rng)] += 1
    print(dict(outcomes))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
