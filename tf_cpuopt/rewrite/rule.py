"""A rule is a pattern and a function that builds what replaces it."""

from collections.abc import Callable
from dataclasses import dataclass

from tf_cpuopt.graph.ir import FLOAT, Graph, Node, Value
from tf_cpuopt.rewrite.builder import Builder
from tf_cpuopt.rewrite.pattern import Match, Pattern


class Declined(Exception):  # noqa: N818
    """Raised by a rule to leave a match alone. The message is the reason that `explain` gives."""


def require(condition: object, reason: str = "") -> None:
    if not condition:
        raise Declined(reason)


def known[T](value: T | None, what: str = "") -> T:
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
                _check_unshared(root, match)
                require(root.output.dtype == FLOAT, "only float32 is supported")
                replacement = self.build(builder, **match.names)
            except Declined as declined:
                if str(declined):
                    graph.reasons[root] = f"{self.name}: {declined}"
                continue
            graph.fired[self.name] += 1
            return builder.commit({root.output: replacement}, [*match.consumed, *match.passed])
        return None


def rule(pattern: Pattern) -> Callable[[Callable[..., Value]], Rule]:
    return lambda build: Rule(build.__name__, pattern, build)


def _check_unshared(root: Node, match: Match) -> None:
    """Declines if anything but the root's first output is needed outside the match."""
    inside = dict.fromkeys(match.consumed)
    for node in inside:
        require(node.device == root.device, f"{node.name} is on another device")
        require(node is root or not node.followers, f"another node waits for {node.name}")
        users = (user for value in node.outputs[node is root :] for user in value.users)
        require(all(user in inside for user in users), f"the output of {node.name} is needed elsewhere")
