"""What the stock processes are asked for."""

import tensorflow as tf

from tests.fuzz.draw import draw
from tests.fuzz.runners import bare_kernels, eagerly


def drawn(seed):
    """A program and its outcomes in float64."""
    with bare_kernels():
        program = draw(seed)
    try:
        return program, eagerly(program, tf.float64)
    except LookupError:  # an op has no gradient, or no second one
        program.mode = "forward"
        return program, eagerly(program, tf.float64)


def on_stock_kernels(program, dtype, moved):
    """Nothing, for a type that some op lacks."""
    try:
        return eagerly(program, tf.as_dtype(dtype), moved)
    except TypeError:
        return []
