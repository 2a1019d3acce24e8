"""A signature's inputs: checking and converting what a caller passes, and making samples."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, override

import numpy as np
import tensorflow as tf
from tensorflow.core.framework import function_pb2
from tensorflow.core.protobuf import meta_graph_pb2

from tf_cpuopt.serving import source

VERSION_1_CALL = "cpuopt_signature"  # see version_1.py
POSITION = "_cpuopt_position"  # on the arguments of a function whose calls have been inlined


@dataclass(frozen=True)
class Port:
    name: str
    tensor: str
    dtype: np.dtype[Any]  # object for strings
    shape: tuple[int | None, ...] | None

    @staticmethod
    def of(name: str, info: meta_graph_pb2.TensorInfo) -> Port:
        if not info.name:
            raise ValueError(f"'{name}' is a sparse or ragged tensor, and only dense ones are supported")
        shape = tf.TensorShape(info.tensor_shape)
        return Port(
            name,
            info.name,
            np.dtype(tf.as_dtype(info.dtype).as_numpy_dtype),
            None if shape.rank is None else tuple(shape),
        )

    @override
    def __str__(self) -> str:
        sizes = ["..."] if self.shape is None else ["?" if n is None else str(n) for n in self.shape]
        shape = ", ".join(sizes)
        return f"{self.name}: {'string' if self.dtype == object else self.dtype}[{shape}]"

    def accept(self, value: Any) -> np.ndarray:
        """Raises ValueError if the value does not fit, or would change its meaning."""
        if type(value) is not np.ndarray or value.dtype != self.dtype or self.dtype.hasobject:
            value = self._converted(value)
        shape = value.shape
        if self.shape is not None and (
            len(shape) != len(self.shape)
            or any(want not in (None, have) for want, have in zip(self.shape, shape, strict=True))
        ):
            raise ValueError(f"has shape {list(shape)}")
        return value  # type: ignore[no-any-return]

    def _converted(self, value: Any) -> np.ndarray:
        if self.dtype.hasobject:
            texts = np.array(value, object)
            if not all(isinstance(item, str | bytes) for item in texts.flat):
                raise ValueError("holds something other than strings")
            return texts
        try:
            given = np.asarray(value)
        except ValueError:
            raise ValueError("has rows of different lengths") from None
        if given.dtype == self.dtype:
            return given
        if given.dtype.kind not in "biufV" and not given.dtype.kind == self.dtype.kind == "c":
            raise ValueError(f"has type {'string' if given.dtype.kind in 'SU' else given.dtype}")
        with np.errstate(all="ignore"):
            converted = given.astype(self.dtype)
            exact = self.dtype.kind in "biu"
            if not (converted == given if exact else np.isfinite(converted) == np.isfinite(given)).all():
                raise ValueError(f"has {given.dtype} values that {self.dtype} cannot hold")
        return converted

    def sample(self, rng: np.random.Generator, batch: int, size: int) -> np.ndarray:
        """Integers are 0 or 1, which is within any vocabulary or mask."""
        known = (None,) if self.shape is None else self.shape
        shape = [(size if axis else batch) if length is None else length for axis, length in enumerate(known)]
        if self.dtype.hasobject:
            return np.array(rng.choice([b"a", b"the", b"1"], shape), object)
        return np.asarray(
            rng.integers(0, 2, shape) if self.dtype.kind in "biu" else rng.standard_normal(shape)
        ).astype(self.dtype)


class Signature:
    def __init__(self, graph: meta_graph_pb2.MetaGraphDef, name: str) -> None:
        if name not in (names := source.signature_names(graph)):
            raise ValueError(f"The model has no signature '{name}'; it has: {', '.join(names) or 'none'}")
        definition = graph.signature_def[name]
        order = _positions(graph, name)
        self.name = name
        self.inputs = sorted(
            (Port.of(*item) for item in definition.inputs.items()),
            key=lambda port: (order.get(port.tensor, 0), port.name),
        )
        self.outputs = [Port.of(*item) for item in sorted(definition.outputs.items())]

    @override
    def __str__(self) -> str:
        return f"{self.name}({', '.join(map(str, self.inputs))}) -> {', '.join(map(str, self.outputs))}"

    def named(self, positional: Sequence[Any], named: Mapping[str, Any]) -> dict[str, np.ndarray]:
        return {
            port.name: array for port, array in zip(self.inputs, self.bind(positional, named), strict=True)
        }

    def bind(self, positional: Sequence[Any], named: Mapping[str, Any]) -> list[np.ndarray]:
        by_name = named or (positional and isinstance(positional[0], Mapping))
        if by_name or len(positional) != len(self.inputs):
            positional = self._in_order(positional, named)
        arrays = []
        for port, value in zip(self.inputs, positional, strict=True):
            try:
                arrays.append(port.accept(value))
            except ValueError as problem:
                raise ValueError(f"Input '{port.name}' {problem}. The signature is {self}") from None
        return arrays

    def _in_order(self, positional: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
        if len(positional) == 1 and isinstance(positional[0], Mapping):
            return self._in_order((), {**positional[0], **named})
        rest = [port.name for port in self.inputs[len(positional) :]]
        problems = [f"Unexpected input '{name}'" for name in named if name not in rest]
        problems += [f"Missing input '{name}'" for name in rest if name not in named]
        if len(positional) > len(self.inputs):
            problems.append(f"Got {len(positional)} inputs")
        if problems:
            raise ValueError(f"{problems[0]}. The signature is {self}")
        return [*positional, *(named[name] for name in rest)]

    def sample(self, batch: int = 1, size: int = 32) -> dict[str, np.ndarray]:
        """Random inputs. An unknown first dimension is `batch`, and any other `size`."""
        rng = np.random.default_rng(0)
        return {port.name: port.sample(rng, batch, size) for port in self.inputs}


def tensor_infos(ports: Mapping[str, meta_graph_pb2.TensorInfo]) -> list[meta_graph_pb2.TensorInfo]:
    """Those of the dense tensors, and of the parts of ragged ones."""
    return [
        part
        for _, info in sorted(ports.items())
        for part in (info, *info.composite_tensor.components)
        if part.name
    ]


def call_node(graph: meta_graph_pb2.MetaGraphDef, name: str) -> Any:
    """The one function call that computes a signature, if there is one."""
    producers = {info.name.partition(":")[0] for info in tensor_infos(graph.signature_def[name].outputs)}
    calls = [
        node
        for node in graph.graph_def.node
        if node.name in producers and node.op.endswith("PartitionedCall")
    ]
    if not graph.HasField("object_graph_def"):  # in TensorFlow 1 several signatures may share a call
        return next((call for call in calls if call.name.startswith(VERSION_1_CALL)), None)
    return calls[0] if len(calls) == len(producers) == 1 else None


def argument_order(function: function_pb2.FunctionDef) -> list[int]:
    """A signature sorts its inputs by name. The function that it wraps still has them in the author's
    order.
    """
    recorded = {index: a.attr[POSITION].i for index, a in function.arg_attr.items() if POSITION in a.attr}
    if recorded:
        return sorted(recorded, key=recorded.__getitem__)
    names = [argument.name for argument in function.signature.input_arg]
    inner = next((node.input for node in function.node_def if node.op.endswith("PartitionedCall")), ())
    return [names.index(name) for name in inner if name in names]


def _positions(graph: meta_graph_pb2.MetaGraphDef, name: str) -> dict[str, int]:
    if not graph.HasField("object_graph_def") or (call := call_node(graph, name)) is None:
        return {}
    function = next(
        f for f in graph.graph_def.library.function if f.signature.name == call.attr["f"].func.name
    )
    return {f"{call.input[index]}:0": position for position, index in enumerate(argument_order(function))}
