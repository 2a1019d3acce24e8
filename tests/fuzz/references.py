"""What the stock processes are asked for."""

import tensorflow as tf

from tests.fuzz.draw import draw
from tests.fuzz.runners import bare_kernels, eagerly


def drawn(seed):
    """A program and its outcomes in float64."""
    with bare_kernels():
        program = draw(seed)
    try:
        exact = eagerly(program, tf.float64)
    except LookupError:  # an op has no gradient, or no second one
        program.mode = "forward"
        exact = eagerly(program, tf.float64)
    results = (y for call in exact if not isinstance(call, str) for y in call.values())
    if program.numbers == "whole" and any((abs(y) > 2**24).any() for y in results):
        program.numbers = "fp32"  # since float32 cannot count that far
        exact = eagerly(program, tf.float64)
    return program, exact


def on_stock_kernels(program, dtype, moved):
    """Nothing, for a type that some op lacks."""
    try:
        return eagerly(program, tf.as_dtype(dtype), moved)
    except TypeError:
        return []
