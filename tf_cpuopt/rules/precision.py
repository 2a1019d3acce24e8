"""Lets the ops that multiply round their operands to bfloat16 or int8."""

import math
from typing import Any

from tf_cpuopt.graph.equation import Equation
from tf_cpuopt.graph.ir import BFLOAT16, Graph, Node, Value
from tf_cpuopt.graph.sizes import static
from tf_cpuopt.rules.weights import is_weight
from tf_cpuopt.rules.widen import MULTIPLY

# What users ask for, and the attribute `precision` that it becomes.
ATTRIBUTES = {"fp32": "fp32", "bf16": "allow_bf16", "int8": "int8"}

# Each row of the input is quantized on every call, which only this many weights for it repay.
_INT8_DEPTH, _INT8_COLUMNS, _INT8_WEIGHTS = 24, 16, 2048
_INT8_BEATS_WINOGRAD = 64  # channels


def _weights(node: Node) -> Value:
    return node.inputs[int(node.attrs.get("parts", 1))]


def _without_fake_quantization(value: Value) -> Value:
    source = value.unviewed().node
    return source.inputs[0] if source.op.startswith("FakeQuant") else value


def _gains_from_int8(node: Node) -> bool:
    """By the weights' shape alone, so that the model rounds alike on every CPU and at every batch size."""
    shape = static(_weights(node).shape)
    if shape is None or not is_weight(_without_fake_quantization(_weights(node))):
        return False
    if node.op == "CpuoptEinsum":
        equation = Equation.parse(node.attrs["equation"])
        sizes = dict(zip(equation.right, shape, strict=False))
        depth = math.prod(sizes[label] for label in equation.summed() if label in sizes)
        return depth > 0 and _is_large(depth, math.prod(shape) // depth)
    if node.op != "CpuoptFusedConv" or len(shape) < 3:
        return False
    *taps, depth, columns = shape
    suits_winograd = len(taps) > 1 and min(taps) >= 3 and max(node.attrs["strides"]) == 1
    winograd_is_faster = suits_winograd and (len(taps) == 3 or min(depth, columns) < _INT8_BEATS_WINOGRAD)
    # A chain hands on a fixed range in bytes, so that nothing has to be repaid.
    comes_in_bytes = _ends_in_relu6(node.inputs[0]) and min(depth, columns) >= _INT8_COLUMNS
    return (comes_in_bytes or _is_large(depth, columns)) and not winograd_is_faster


def _is_large(depth: int, columns: int) -> bool:
    return depth >= _INT8_DEPTH and columns >= _INT8_COLUMNS and depth * columns >= _INT8_WEIGHTS


def _trained_range(value: Value) -> tuple[float, ...]:
    """That of the 8-bit fake quantization which made `value`, moved as TensorFlow moves it to hold zero."""
    node = value.unviewed().node
    if node.op not in ("FakeQuantWithMinMaxArgs", "FakeQuantWithMinMaxVars") or node.attrs["num_bits"] != 8:
        return ()
    bounds: list[Any] = [v.content for v in node.inputs[1:]] or [node.attrs["min"], node.attrs["max"]]
    if any(bound is None for bound in bounds) or not -math.inf < bounds[0] < bounds[1] < math.inf:
        return ()
    low, high = map(float, bounds)
    levels = 254 if node.attrs["narrow_range"] else 255
    step = (high - low) / levels
    zero = min(max(math.floor(-low / step + 0.5), 0), levels)
    return -zero * step, (255 - zero) * step


def _ends_in_relu6(value: Value) -> bool:
    return value.node.is_ours and value.node.attrs.get("fused_ops", ())[-1:] == ("Relu6",)


def _known_range(value: Value) -> tuple[float, ...]:
    return (0.0, 6.0) if _ends_in_relu6(value) else _trained_range(value)


def multiplied_bfloat16(node: Node) -> bool:
    """In the user's graph."""
    return any(old.op in MULTIPLY and old.output.dtype == BFLOAT16 for old in node.covers)


def reduced_precision(graph: Graph) -> None:
    for node in graph.in_order():
        if not node.is_ours or "precision" not in node.attrs:
            continue
        # An op that the user called by hand says its own precision.
        if node.source is not None or node.attrs["precision"] != "fp32" or node.attrs.get("depthwise"):
            continue
        if multiplied_bfloat16(node):
            node.attrs["precision"] = ATTRIBUTES["bf16"]
        if node.name in graph.kept:
            node.attrs["precision"] = graph.kept[node.name]
        if graph.precision == "fp32" or node.name in graph.kept:
            continue
        if graph.precision == "int8":
            if not _gains_from_int8(node):
                continue
            node.attrs["input_range"] = _known_range(node.inputs[0])
        node.attrs["precision"] = graph.precision
        graph.reduced.append(node.name)
        graph.fired["reduced_precision"] += 1
