"""Runs phases of rules over a graph. Each phase visits each node once, and each node that it makes."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from tf_cpuopt.graph import verify
from tf_cpuopt.graph.ir import Graph
from tf_cpuopt.rewrite.rule import Rule

_MOST_REWRITES_PER_NODE = 20


@dataclass(frozen=True)
class Sweep:
    """Tries the rules in order at each node."""

    rules: Sequence[Rule]
    consumers_first: bool = False  # so that a large pattern is found before the small ones inside it

    def run(self, graph: Graph, skipped: Collection[str]) -> Rule | None:
        """Each rewrite keeps the meaning, so rules that do not settle are only stopped. Returns the last."""
        by_op = defaultdict(list)
        for rule in self.rules:
            for op in rule.pattern.root_ops() if rule.name not in skipped else ():
                by_op[op].append(rule)
        pending = graph.in_order()[:: 1 if self.consumers_first else -1]
        allowed = _MOST_REWRITES_PER_NODE * len(pending)
        while pending:
            node = pending.pop()
            if node.op not in by_op or node not in graph.nodes:
                continue
            for rule in by_op[node.op]:
                if (made := rule.apply(graph, node)) is not None:
                    if (allowed := allowed - 1) < 0:
                        return rule
                    pending += reversed(made)
                    break
        return None


# A phase that does more than one pattern can say. Its name is that of the function.
type Pass = Callable[[Graph], None]


class Remapper:
    def __init__(self, phases: Sequence[Sweep | Pass], skipped: Collection[str] = ()) -> None:
        self._phases, self.skipped = phases, skipped
        self.verifies = False
        sweeps = [rule.name for phase in phases if isinstance(phase, Sweep) for rule in phase.rules]
        self.rule_names = sorted({*sweeps, *(p.__name__ for p in phases if not isinstance(p, Sweep))})
        if unknown := set(skipped) - set(self.rule_names):
            valid = ", ".join(self.rule_names)
            raise ValueError(
                f"TF_CPUOPT_SKIP_RULES={','.join(sorted(unknown))} is not valid; use any of {valid}"
            )

    def run(self, graph: Graph) -> None:
        if self.verifies:
            graph.on_replacement = verify.replacement
        for phase in self._phases:
            before = graph.edits, graph.fired.total()
            if isinstance(phase, Sweep):
                if (restless := phase.run(graph, self.skipped)) and self.verifies:
                    raise verify.MalformedGraphError(f"The rules do not settle; the last was {restless.name}")
            elif phase.__name__ not in self.skipped:
                phase(graph)
            if self.verifies and before != (graph.edits, graph.fired.total()):
                verify.graph(graph)
