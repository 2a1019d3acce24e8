"""TensorFlow's quantized matmuls and convolutions. Names say what they fuse, and ranges give scales."""

import functools
from typing import Any

import numpy as np
from tensorflow.core.framework import types_pb2 as types
from tensorflow.python.util import _pywrap_util_port

from tf_cpuopt.graph import attributes
from tf_cpuopt.graph.ir import FLOAT, INT32, Graph, Node, Value
from tf_cpuopt.graph.sizes import static
from tf_cpuopt.rewrite.builder import Builder
from tf_cpuopt.rewrite.rule import Declined, known, require
from tf_cpuopt.rules.formula import apply, cast
from tf_cpuopt.rules.window import window_of

_VARIANTS = {
    "Conv2D": "PerChannel AndRelu AndRequantize AndReluAndRequantize WithBias WithBiasAndRelu "
    "WithBiasAndRequantize WithBiasAndReluAndRequantize WithBiasSumAndRelu WithBiasSumAndReluAndRequantize "
    "WithBiasSignedSumAndReluAndRequantize",
    "DepthwiseConv2D": "WithBias WithBiasAndRelu WithBiasAndReluAndRequantize",
    "MatMul": "WithBias WithBiasAndRelu WithBiasAndRequantize WithBiasAndReluAndRequantize "
    "WithBiasAndDequantize",
}
OPS = frozenset(
    f"Quantized{kind}{rest}" for kind, names in _VARIANTS.items() for rest in ("", *names.split())
)
_PLAIN = {
    types.DT_QUINT8: types.DT_UINT8,
    types.DT_QINT8: types.DT_INT8,
    types.DT_QINT32: INT32,
    FLOAT: FLOAT,
}
_LARGEST = {types.DT_QUINT8: 255, types.DT_QINT8: 127}
_ALIASES = {
    "a": "input",
    "b": "filter",
    "min_a": "min_input",
    "max_a": "max_input",
    "min_b": "min_filter",
    "max_b": "max_filter",
}


class _Lowering:
    def __init__(self, graph: Graph, node: Node) -> None:
        self.b, self.node = Builder(graph, node), node
        self.f = functools.partial(apply, self.b)
        arguments = known(attributes.op_definition(node.op)).input_arg
        self.given = {_ALIASES.get(a.name, a.name): v for a, v in zip(arguments, node.inputs, strict=True)}
        self.x, self.weights = self.given["input"], self.given["filter"]
        self.is_matmul, self.depthwise = "MatMul" in node.op, "Depthwise" in node.op
        self.transposed = node.attrs.get("transpose_b", False)
        supported = {self.x.dtype, self.weights.dtype} <= set(_LARGEST) and node.output.dtype in _PLAIN
        require(supported, "its types are not supported")
        require(self.x.rank == self.weights.rank == (2 if self.is_matmul else 4), "its ranks are not known")
        require(not node.attrs.get("transpose_a"), "its first operand is transposed")
        self.shape = known(static(self.weights.shape), "the weights' shape")
        self.columns = self.shape[0 if self.transposed else -1] * (self.shape[2] if self.depthwise else 1)
        longest = 2**9 if self.depthwise else 2**16
        require(0 < np.prod(self.shape) <= self.columns * longest, "its sums are too long")
        for name, value in self.given.items():
            if name.startswith(("min_", "max_")):
                require(value.shape == () or ("filter" in name and value.shape in ((1,), (self.columns,))))

    def bitcast(self, value: Value, dtype: int | None = None) -> Value:
        dtype = dtype or _PLAIN[value.dtype]
        if dtype == value.dtype:
            return value
        return self.b.op("Bitcast", [value], value.shape, dtype, T=value.dtype, type=dtype)

    def span(self, name: str) -> Value:
        return self.f("Sub", self.given[f"max_{name}"], self.given[f"min_{name}"])

    def step(self, name: str, dtype: int) -> Value:
        """What one level stands for, where zero stands for zero."""
        ends = (self.f("Abs", self.given[f"{end}_{name}"]) for end in ("min", "max"))
        return self.f("RealDiv", self.f("Maximum", *ends), _LARGEST[dtype])

    def product(
        self, weights: Value, zero_point: Value, args: list[Value], dtype: int, **attrs: Any
    ) -> Value:
        stock, shape = self.node.attrs, known(self.node.output.shape)[:-1]
        if self.is_matmul:
            op, attrs["transpose_b"] = "CpuoptQuantizedMatMul", self.transposed
        else:
            pads = stock.get("padding_list")
            padding = {"padding": "EXPLICIT", "explicit_paddings": pads} if pads else {}
            require(not pads or stock["padding"] == "VALID")
            op = "CpuoptQuantizedConv"
            attrs |= window_of(stock | padding | {"data_format": "NHWC"}) | {"depthwise": self.depthwise}
        columns = self.columns if weights.shape == self.shape else 1
        inputs = [self.bitcast(self.x), weights, zero_point, *args]
        return self.b.op(op, inputs, (*shape, columns), dtype, **attrs)

    def zero_point(self, name: str) -> Value:
        """Rounded as TensorFlow rounds it."""
        f, low = self.f, cast(self.b, self.given[f"min_{name}"], types.DT_DOUBLE)
        span = f("Mul", cast(self.b, self.span(name), low.dtype), 256 / 255)
        levels = f("Mul", low, f("DivNoNan", 256, span))
        distance = f("Floor", f("AddV2", f("Abs", levels), 0.5))
        return cast(self.b, f("Mul", distance, f("Neg", f("Sign", levels))), INT32)

    def with_zero_points(self) -> Value:
        """For unsigned weights. What makes them signed is put back from the sums of the input."""
        low, high, attrs = self.given["min_input"], self.given["max_input"], self.node.attrs
        require(self.node.op in ("QuantizedConv2D", "QuantizedMatMul"))
        require(self.node.output.dtype == types.DT_QINT32)
        require(self.given["min_filter"].shape == self.given["max_filter"].shape == ())
        if not self.is_matmul:
            require(attrs["strides"][1:2] == attrs["strides"][2:3] and set(attrs["dilations"]) == {1})
            fixed = low.content is not None and high.content is not None and low.content <= 0 <= high.content
            holds_zero = fixed or "quantize" in low.node.op.lower()
            require(attrs["padding"] == "VALID" or holds_zero, "its input's range may not hold zero")
        signed = self.bitcast(self.f("BitwiseXor", self.bitcast(self.weights), 128), types.DT_INT8)
        one_column = (1, self.shape[1]) if self.transposed else (*self.shape[:-1], 1)
        ones, zero_point = self.b.constant(np.ones(one_column), types.DT_INT8), self.zero_point("input")
        sums, totals = (self.product(weights, zero_point, [], INT32) for weights in (signed, ones))
        return self.f("AddV2", sums, self.f("Mul", totals, self.f("Sub", 128, self.zero_point("filter"))))

    def scaled(self) -> Value:
        """The epilogue works in the units of the output."""
        f, op, given, dtype = self.f, self.node.op, self.given, self.node.output.dtype
        require((dtype in _LARGEST) == ("Requantize" in op) and (dtype == FLOAT) == ("Dequantize" in op))
        thin = self.depthwise or (not self.is_matmul and self.shape[2] < 8 and np.prod(self.shape[:2]) > 1)
        require(not (thin and _pywrap_util_port.IsMklEnabled()), "TensorFlow's oneDNN kernel is faster")
        from_lowest = self.node.attrs.get("input_quant_mode") == "MIN_FIRST"
        of_weights = self.step("filter", self.weights.dtype)
        of_input = f("RealDiv", self.span("input"), 255) if from_lowest else self.step("input", self.x.dtype)
        of_sums = f("Mul", of_input, of_weights)
        unit: Value | float = of_sums if dtype == types.DT_QINT32 else 1
        if dtype in _LARGEST:
            unit = self.step("freezed_output", dtype)
        steps: list[tuple[str, Value]] = []
        if (bias := given.get("bias")) is not None:
            require(bias.shape == (self.columns,) and bias.dtype in (FLOAT, types.DT_QINT32))
            if bias.dtype == FLOAT and from_lowest:
                floats = cast(self.b, self.bitcast(self.weights), FLOAT)
                totals = self.b.op(
                    "Sum", [floats, self.b.constant(int(self.transposed))], bias.shape, T=FLOAT
                )
                bias = f("AddV2", bias, f("Mul", f("Mul", totals, of_weights), given["min_input"]))
            if bias.dtype == FLOAT:
                steps.append(("Add", f("RealDiv", bias, of_sums)))
            else:
                steps.append(("Add", cast(self.b, self.bitcast(bias), FLOAT)))
        if unit is not of_sums:
            steps.append(("Mul", f("RealDiv", of_sums, unit)))
        if (summand := given.get("summand")) is not None:
            require(summand.dtype == FLOAT or summand.dtype in _LARGEST)
            scale = f("RealDiv", self.step("summand", summand.dtype) if summand.dtype != FLOAT else 1, unit)
            steps.append(("Add", f("Mul", cast(self.b, self.bitcast(summand), FLOAT), scale)))
        names = (*(name for name, _ in steps), *["Relu"] * ("Relu" in op))
        weights, args = self.bitcast(self.weights), [value for _, value in steps]
        return self.product(weights, self.b.constant(0), args, _PLAIN[dtype], fused_ops=names)

    def output_range(self) -> list[Value]:
        if "Requantize" in self.node.op:
            return [self.given["min_freezed_output"], self.given["max_freezed_output"]]
        levels = {types.DT_QUINT8: 255, types.DT_QINT8: 254}
        steps = (
            self.f("RealDiv", self.span(name), levels[self.given[name].dtype]) for name in ("input", "filter")
        )
        step = self.f("Mul", *steps)
        return [self.f("Mul", step, -(2.0**31)), self.f("Mul", step, 2.0**31)]

    def commit(self) -> None:
        result = self.with_zero_points() if self.weights.dtype == types.DT_QUINT8 else self.scaled()
        outputs = [self.bitcast(result, self.node.output.dtype), *self.output_range()]
        self.b.commit({old: new for old, new in zip(self.node.outputs, outputs, strict=False) if old.users})


def stock_quantized(graph: Graph) -> None:
    for node in graph.in_order():
        if node.op in OPS and not node.foreign and node.output.users:
            try:
                _Lowering(graph, node).commit()
                graph.fired["stock_quantized"] += 1
            except Declined as reason:
                graph.reasons[node] = f"stock_quantized: {str(reason) or 'its form has no kernel'}"
