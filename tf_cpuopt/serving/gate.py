"""Finds the layers that must stay in a higher precision for a signature to be within a tolerance."""

import bisect
import copy
import logging
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf import meta_graph_pb2

from tf_cpuopt.rules.precision import ATTRIBUTES
from tf_cpuopt.serving.freeze import Freezer
from tf_cpuopt.serving.load import Model, add_call
from tf_cpuopt.serving.signature import Signature
from tf_cpuopt.serving.trials import Key, Trials, answers

log = logging.getLogger("tf_cpuopt")


def sensitive_layers(
    session: tf.compat.v1.Session,
    graph: meta_graph_pb2.MetaGraphDef,
    signature: Signature,
    trials: Trials,
    precision: str,
    tolerance: float,
) -> dict[str, str]:
    """Each with "fp32" or "bf16", the most sensitive first.

    The tolerance must hold both on this CPU and on one where every layer gains by rounding.
    """
    freezer, keys = Freezer(graph, session), trials.keys(signature)
    ports = Signature(graph, signature.name)  # in a TensorFlow 1 model, its outputs have moved
    apart = ("projections", "narrow", "chains", "regions")  # so that each layer is a node of its own
    all_reduced, layers = freezer.rewritten(signature.name, precision, skipped=apart)

    def reducing_only(layer: str) -> list[str]:
        library = copy.deepcopy(all_reduced)
        for node in (node for function in library.function for node in function.node_def):
            if node.name != layer and node.name in layers and "precision" in node.attr:
                node.attr["precision"].s = b"fp32"
        return add_call(session, graph, ports, library)

    def results(fetches: list[str], calls: int | None = None) -> dict[Key, Any]:
        return answers(lambda s: Model(session, s, fetches), {signature: trials.calls[signature][:calls]})

    def errors_keeping(kept: Mapping[str, str]) -> Iterator[dict[Key, float]]:
        always = precision, kept
        where_faster = ATTRIBUTES[precision], {layer: ATTRIBUTES[name] for layer, name in kept.items()}
        for attributes in [always] if always == where_faster else [always, where_faster]:
            library, _ = freezer.rewritten(signature.name, *attributes)
            yield trials.errors(results(add_call(session, graph, ports, library)), keys, tolerance)

    def fewest(kept: Callable[[int], Mapping[str, str]], least: int, allowed: float) -> int:
        def suffices(count: int) -> bool:
            return all(e <= allowed for errors in errors_keeping(kept(count)) for e in errors.values())

        return bisect.bisect_left(range(len(layers)), True, least, key=suffices)

    errors = [pair for found in errors_keeping({}) for pair in found.items()]
    if (at_first := max((error for _, error in errors), default=0)) <= tolerance:
        return {}
    log.info(
        "%s in %s differs by %.1e; trying its %d layers", signature.name, precision, at_first, len(layers)
    )
    # All are added before any runs, since a session goes through its whole graph after each addition.
    variants = {layer: reducing_only(layer) for layer in layers}
    first_call = min(call for (_, call, _), _ in errors)
    ranking = {key for key, _ in errors if key[1] == first_call}
    alone = {
        layer: trials.squared_error(results(variants[layer], first_call + 1), ranking) for layer in layers
    }
    ranked = sorted(alone, key=lambda layer: -alone[layer])

    def in_tiers(exact: int, count: int) -> dict[str, str]:
        return {layer: "fp32" if rank < exact else "bf16" for rank, layer in enumerate(ranked[:count])}

    if precision == "int8":
        # The layers that leave it for bfloat16 may use up half of the tolerance.
        exact = fewest(lambda n: in_tiers(n, len(ranked)), 0, tolerance / 2)
        count = fewest(lambda n: in_tiers(exact, n), 1, tolerance)
    else:
        exact = count = fewest(lambda n: in_tiers(n, n), 1, tolerance)
    if count >= len(ranked):
        raise ValueError(
            f"'{signature.name}' differs from the source by {at_first:.1e} in {precision}, and by more than "
            f"the tolerance of {tolerance:g} with even one layer in it. Nothing was written."
        )
    return in_tiers(exact, count)
