"""The fused ops that Grappler makes. A session's graph holds them, and so may a saved one."""

from typing import Any

from tf_cpuopt.graph.ir import FLOAT, Node, Value
from tf_cpuopt.rewrite.builder import Builder
from tf_cpuopt.rewrite.pattern import names, one_of, op
from tf_cpuopt.rewrite.rule import require, rule
from tf_cpuopt.rules import conv, epilogue, matmul
from tf_cpuopt.rules.activations import ACTIVATIONS
from tf_cpuopt.rules.layout import to_channels_last

x, weights = names("x", "weights")

_STEPS = {name: name for name in (*epilogue.OPERAND_COUNTS, *(row.name for row in ACTIVATIONS))}
_STEPS |= {"_MklSwish": "Swish", "_FusedHardSwish": "HardSwish"}


def _epilogue(node: Node) -> dict[str, Any]:
    require(all(value.dtype == FLOAT for value in node.inputs), "only float32 is supported")
    require(all(name in _STEPS for name in node.attrs["fused_ops"]), "one of its fused ops is not supported")
    attrs = {name: node.attrs[name] for name in ("epsilon", "leakyrelu_alpha") if name in node.attrs}
    steps = [_STEPS[name] for name in node.attrs["fused_ops"]]
    # Grappler also passes biases of shape [1, ..., n], which BiasAdd refuses.
    if steps[:1] == ["BiasAdd"] and len(node.inputs) > 2 and node.inputs[2].rank != 1:
        bias, shape = node.inputs[2].shape or (), node.output.shape or ()
        channels_last = node.attrs.get("data_format", "C")[-1] == "C"
        along_them = 0 < len(bias) <= len(shape) and bias == (1,) * (len(bias) - 1) + shape[-1:]
        require(channels_last and along_them, "its bias is no vector")
        steps[0] = "Add"
    # It even fuses a bias along another axis, which is right only if that is one number.
    if steps[:1] == ["BiasAdd"] and len(node.inputs) > 2 and node.inputs[2].shape == (1,):
        steps[0] = "Add"
    return attrs | {"fused_ops": tuple(steps)}


@rule(one_of("_FusedMatMul", "_MklNativeFusedMatMul")(x, weights))
def stock_fused_matmul(b: Builder, x: Value, weights: Value) -> Value:
    equation = matmul.matrices(b.root.attrs["transpose_a"], b.root.attrs["transpose_b"])
    return matmul.einsum(b, equation, x, weights, b.root.inputs[2:], **_epilogue(b.root))


@rule(op._MklFusedBatchMatMulV2(x, weights))
def stock_fused_batch_matmul(b: Builder, x: Value, weights: Value) -> Value:
    equation = matmul.matrices(b.root.attrs["adj_x"], b.root.attrs["adj_y"], ".")
    return matmul.einsum(b, equation, x, weights, b.root.inputs[2:], **_epilogue(b.root))


@rule(
    one_of("_FusedConv2D", "_FusedConv3D", "_FusedDepthwiseConv2dNative", "_MklNativeFusedConv2D")(x, weights)
)
def stock_fused_conv(b: Builder, x: Value, weights: Value) -> Value:
    args, attrs = b.root.inputs[2:], _epilogue(b.root)
    require(b.root.attrs.get("filter_format", "HWIO") == "HWIO")
    if b.root.attrs["data_format"][-1] != "C":
        perm = to_channels_last(b.root.attrs["data_format"])
        require(all(arg.rank in (1, len(perm)) for arg in args))
        args = [arg if arg.rank == 1 else b.transpose(arg, perm) for arg in args]
    return conv.lowered(b, x, weights, args, **attrs)


RULES = [stock_fused_matmul, stock_fused_batch_matmul, stock_fused_conv]
