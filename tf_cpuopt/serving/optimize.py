"""`optimize`: a SavedModel whose signatures' functions are rewritten, and which is otherwise a copy."""

import copy
import logging
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf import meta_graph_pb2

from tf_cpuopt.graph.ir import BFLOAT16, HALF
from tf_cpuopt.rules.precision import ATTRIBUTES
from tf_cpuopt.rules.widen import MULTIPLY
from tf_cpuopt.serving import source as sources
from tf_cpuopt.serving import version_1
from tf_cpuopt.serving.freeze import Freezer
from tf_cpuopt.serving.gate import sensitive_layers
from tf_cpuopt.serving.load import open_session
from tf_cpuopt.serving.signature import call_node
from tf_cpuopt.serving.staging import staged
from tf_cpuopt.serving.state import nodes_reached
from tf_cpuopt.serving.trials import Trials

log = logging.getLogger("tf_cpuopt")

DEFAULT_TOLERANCES = {"fp32": 1e-3, "bf16": 1e-2, "int8": 3e-2}
# A mixed-precision source rounds after every op, and is itself about this far from the exact answer.
_OWN_ROUNDING = {BFLOAT16: 5e-2, HALF: 1e-2}


@dataclass(frozen=True)
class Optimized:
    target: str
    format_version: int
    # By signature. None where the source itself took none of the inputs that were tried.
    differences: dict[str, float | None]
    # By signature, the layers in the precision asked for, and those too sensitive for it.
    reduced: dict[str, list[str]]
    kept_in_fp32: dict[str, list[str]]
    kept_in_bf16: dict[str, list[str]]


def _default_tolerance(graph: meta_graph_pb2.MetaGraphDef, precision: str) -> float:
    nodes = nodes_reached(graph.graph_def.node, graph.graph_def.library)
    types = {node.attr["T"].type for node in nodes if node.op in MULTIPLY and "T" in node.attr}
    return max([DEFAULT_TOLERANCES[precision], *(_OWN_ROUNDING.get(dtype, 0) for dtype in types)])


def _rewrite(
    graph: meta_graph_pb2.MetaGraphDef,
    session: tf.compat.v1.Session,
    precision: str,
    kept: Mapping[str, Mapping[str, str]],
) -> dict[str, list[str]]:
    """Only the signatures in `kept` get the precision. Returns the layers that did."""
    freezer, library = Freezer(graph, session), graph.graph_def.library
    results, reduced = [], {}
    for name in sources.signature_names(graph):
        log.info("Rewriting %s", name)
        if call_node(graph, name) is not None:
            attribute = ATTRIBUTES[precision if name in kept else "fp32"]
            exceptions = {layer: ATTRIBUTES[higher] for layer, higher in kept.get(name, {}).items()}
            result, reduced[name] = freezer.rewritten(name, attribute, exceptions)
            results.append(result)
    functions = {function.signature.name: function for function in library.function}
    for function in (function for result in results for function in result.function):
        if (name := function.signature.name) not in functions:
            functions[name] = library.function.add()
        functions[name].CopyFrom(function)
    return reduced


def _copy_files(directory: Path, to: Path) -> None:
    # The fingerprint is that of the source's graph. Modes are not copied, since the source may be read-only.
    replaced = {directory / name for name in (sources.PROTO, sources.TEXT_PROTO, "fingerprint.pb")}
    for folder, _, files in directory.walk(on_error=_raise, follow_symlinks=True):
        (mirror := to / folder.relative_to(directory)).mkdir(exist_ok=True)
        for name in files:
            if folder / name not in replaced:
                shutil.copyfile(folder / name, mirror / name)


def _raise(error: OSError) -> None:
    raise error


def _check_target(found: Path, target: Path, overwrite: bool) -> None:
    if found.resolve().is_relative_to(target) or target.is_relative_to(found.resolve()):
        raise ValueError(f"The target {target} must be outside the source, and the source outside it")
    if not target.exists() or (target.is_dir() and not any(target.iterdir())):
        return
    if not overwrite:
        raise FileExistsError(f"{target} exists; pass overwrite to replace it")
    if not sources.is_saved_model(target):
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
    `tolerance` bounds each output's largest difference over its largest value. With a `precision` of "bf16"
    or "int8", the most sensitive layers stay in a higher one until it is met.
    """
    if precision not in ATTRIBUTES:
        raise ValueError(f"precision={precision!r} is not supported; use one of {', '.join(ATTRIBUTES)}")
    if precision == "int8" and calibration is None:
        raise ValueError("int8 needs `calibration`: some batches of real inputs, to check its accuracy on")
    if tolerance is not None and not tolerance >= 0:
        raise ValueError(f"The tolerance must be 0 or more, not {tolerance}")
    destination = Path(target).expanduser().resolve()
    _check_target(sources.locate(source), destination, overwrite)
    with sources.as_saved_model(source) as directory:
        model = sources.read(directory)
        graph = sources.serving_graph(model)
        if not sources.signature_names(graph):
            raise ValueError(f"{source} has no signatures; save it with `signatures=`")
        if precision != "fp32" and sources.format_version(graph):
            raise ValueError(f"{source} is optimized already; give its source to change the precision")
        log.info("Loading %s", source)
        tolerance = _default_tolerance(graph, precision) if tolerance is None else tolerance
        trials = Trials(directory, copy.deepcopy(graph), calibration)
        with open_session(directory, graph) as session:
            if not graph.HasField("object_graph_def") and not sources.format_version(graph):
                version_1.add_functions(graph, session.graph)
            kept = {
                signature.name: sensitive_layers(session, graph, signature, trials, precision, tolerance)
                for signature in trials.calibrated or trials.calls
                if precision != "fp32" and trials.keys(signature) and call_node(graph, signature.name)
            }
            reduced = _rewrite(graph, session, precision, kept)
        with staged(destination, overwrite) as result:
            log.info("Writing %s", destination)
            _copy_files(directory, result)
            (result / sources.PROTO).write_bytes(model.SerializeToString(deterministic=True))
            log.info("Checking it against the source")
            differences = trials.check(result, graph, tolerance)
    for name in (name for name, error in differences.items() if error is None):
        why = "it needs `calibration`, is not dense, writes a file, or has no output that is not random"
        log.warning("Signature '%s' was not checked: %s.", name, why)
    in_fp32, in_bf16 = (
        {name: [layer for layer in layers if layers[layer] == higher] for name, layers in kept.items()}
        for higher in ("fp32", "bf16")
    )
    return Optimized(str(destination), sources.format_version(graph), differences, reduced, in_fp32, in_bf16)
