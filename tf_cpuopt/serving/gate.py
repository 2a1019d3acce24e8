"""Finds the layers that must stay in float32 for a signature to be within a tolerance."""

from __future__ import annotations

import bisect
import copy
import logging
from collections.abc import Collection, Iterator

import tensorflow as tf
from tensorflow.core.protobuf import meta_graph_pb2

from tf_cpuopt.rules.precision import ATTRIBUTES
from tf_cpuopt.serving.freeze import Freezer
from tf_cpuopt.serving.load import Model, add_call
from tf_cpuopt.serving.signature import Signature
from tf_cpuopt.serving.trials import Trials, answers

log = logging.getLogger("tf_cpuopt")


def sensitive_layers(
    session: tf.compat.v1.Session,
    graph: meta_graph_pb2.MetaGraphDef,
    signature: Signature,
    trials: Trials,
    precision: str,
    tolerance: float,
) -> list[str]:
    """The most sensitive first. Every layer is made to round, even where this CPU would not gain by it."""
    freezer, keys = Freezer(graph, session), trials.keys(signature)
    apart = ("projections", "narrow", "chains", "regions")  # so that each layer is a node of its own
    all_reduced, layers = freezer.rewritten(signature.name, precision, skipped=apart)

    def reducing_only(layer: str) -> list[str]:
        library = copy.deepcopy(all_reduced)
        for node in (node for function in library.function for node in function.node_def):
            if node.name != layer and node.name in layers and "precision" in node.attr:
                node.attr["precision"].s = b"fp32"
        return add_call(session, graph, signature, library)

    def error(fetches: list[str], calls: int | None = None) -> float:
        inputs = trials.calls[signature][:calls]
        actual = answers(lambda s: Model(session, s, fetches), {signature: inputs})
        wanted = [key for key in keys if key[1] < len(inputs)]
        return max(trials.errors(actual, wanted, tolerance).values(), default=0)

    def errors_keeping(kept: Collection[str]) -> Iterator[float]:
        for attribute in dict.fromkeys([precision, ATTRIBUTES[precision]]):
            library, _ = freezer.rewritten(signature.name, attribute, kept)
            yield error(add_call(session, graph, signature, library))

    if (at_first := max(errors_keeping(()))) <= tolerance:
        return []
    log.info(
        "%s in %s differs by %.1e; trying its %d layers", signature.name, precision, at_first, len(layers)
    )
    # All are added before any runs, since a session goes through its whole graph after each addition.
    variants = {layer: reducing_only(layer) for layer in layers}
    alone = {layer: error(fetches, calls=keys[0][1] + 1) for layer, fetches in variants.items()}
    ranked = sorted(alone, key=lambda layer: -alone[layer])
    count = bisect.bisect_left(
        range(len(ranked)), True, 1, key=lambda n: all(e <= tolerance for e in errors_keeping(ranked[:n]))
    )
    if count >= len(ranked):
        raise ValueError(
            f"'{signature.name}' differs from the source by {at_first:.1e} in {precision}, and by more than "
            f"the tolerance of {tolerance:g} with even one layer in it. Nothing was written."
        )
    return ranked[:count]
