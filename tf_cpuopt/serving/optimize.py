"""`optimize`: a SavedModel whose signatures' functions are rewritten, and which is otherwise a copy."""

from __future__ import annotations

import contextlib
import logging
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf import meta_graph_pb2

from tf_cpuopt import hook
from tf_cpuopt.serving import source as sources
from tf_cpuopt.serving.compare import difference
from tf_cpuopt.serving.freeze import Freezer
from tf_cpuopt.serving.load import Model, open_session
from tf_cpuopt.serving.signature import Signature, call_node
from tf_cpuopt.serving.staging import staged

log = logging.getLogger("tf_cpuopt")

DEFAULT_TOLERANCE = 1e-3
_SAMPLE_SIZES = (32, 224, 16000)  # for unknown dimensions, until the source takes one


@dataclass(frozen=True)
class Optimized:
    target: str
    format_version: int
    # By signature. None where the source itself took none of the inputs that were tried.
    differences: dict[str, float | None]


@contextlib.contextmanager
def _with_functions(directory: Path) -> Iterator[Path]:
    """Saves a TensorFlow 1 model again, which turns each signature into a function."""
    if sources.serving_graph(sources.read(directory)).HasField("object_graph_def"):
        yield directory
        return
    graph = sources.serving_graph(sources.read(directory))
    if any(node.op in ("Variable", "VariableV2") for node in graph.graph_def.node):
        raise ValueError(
            f"{directory} has TensorFlow 1 reference variables, which cannot be frozen; `load` runs "
            "it as it is"
        )
    with tempfile.TemporaryDirectory() as again:
        loaded = tf.saved_model.load(str(directory), list(graph.meta_info_def.tags))
        tf.saved_model.save(loaded, again, dict(loaded.signatures))
        yield Path(again)


def _rewrite(graph: meta_graph_pb2.MetaGraphDef, session: tf.compat.v1.Session) -> None:
    freezer, library = Freezer(graph, session), graph.graph_def.library
    results = []
    for name in sources.signature_names(graph):
        log.info("Rewriting %s", name)
        if call_node(graph, name) is not None:
            results.append(freezer.rewritten(name))
    functions = {function.signature.name: function for function in library.function}
    for function in (function for result in results for function in result.function):
        if (name := function.signature.name) not in functions:
            functions[name] = library.function.add()
        functions[name].CopyFrom(function)


def _copy_files(directory: Path, to: Path) -> None:
    # The fingerprint is that of the source's graph.
    for path in directory.iterdir():
        if path.is_dir():
            shutil.copytree(path, to / path.name, copy_function=shutil.copyfile)
        elif path.name not in (sources.PROTO, "fingerprint.pb"):
            shutil.copyfile(path, to / path.name)


def _trials(signature: Signature, batches: list[Any]) -> list[list[np.ndarray]]:
    bound = []
    for batch in batches:
        with contextlib.suppress(ValueError):  # it may be for another signature
            bound.append(signature.bind(batch if isinstance(batch, tuple) else (batch,), {}))
    return bound


def _answers(
    session: tf.compat.v1.Session, trials: Mapping[Signature, list[list[np.ndarray]]]
) -> dict[tuple[str, int, str], Any]:
    """By signature, trial and output. Every model gets the same calls in the same order, for those with
    state.
    """
    answers: dict[tuple[str, int, str], Any] = {}
    for signature, inputs in trials.items():
        with hook.paused():
            model = Model(session, signature)
            for index, arrays in enumerate(inputs):
                with contextlib.suppress(tf.errors.OpError):
                    answers |= {
                        (signature.name, index, name): value for name, value in model(*arrays).items()
                    }
    return answers


def _make_trials(
    directory: Path, graph: meta_graph_pb2.MetaGraphDef, batches: list[Any]
) -> dict[Signature, list[list[np.ndarray]]]:
    trials: dict[Signature, list[list[np.ndarray]]] = {}
    for name in sources.signature_names(graph):
        with contextlib.suppress(ValueError):  # sparse or ragged
            signature = Signature(graph, name)
            trials[signature] = _trials(signature, batches)
    if batches and not any(trials.values()):
        for signature in trials:
            signature.bind(batches[0] if isinstance(batches[0], tuple) else (batches[0],), {})
    with open_session(directory, graph) as session:
        for signature in (signature for signature, inputs in trials.items() if not inputs):
            samples = (
                [[*signature.sample(2, size).values()]]
                for size in _SAMPLE_SIZES
                if size < 1000 or all(len(p.shape or ()) <= 2 for p in signature.inputs)
            )
            trials[signature] = next(
                (sample for sample in samples if _answers(session, {signature: sample})), []
            )
    return trials


def _check(
    directory: Path, result: Path, graph: meta_graph_pb2.MetaGraphDef, batches: list[Any], tolerance: float
) -> dict[str, float | None]:
    trials = _make_trials(directory, graph, batches)

    def answers(of: Path) -> dict[tuple[str, int, str], Any]:
        with open_session(of, graph) as session:
            return _answers(session, trials)

    expected, actual = answers(directory), answers(result)
    errors = {
        key: difference(actual[key], value) if key in actual else float("inf")
        for key, value in expected.items()
    }
    if max(errors.values(), default=0) > tolerance:
        again = answers(directory)
        errors = {
            key: error
            for key, error in errors.items()
            if key not in actual or difference(again[key], expected[key]) <= tolerance / 10
        }  # not random
    for (name, _, output), error in errors.items():
        if error > tolerance:
            raise ValueError(
                f"Output '{output}' of '{name}' differs from the source's by {error:.1e} of its "
                f"largest value, over the tolerance of {tolerance:g}. Nothing was written."
            )
    return {
        name: max((error for key, error in errors.items() if key[0] == name), default=None)
        for name in sources.signature_names(graph)
    }


def _check_target(found: Path, target: Path, overwrite: bool) -> None:
    if found.resolve().is_relative_to(target) or target.is_relative_to(found.resolve()):
        raise ValueError(f"The target {target} must be outside the source, and the source outside it")
    if not target.exists() or (target.is_dir() and not any(target.iterdir())):
        return
    if not overwrite:
        raise FileExistsError(f"{target} exists; pass overwrite to replace it")
    if not (target / sources.PROTO).is_file():
        raise FileExistsError(f"{target} is not a SavedModel, so it is not replaced")


def optimize(
    source: sources.PathLike,
    target: sources.PathLike,
    precision: str = "fp32",
    calibration: Iterable[Any] | None = None,
    tolerance: float | None = None,
    *,
    overwrite: bool = False,
) -> Optimized:
    """Writes a SavedModel that runs on tf_cpuopt's ops, once it has given the source's answers.

    The check uses the batches of `calibration`, each an array, a tuple or a dict, or else random inputs.
    `tolerance` bounds each output's largest difference over its largest value.
    """
    if precision != "fp32":
        raise ValueError(f"precision={precision!r} is not supported; use 'fp32'")
    if tolerance is not None and not tolerance >= 0:
        raise ValueError(f"The tolerance must be 0 or more, not {tolerance}")
    destination = Path(target).expanduser().resolve()
    _check_target(sources.locate(source), destination, overwrite)
    batches = [] if calibration is None else list(calibration)
    with sources.as_saved_model(source) as exported, _with_functions(exported) as directory:
        model = sources.read(directory)
        graph = sources.serving_graph(model)
        if not sources.signature_names(graph):
            raise ValueError(f"{source} has no signatures; save it with `signatures=`")
        log.info("Loading %s", source)
        with open_session(directory, graph) as session:
            _rewrite(graph, session)
        with staged(destination, overwrite) as result:
            log.info("Writing %s", destination)
            _copy_files(directory, result)
            (result / sources.PROTO).write_bytes(model.SerializeToString(deterministic=True))
            log.info("Checking it against the source")
            differences = _check(
                directory, result, graph, batches, DEFAULT_TOLERANCE if tolerance is None else tolerance
            )
    for name in (name for name, error in differences.items() if error is None):
        log.warning(
            (
                "Signature '%s' was not checked: it takes no random input, or gives random output. Pass "
                "`calibration`."
            ),
            name,
        )
    return Optimized(str(destination), sources.format_version(graph), differences)
