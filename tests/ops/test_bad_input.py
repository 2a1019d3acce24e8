import os

import numpy as np
import pytest
import tensorflow as tf

from tests.support import normal, python, stock, watching
from tf_cpuopt import native, ops

raw = native.raw_ops
IMAGE, FILTER = normal(1, 5, 5, 4), normal(3, 3, 4, 2)
WINDOW = {"strides": [1] * 4, "padding": "VALID"}


def elementwise(program, results=(1,), **attrs):
    return raw.CpuoptElementwise(
        inputs=[normal(3)], Tout=[tf.float32], program=program, results=results, **attrs
    )


def chain(stage, shapes=1):
    return raw.CpuoptChain(inputs=[IMAGE], Tout=[tf.float32], shapes=[None] * shapes, steps=[stage])


@pytest.mark.parametrize(
    ("cause", "call"),
    [
        (
            r"size-incompatible: In\[0\]: \[2,3\], In\[1\]",
            lambda: ops.fused_matmul(normal(2, 3), normal(4, 5)),
        ),
        ("rank", lambda: ops.fused_matmul(normal(2, 3), normal(3))),
        ("BiasAdd needs", lambda: ops.fused_matmul(normal(2, 3), normal(3, 5), bias=normal(4))),
        ("Incompatible shapes", lambda: ops.fused_matmul(normal(2, 3), normal(3, 5), residual=normal(3, 5))),
        ("Unknown step", lambda: ops.fused_matmul(normal(2, 3), normal(3, 5), fused_ops=["Softsign"])),
        ("takes 1 arguments", lambda: ops.fused_matmul(normal(2, 3), normal(3, 5), fused_ops=["BiasAdd"])),
        ("candidates are: tiles", lambda: ops.fused_matmul(normal(2, 3), normal(3, 5), algorithm="winograd")),
        (
            "not a contraction",
            lambda: raw.CpuoptEinsum(a=normal(2, 2), b=normal(2, 2), args=[], equation="aa,ab->b"),
        ),
        ("Expected an equation", lambda: raw.CpuoptEinsum(a=normal(2), b=normal(2), args=[], equation="")),
        ("evenly divisible", lambda: ops.fused_conv2d(IMAGE, normal(3, 3, 3, 2))),
        ("must be positive", lambda: ops.fused_conv2d(IMAGE, FILTER, strides=0)),
        ("for the batch", lambda: ops.fused_conv2d(IMAGE, FILTER, strides=[2, 1, 1, 1])),
        ("negative", lambda: ops.fused_conv2d(IMAGE, normal(9, 9, 4, 2))),
        ("must not have zero elements", lambda: ops.fused_conv2d(IMAGE, normal(0, 3, 4, 2))),
        (
            "explicit_paddings",
            lambda: ops.fused_conv2d(IMAGE, FILTER, padding=[(0, 0), (-1, 0), (0, 0), (0, 0)]),
        ),
        (
            "too many elements|overflow",
            lambda: ops.fused_conv2d(IMAGE, FILTER, padding=[(0, 0), (2**30,) * 2, (2**30,) * 2, (0, 0)]),
        ),
        (
            "3 to 5 dimensions",
            lambda: raw.CpuoptFusedConv(images=[normal(2, 2)], filter=FILTER, args=[], **WINDOW),
        ),
        (
            "needs an input of shape",
            lambda: ops.fused_conv_transpose(IMAGE, normal(3, 3, 2, 4), (1, 9, 9, 2)),
        ),
        (">= 0", lambda: ops.fused_conv_transpose(IMAGE, normal(3, 3, 2, 4), (1, -5, 5, 2))),
        (
            "Expected a gradient",
            lambda: raw.CpuoptConvFilterGrad(
                image=IMAGE, filter_shape=[3, 3, 4, 2], gradient=IMAGE, **WINDOW
            ),
        ),
        ("too many elements", lambda: raw.CpuoptAssemble(images=[np.zeros([0, 1, 2**60], "f")] * 2)),
        ("ksize", lambda: ops.max_pool(IMAGE, 0, 1)),
        (
            "needs the pooled input",
            lambda: raw.CpuoptPoolGrad(
                gradient=IMAGE, image_shape=IMAGE.shape, image=[], reduction="Max", ksize=[1] * 4, **WINDOW
            ),
        ),
        ("Cannot split", lambda: ops.group_norm(IMAGE, groups=3)),
        ("Cannot normalize", lambda: ops.layer_norm(normal(3), axes=2)),
        ("same shape", lambda: ops.layer_norm(normal(2, 3), addend=normal(3))),
        ("Invalid reduction dimension", lambda: ops.reduce_sum(IMAGE, 4)),
        ("not a permutation", lambda: ops.transpose(IMAGE, (0, 0, 1, 2))),
        ("dimension", lambda: ops.softmax(1.0)),
        (
            "size-incompatible",
            lambda: ops.attention(normal(1, 2, 3, 4), normal(1, 5, 3, 4), normal(1, 6, 3, 4)),
        ),
        ("is not in", lambda: raw.CpuoptGather(table=normal(3, 2), indices=[0, 3])),
        ("Bad operand", lambda: elementwise(["Neg 1"])),
        ("No elementwise operation", lambda: elementwise(["Add 0"])),
        ("Bad result", lambda: elementwise(["Neg 0"], [0])),
        ("wrong type", lambda: elementwise(["int32 0"])),
        ("Bad axes", lambda: elementwise(["Neg 0"], reductions=["Sum 1"])),
        ("text form", lambda: chain("{")),
        ("cannot be a stage", lambda: chain('op: "CpuoptSoftmax" input: "0"')),
        ("not valid.*ksize", lambda: chain('op: "CpuoptPool" input: "0"')),
        (
            "no input 3",
            lambda: chain(
                'op: "CpuoptEpilogue" input: ["0", "3"] attr {key: "Targs" value {list {type: DT_FLOAT}}}'
            ),
        ),
    ],
)
def test_the_error_names_the_cause(cause, call):
    with pytest.raises(tf.errors.InvalidArgumentError, match=cause):
        call()


def test_a_shape_function_raises_for_more_shapes_than_results():
    with tf.Graph().as_default(), pytest.raises(ValueError, match="one shape for each"):
        chain("", shapes=2)


def test_an_output_too_large_to_allocate_is_an_error_and_the_next_call_works():
    with pytest.raises(tf.errors.ResourceExhaustedError):
        ops.fused_matmul(np.zeros((2**24, 0), np.float32), np.zeros((0, 2**24), np.float32))
    assert ops.fused_matmul([[2.0]], [[3.0]]) == 6


@pytest.mark.parametrize(
    ("function", "left", "right"),
    [
        (lambda a, b: tf.raw_ops.MatMul(a=a, b=b), (2, 3), (4, 5)),
        (lambda a, b: tf.raw_ops.MatMul(a=a, b=b), (2, 2, 3), (3, 5)),
        (lambda a, b: tf.raw_ops.BatchMatMulV2(x=a, y=b), (2, 2, 3), (3, 3, 5)),
        (lambda a, b: tf.einsum("bij,bjk->bik", a, b), (1, 2, 3), (2, 3, 5)),
        (lambda a, b: tf.nn.bias_add(tf.raw_ops.MatMul(a=a, b=a), b), (3, 3), (1,)),
        (lambda a, b: tf.raw_ops.MatMul(a=a, b=a) + b, (3, 3), (2, 3)),
        (lambda a, b: tf.raw_ops.Conv2D(input=a, filter=b, **WINDOW), (1, 5, 5, 4), (3, 3, 3, 2)),
        (lambda a, b: tf.raw_ops.Conv2D(input=a, filter=b, **WINDOW), (5, 5, 4), (3, 3, 4, 2)),
        (lambda a, b: tf.raw_ops.Conv2D(input=a, filter=b, **WINDOW), (1, 5, 5, 4), (9, 9, 4, 2)),
        (lambda a, b: a * b + a, (2, 3), (4,)),
    ],
)
def test_a_rewritten_graph_raises_what_the_stock_one_does(function, left, right):
    def run():
        tf.function(lambda a, b: function(a, b), input_signature=[tf.TensorSpec(None)] * 2)(
            normal(*left), normal(*right)
        )

    with stock(), pytest.raises(tf.errors.InvalidArgumentError):
        run()
    with watching() as rewrites, pytest.raises(tf.errors.InvalidArgumentError):
        run()
    assert rewrites.fired


def test_no_damaged_call_of_any_op_takes_the_process_down():
    done = python(
        "import sys; from tests.safety import damage; damage.main(int(sys.argv[1]))",
        os.environ.get("DAMAGED_CALLS", 150),
    )
    last = done.stdout.splitlines()[-1:]
    assert done.returncode == 0, f"{last}\n{done.stderr[-6000:]}"
    print(*last)
    assert "'ran'" in last[0] and "InvalidArgumentError" in last[0]
