"""Published weights, against stock TensorFlow."""

import numpy as np
import pytest
import tensorflow as tf

import tf_cpuopt
from tests.support import assert_close, stock, watching
from tools.benchmarks import models


@pytest.mark.parametrize(
    ("name", "heavy"),
    [
        ("pretrained_resnet50", {"CpuoptFusedConv": 53}),
        ("pretrained_distilbert", {"CpuoptAttention": 6, "CpuoptProjections": 6, "CpuoptLayerNorm": 13}),
    ],
)
def test_a_pretrained_model_runs_on_our_kernels(name, heavy, tmp_path):
    models.SERVING[name].export(tmp_path / "stock")
    x = models.SERVING[name].sample(2)

    def answer(path):
        model = tf.saved_model.load(str(path))
        return model.signatures["serving_default"](x=tf.constant(x))["output_0"].numpy()

    with stock():
        expected = answer(tmp_path / "stock")
    with watching(skip=["chains"]) as rewrites:
        assert_close(answer(tmp_path / "stock"), expected, 2e-4)
    assert {op: rewrites.ops[op] for op in heavy} == heavy
    assert not {"Conv2D", "MatMul", "BatchMatMulV2", "Softmax", "FusedBatchNormV3", "Erfc", "Erf"} & set(
        rewrites.ops
    )
    tf_cpuopt.optimize(tmp_path / "stock", tmp_path / "optimized")
    assert_close(tf_cpuopt.load(tmp_path / "optimized")(np.asarray(x))["output_0"], expected, 2e-4)
