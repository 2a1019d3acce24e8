"""Draws a program step by step. Each is tried on the inputs of every call, and kept if it fits."""

import contextlib
import copy
import math
import random

import numpy as np
import tensorflow as tf

from tests.fuzz.program import CALLS, KINDS, SIZES, Program, Step, UnfitError
from tests.fuzz.run import Run
from tests.fuzz.runners import bare_kernels
from tests.fuzz.site import MOST_ELEMENTS

_REFUSALS = UnfitError, ValueError, IndexError, tf.errors.InvalidArgumentError
# How often the single ops are drawn, where that is not once. Patterns together are a third of the steps.
_WEIGHTS = {
    "unary": 3,
    "sum_or_product": 6,
    "matmul": 4,
    "index": 3,
    "reshape": 3,
    "transpose": 2,
    "joined": 2,
}
_WEIGHTS |= {
    "binary": 2,
    "written_in_place": 0.15,
    "hidden_rank": 0.3,
    "growing_loop": 0.3,
    "segment_mean": 0.3,
}
# What rules fuse with an op, or move through it, often comes next.
_FOLLOWERS = {
    **dict.fromkeys(("matmul", "einsum", "convolution"), "sum_or_product sum_or_product bias unary reshape"),
    "siblings": "joined repeated repeated enlarged sum_or_product",
    "sum_or_product": "index index unary total joined",
    "transpose": "sum_or_product total joined enlarged bias",
}


def _settings(seed, rng):
    program = Program(
        seed,
        mode=rng.choice(["forward"] * 4 + ["backward"] * 3 + ["train", "penalty"]),
        runner=rng.choice(
            ["function"] * 14 + ["unlowered", "session", "session", "session_v1", "session_v1", "load"]
        ),
        numbers=rng.choice(["fp32"] * 7 + ["whole", "whole", "bf16"]),
        poison=rng.choice([0.0] * 8 + [math.nan, math.nan, math.inf, -math.inf]),
        change=rng.choice(["assign", "assign", "assign", "inplace", "dlpack", "export"]),
        observed=rng.choice([""] * 4 + ["before", "after"]),
        is_static=rng.random() < 0.2,
    )
    # Adam's steps are not whole, and a session runs writes in any order.
    if program.mode in ("train", "penalty") and (program.numbers != "fp32" or program.in_session):
        program.mode = "backward"
    if program.mode == "train" or program.runner != "function":
        program.change = "assign"
    if program.runner != "function":
        program.observed = ""
    if program.numbers == "whole":
        program.poison = 0.0
    return program


def _input_shapes(rng, is_static):
    shape = rng.choices(SIZES, k=rng.choice([1, 2, 2, 3, 3, 3, 4, 4, 4, 4, 5]))
    while math.prod(shape) > MOST_ELEMENTS // 2:
        shape[shape.index(max(shape))] //= 2
    varying = [] if is_static else rng.choice([[], [0], [0], [0], [0, 1], [1], [1, 2], [len(shape) - 1]])
    sizes = (1, 1, 2, 3, 4, 7) + ((0,) if rng.random() < 0.2 else ())
    later = [
        [rng.choice(sizes) if axis in varying else n for axis, n in enumerate(shape)]
        for _ in range(CALLS - 1)
    ]
    return list(map(tuple, [shape, *later]))


def _fits(kind, shapes):
    if len({len(shape) for shape in shapes}) > 1 or len(shapes[0]) not in kind.ranks:
        return False
    return not kind.is_pattern or (len({shape[1:] for shape in shapes}) == 1 and all(map(all, shapes)))


class _Drawing:
    def __init__(self, program, shapes, rng):
        self.program, self._run = program, Run(program, tf.float64, spelled_out=True, is_drawing=True)
        self._values = []  # of each call that has not failed
        for self._run.call in range(CALLS):
            self._values.append([self._run.input((0, 0), shapes, rng)])
        program.shapes.append(shapes)

    def try_step(self, step, may_fail):
        """`may_fail` lets it raise in the last call."""
        program, made = self.program, []
        if not _fits(KINDS[step.kind], program.shapes[step.operand]):
            return False
        before = copy.copy(program.inputs), copy.copy(program.variables)
        with contextlib.suppress(*_REFUSALS):
            for call, values in enumerate(self._values):
                self._run.call, self._run.awaited = tf.constant(call), []
                try:
                    y = self._run.take(len(values), step, values)
                except tf.errors.InvalidArgumentError:
                    if may_fail and call == CALLS - 1:
                        break
                    raise
                if y.shape.rank > 5 or y.shape.num_elements() > MOST_ELEMENTS or not (np.abs(y) < 500).all():
                    raise UnfitError
                made.append(y)
            del self._values[len(made) :]
            for values, y in zip(self._values, made, strict=True):
                values.append(y)
            program.shapes.append([tuple(y.shape) for y in made])
            program.steps.append(step)
            return True
        program.inputs, program.variables = before
        self._run.variables = {key: w for key, w in self._run.variables.items() if key in program.variables}
        return False


def draw(seed):
    rng = random.Random(seed)
    program = _settings(seed, rng)
    drawing = _Drawing(program, _input_shapes(rng, program.is_static), rng)
    kinds = {name: kind for name, kind in KINDS.items() if kind.linear or program.numbers != "whole"}
    weights = [0.6 if kind.is_pattern else _WEIGHTS.get(name, 1) for name, kind in kinds.items()]
    length, may_fail = rng.randint(5, 30), rng.random() < 0.25
    while length > 0:
        (name,), count = rng.choices(list(kinds), weights), len(program.shapes)
        if program.steps and (likely := _FOLLOWERS.get(program.steps[-1].kind)) and rng.random() < 0.45:
            name = rng.choice([follower for follower in likely.split() if follower in kinds])
        operand = count - 1 if rng.random() < 0.75 else rng.randrange(count)
        # A pattern stands for several ops.
        length -= drawing.try_step(Step(name, rng.getrandbits(32), operand), may_fail) * (
            1 + 3 * kinds[name].is_pattern
        )
    return program


def of_steps(names, shape, seed=0, **settings):
    """Each of these steps on the one before, as far as they fit."""
    program, rng = Program(seed, **settings), random.Random(seed)
    with bare_kernels():
        drawing = _Drawing(program, [shape] * CALLS, rng)
        program.inputs[0, 0] = [shape] * CALLS, list(shape)
        for name in names:
            drawing.try_step(Step(name, rng.getrandbits(32), len(program.steps)), may_fail=False)
    return program
