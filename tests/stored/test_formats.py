"""What a release has stored opens in every later one. write.py made these models."""

import contextlib
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf

import tf_cpuopt
from tests.stored.write import answers
from tests.support import assert_close, normal, traced
from tf_cpuopt import hook, native
from tf_cpuopt.serving import source

ARCHIVES = sorted(Path(__file__).parent.glob("format_*/*.tar.xz"))
FORMAT_1_OPS = """Assemble Attention Chain ConvFilterGrad CrossEntropy Einsum Elementwise Epilogue FusedConv
    FusedConvTranspose FusedMatMul Gather GroupNorm LayerNorm Pool PoolGrad Projections QuantizedConv
    QuantizedMatMul RandomUniform ReadWeight Reduce Region Softmax StatelessUniform Transpose Update"""
BY_HAND = {"FusedMatMul", "QuantizedConv", "QuantizedMatMul", "Epilogue"}
# Whether a product rounds to bfloat16 depends on the CPU, and a value between two bytes may go to either.
TOLERANCES = {"fp32": 2e-5, "bf16": 5e-2, "int8": 5e-2}


@pytest.fixture(params=ARCHIVES, ids=lambda path: f"{path.parent.name}/{path.name}")
def stored(request, tmp_path):
    shutil.unpack_archive(request.param, tmp_path)
    return tmp_path, request.param.name.removesuffix(".tar.xz").rpartition("-")[2]


def test_there_are_models_of_the_current_format():
    assert (
        len(
            [
                path
                for path in ARCHIVES
                if path.parent.name == f"format_{native.configuration['format_version']}"
            ]
        )
        >= 3
    )


def test_it_holds_every_op_in_its_precision(stored):
    directory, precision = stored
    functions = source.read(directory).meta_graphs[0].graph_def.library.function
    text = "".join(str(node) for function in functions for node in function.node_def if "Cpuopt" in node.op)
    assert {op for op in FORMAT_1_OPS.split() if f'Cpuopt{op}"' not in text.replace("\\", "")} == (
        set() if precision == "fp32" else BY_HAND
    )
    assert {"fp32": "fp32", "bf16": "allow_bf16", "int8": "int8"}[precision] in text


@pytest.mark.parametrize("remapper", [True, False])
def test_it_gives_its_answers(stored, remapper):
    directory, precision = stored
    expected = dict(np.load(directory / "answers.npz"))
    x = np.float32(expected.pop("x"))
    with contextlib.nullcontext() if remapper else hook.paused():
        actual = answers(tf.saved_model.load(str(directory)), x)
    assert actual.keys() == expected.keys()
    for name, value in expected.items():
        assert_close(actual[name], value, TOLERANCES[precision])


def test_load_gives_them_too(stored):
    directory, precision = stored
    expected = np.load(directory / "answers.npz")
    for signature in source.signature_names(source.read(directory).meta_graphs[0]):
        for output, y in tf_cpuopt.load(directory, signature)(expected["x"]).items():
            assert_close(y, expected[f"{signature} 0 {output}"], TOLERANCES[precision])


@pytest.mark.parametrize("product", [tf.matmul, tf_cpuopt.ops.fused_matmul])
def test_a_new_node_has_the_version_of_this_release(product):
    later, x = native.configuration["format_version"] + 1, normal(4, 4)
    with (
        mock.patch.dict(native.configuration, format_version=later),
        pytest.raises(tf.errors.UnimplementedError, match=f"format version {later}"),
    ):
        traced(lambda x: product(x, x), x)(x)
