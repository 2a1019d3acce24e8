import numpy as np
import pytest
import tensorflow as tf

from tests.support import check, normal, stock, traced, watching


def stateless(shape, key, counter, alg=1):
    return tf.raw_ops.StatelessRandomUniformV2(shape=shape, key=key, counter=counter, alg=alg) * 1.5


@pytest.mark.parametrize("shape", [(), (0, 3), (5,), (67, 1031), (1, 2, 1, 2, 3, 2, 5)])
@pytest.mark.parametrize("counter", [(7, 9), (2**32 - 3, 0), (2**64 - 21, 2**32 - 1), (2**64 - 2, 2**64 - 1)])
def test_stateless_numbers_are_tensorflows(shape, counter):
    inputs = np.int32(shape), np.uint64([0x123456789ABCDEF]), np.uint64(counter)
    with stock():
        expected = traced(stateless, *inputs)(*inputs)
    assert check(stateless, *inputs, reference=lambda *_: expected, tolerance=0).fired["stateless_uniform"]


def test_another_generator_is_left_to_tensorflow():
    inputs = np.int32([5]), np.uint64([1]), np.uint64([1, 2])
    with pytest.raises(tf.errors.OpError, match=r"(?i)threefry"):
        traced(lambda *values: stateless(*values, alg=2), *inputs)(*inputs)


def test_dropout_continues_tensorflows_stream():
    def three_calls():
        tf.random.set_seed(3)
        step = traced(lambda x: tf.gradients(tf.nn.dropout(x, 0.5, seed=4) ** 2, x)[0], x)
        return np.stack([step(x) for _ in range(3)])

    x = normal(41, 53)
    with stock():
        expected = three_calls()
    with watching() as rewrites:
        np.testing.assert_array_equal(three_calls(), expected)
    tf.random.set_seed(None)
    assert rewrites.fired["stateful_uniform"] and np.any(expected[0] != expected[1])
