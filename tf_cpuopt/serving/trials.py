"""The calls with which `optimize` checks a model against its source."""

import contextlib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf import meta_graph_pb2

from tf_cpuopt import hook
from tf_cpuopt.serving import source
from tf_cpuopt.serving.compare import difference, squared_difference
from tf_cpuopt.serving.load import Model, open_session
from tf_cpuopt.serving.signature import Signature, call_node
from tf_cpuopt.serving.state import nodes_reached, writes_files

type Calls = Mapping[Signature, list[list[np.ndarray]]]
type Key = tuple[str, int, str]  # a signature, one of its calls and an output

_SAMPLE_SIZES = (32, 224, 16000)  # for unknown dimensions, until the source takes one


def answers(model_for: Callable[[Signature], Model], calls: Calls) -> dict[Key, Any]:
    """Every model gets the same calls in the same order, for those with state."""
    found: dict[Key, Any] = {}
    for signature, inputs in calls.items():
        with hook.paused():
            model = model_for(signature)
            for index, arrays in enumerate(inputs):
                with contextlib.suppress(tf.errors.OpError):
                    found |= {(signature.name, index, name): value for name, value in model(*arrays).items()}
    return found


def _bound(signatures: list[Signature], batches: Iterable[Any]) -> dict[Signature, list[list[np.ndarray]]]:
    calls: dict[Signature, list[list[np.ndarray]]] = {signature: [] for signature in signatures}
    for index, batch in enumerate(batches):
        refusals = []
        for signature in signatures:
            try:
                arrays = signature.bind(batch if isinstance(batch, tuple) else (batch,), {})
            except ValueError as refusal:  # it may be for another signature
                refusals.append(str(refusal))
                continue
            if arrays and not any(array.size for array in arrays):
                raise ValueError(f"Calibration batch {index} is empty")
            for port, array in zip(signature.inputs, arrays, strict=True):
                if array.dtype.kind in "fcV" and not np.isfinite(array).all():
                    raise ValueError(f"Calibration batch {index} has a NaN or an infinity in '{port.name}'")
            calls[signature].append([array.copy() for array in arrays])  # a generator may reuse its buffer
        if len(refusals) == len(signatures):
            raise ValueError(f"Calibration batch {index} fits no signature. {' '.join(refusals[:1])}")
    if not any(calls.values()):
        raise ValueError("`calibration` holds no batch")
    return calls


def _checkable(graph: meta_graph_pb2.MetaGraphDef) -> list[Signature]:
    """The signatures of dense tensors that give an output, and write no file."""
    signatures = []
    for name in source.signature_names(graph):
        call = call_node(graph, name)
        if not any(map(writes_files, nodes_reached([call] if call else [], graph.graph_def.library))):
            with contextlib.suppress(ValueError):  # sparse or ragged
                signatures.append(Signature(graph, name))
    return [signature for signature in signatures if signature.outputs]


class Trials:
    """For each signature, the batches that fit it or else random inputs; and the source's answers."""

    def __init__(
        self, directory: Path, graph: meta_graph_pb2.MetaGraphDef, batches: Iterable[Any] | None
    ) -> None:
        self._graph = graph
        signatures = _checkable(graph)
        self.calls = {s: [] for s in signatures} if batches is None else _bound(signatures, batches)
        self.calibrated = [signature for signature, inputs in self.calls.items() if inputs]
        # The others go last, since they may change what these give, and the gate runs these alone.
        self.calls = {signature: self.calls[signature] for signature in self.calibrated}
        if len(self.calibrated) < len(signatures):
            with open_session(directory, graph) as session:
                self.calls |= {s: _samples(session, s) for s in signatures if s not in self.calibrated}
        self._expected, self._directory = self._answers_of(directory, graph), directory
        self._noise: dict[Key, float] | None = None
        for signature in self.calibrated:
            if not self.keys(signature):
                raise ValueError(
                    f"The source's signature '{signature.name}' fails on every calibration batch"
                )

    def _answers_of(self, directory: Path, graph: meta_graph_pb2.MetaGraphDef) -> dict[Key, Any]:
        with open_session(directory, graph) as session:
            return answers(lambda signature: Model(session, Signature(graph, signature.name)), self.calls)

    def squared_error(self, actual: Mapping[Key, Any], keys: Iterable[Key]) -> float:
        return sum(
            squared_difference(actual[key], self._expected[key]) if key in actual else np.inf for key in keys
        )

    def errors(self, actual: Mapping[Key, Any], keys: Iterable[Key], tolerance: float) -> dict[Key, float]:
        """Leaves out the outputs that are random in the source."""
        errors = {
            key: difference(actual[key], self._expected[key]) if key in actual else np.inf for key in keys
        }
        if max(errors.values(), default=0) <= tolerance:
            return errors
        if self._noise is None:
            again = self._answers_of(self._directory, self._graph)
            self._noise = {key: difference(value, self._expected[key]) for key, value in again.items()}
        return {k: e for k, e in errors.items() if k not in actual or self._noise[k] <= tolerance / 10}

    def keys(self, signature: Signature) -> list[Key]:
        return [key for key in self._expected if key[0] == signature.name]

    def check(
        self, result: Path, graph: meta_graph_pb2.MetaGraphDef, tolerance: float
    ) -> dict[str, float | None]:
        """The largest difference of each signature. Raises ValueError if one is over the tolerance."""
        errors = self.errors(self._answers_of(result, graph), self._expected, tolerance)
        for (name, _, output), error in errors.items():
            if error > tolerance:
                raise ValueError(
                    f"Output '{output}' of '{name}' differs from the source's by {error:.1e} of its "
                    f"largest value, over the tolerance of {tolerance:g}. Nothing was written."
                )
        return {
            name: max((error for key, error in errors.items() if key[0] == name), default=None)
            for name in source.signature_names(self._graph)
        }


def _samples(session: tf.compat.v1.Session, signature: Signature) -> list[list[np.ndarray]]:
    for size in _SAMPLE_SIZES:
        if size < 1000 or all(len(port.shape or ()) <= 2 for port in signature.inputs):
            sample = [[*signature.sample(2, size).values()]]
            if answers(lambda s: Model(session, s), {signature: sample}):
                return sample
    return []
