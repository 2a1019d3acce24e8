"""A rule is a pattern and a function that builds what replaces it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from tf_cpuopt.graph.ir import FLOAT, Graph, Node, Value
from tf_cpuopt.graph.sizes import Size
from tf_cpuopt.rewrite.builder import Builder
from tf_cpuopt.rewrite.pattern import Match, Pattern

_T = TypeVar("_T")


class Declined(Exception):  # noqa: N818
    """Raised by a rule to leave a match alone. The message is the reason that `explain` gives."""


def require(condition: object, reason: str = "") -> None:
    if not condition:
        raise Declined(reason)


def known(value: _T | None, what: str = "") -> _T:
    if value is None:
        raise Declined(what and f"{what} is not known before the graph runs")
    return value


@dataclass(frozen=True)
class Rule:
    name: str
    pattern: Pattern
    build: Callable[..., Value]  # takes a Builder, and the pattern's names as keywords

    def apply(self, graph: Graph, root: Node) -> list[Node] | None:
        """Rewrites at `root` if it can, and returns the new nodes."""
        for match in self.pattern.match(root.output, Match({})):
            builder = Builder(graph, root)
            try:
                measurements = _check_unshared(root, match)
                require(root.output.dtype == FLOAT, "only float32 is supported")
                replacement = self.build(builder, **match.names)
            except Declined as declined:
                if str(declined):
                    graph.reasons[root] = f"{self.name}: {declined}"
                continue
            for shape_node, sources in measurements:
                _measure_elsewhere(graph, shape_node, sources)
            graph.fired[self.name] += 1
            return builder.commit({root.output: replacement}, [*match.consumed, *match.passed])
        return None


def rule(pattern: Pattern) -> Callable[[Callable[..., Value]], Rule]:
    return lambda build: Rule(build.__name__, pattern, build)


_Sources = dict[Size, tuple[Value, int]]


def _check_unshared(root: Node, match: Match) -> list[tuple[Node, _Sources]]:
    """Declines if anything but the root's first output is needed outside the match.

    A Shape does not need its input if the match's inputs have the same sizes; those are returned.
    """
    inside = set(match.consumed)
    measurements = []
    for node in dict.fromkeys(match.consumed):
        require(node.device == root.device, f"{node.name} is on another device")
        require(node is root or not node.followers, f"another node waits for {node.name}")
        for value in node.outputs[node is root :]:
            for user in value.users:
                if user in inside:
                    continue
                shared = f"the output of {node.name} is needed elsewhere"
                require(user.op == "Shape" and not user.foreign and value.shape is not None, shared)
                sources = dict(_sizes_feeding(node, inside))
                require(sources and all(isinstance(s, int) or s in sources for s in value.shape or ()), shared)
                measurements.append((user, sources))
    return measurements


def _sizes_feeding(node: Node, inside: set[Node]) -> Iterator[tuple[Size, tuple[Value, int]]]:
    """Earlier inputs come later, so that they win in a dict."""
    for value in reversed(node.inputs):
        if value.node in inside:
            yield from _sizes_feeding(value.node, inside)
        else:
            yield from ((size, (value, axis)) for axis, size in enumerate(value.shape or ()))


def _measure_elsewhere(graph: Graph, shape_node: Node, sources: _Sources) -> None:
    builder, dtype = Builder(graph, shape_node), shape_node.output.dtype
    sizes = shape_node.inputs[0].shape or ()
    # One source at least, to keep the result in the same loop or branch.
    values = dict.fromkeys([*(sources[s][0] for s in sizes if not isinstance(s, int)), [*sources.values()][-1][0]])
    parts = [builder.op("Shape", [v], (len(v.shape or ()),), dtype, T=v.dtype, out_type=dtype) for v in values]
    parts.append(builder.constant([s for s in sizes if isinstance(s, int)], dtype))
    listed = [size for part in parts for size in known(part.content)]
    joined = builder.op("ConcatV2", [*parts, builder.constant(0)], (len(listed),), dtype, T=dtype, N=len(parts))
    builder.commit({shape_node.output: builder.gather(joined, [listed.index(size) for size in sizes])})
