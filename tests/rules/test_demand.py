import numpy as np
import pytest
import tensorflow as tf

from tests.support import check, normal, traced


def block(x, w, offsets):
    x = tf.tanh(x @ w) + offsets
    return x + tf.nn.gelu(tf.einsum("bti,ij->btj", x, w)), x


@pytest.mark.parametrize("index", [0, 3, -1, -2])
@pytest.mark.parametrize("unknown", [(), (0,)])
def test_only_the_token_that_is_read_is_computed(index, unknown):
    x = normal(2, 7, 20)
    x[:, 1] = np.nan
    rewrites = check(lambda *v: block(*v)[0][:, index], x, normal(20, 20), normal(7, 20), unknown=unknown)
    assert [node.output.shape[1] for node in rewrites.nodes if node.op == "CpuoptEinsum"] == [1, 1]


@pytest.mark.parametrize(
    ("ending", "tokens"),
    [
        (lambda y, x: (y[:, 0], x), [1, 7]),
        (lambda y, x: (y[:, 0], y[:, 0] * 2), [1, 1, 1, 1]),
        (lambda y, x: (y[:, 0], y[:, 1]), [7, 7]),
        (lambda y, x: y[:, :, 0], [7, 7]),
        (lambda y, x: y[1:, 0], [7, 7]),
    ],
)
def test_what_else_is_read_is_computed(ending, tokens):
    rewrites = check(lambda *v: ending(*block(*v)), normal(2, 7, 20), normal(20, 20), normal(7, 20))
    assert sorted(node.output.shape[1] for node in rewrites.nodes if node.op == "CpuoptEinsum") == tokens


def test_a_token_past_the_end_is_still_an_error():
    inputs = normal(2, 3, 20), normal(20, 20)
    with pytest.raises(tf.errors.InvalidArgumentError):
        traced(lambda x, w: (x @ w)[:, 5], *inputs, unknown=[1])(*inputs)


@pytest.mark.parametrize("size", [8, 9])
@pytest.mark.parametrize(("taps", "last_taps", "fired"), [(3, 1, 2), (2, 1, 2), (3, 3, 0)])
def test_a_stride_moves_to_the_convolutions_before_it(size, taps, last_taps, fired):
    def function(x, wide, narrow, last):
        y = tf.nn.relu(tf.nn.conv2d(tf.nn.relu(tf.nn.conv2d(x, wide, 1, "SAME")), narrow, 1, "SAME") + x)
        return tf.nn.conv2d(y, narrow, 2, "VALID"), tf.nn.conv2d(y, last, 2, "SAME")

    inputs = (
        normal(2, size, 11, 8),
        normal(taps, taps, 8, 8),
        normal(1, 1, 8, 8),
        normal(last_taps, last_taps, 8, 5),
    )
    assert check(function, *inputs, unknown=[0]).fired["every_other_pixel"] == fired
