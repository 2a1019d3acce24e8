"""oneDNN's primitives, which the cost model seldom picks. On Arm they are the Compute Library's."""

import platform
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf

from tests import reference
from tests.support import assert_close, normal
from tf_cpuopt import native, ops

pytestmark = pytest.mark.skipif(native.configuration["onednn_version"] == "none", reason="built without it")

IMAGE, FILTER, LEFT, RIGHT = (2, 12, 13, 8), (3, 3, 8, 20), (50, 70), (70, 33)


@pytest.mark.skipif(platform.machine() != "aarch64", reason="only Arm has it")
@pytest.mark.parametrize(
    ("op", "shapes"), [(ops.fused_conv2d, (IMAGE, FILTER)), (ops.fused_matmul, (LEFT, RIGHT))]
)
def test_the_kernels_are_the_compute_librarys(op, shapes, monkeypatch):
    answers, ask = [], native.candidates
    monkeypatch.setattr(native, "candidates", lambda *a, **k: answers.append(ask(*a, **k)) or answers[-1])
    ops.algorithms(op, *map(tf.TensorSpec, shapes))
    assert any("gemm:acl" in description for description in answers[0]["descriptions"])


@pytest.mark.skipif(native.configuration["isa"] == "SSE2", reason="below AVX2 it has only a reference matmul")
def test_concurrent_callers_share_a_primitive():
    def work(x, w, a, b):
        convolved, product = reference.conv(x, w, padding="SAME"), np.float64(a) @ b
        for _ in range(10):
            assert_close(ops.fused_conv2d(x, w, padding="SAME", algorithm="onednn"), convolved)
            assert_close(ops.fused_matmul(a, b, algorithm="onednn"), product)

    with ThreadPoolExecutor(4) as callers:
        inputs = [[normal(*shape) for shape in (IMAGE, FILTER, LEFT, RIGHT)] for _ in range(4)]
        for done in [callers.submit(work, *arrays) for arrays in inputs]:
            done.result()
