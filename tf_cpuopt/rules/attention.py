"""Two contractions around a softmax. Whatever scales or masks the scores becomes an elementwise program."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, override

from tf_cpuopt.graph.equation import Equation
from tf_cpuopt.graph.ir import FLOAT, Node, Value
from tf_cpuopt.rewrite.builder import Builder
from tf_cpuopt.rewrite.pattern import Match, Pattern, names, op
from tf_cpuopt.rewrite.rule import require, rule
from tf_cpuopt.rules import epilogue
from tf_cpuopt.rules.program import Program, is_elementwise, outside_inputs

(value,) = names("value")


@dataclass(frozen=True)
class _Adjusted(Pattern):
    """`source` after a chain of elementwise nodes, which the rule gets as `chain`, producers first."""

    source: Pattern
    longest: int = 8

    @override
    def match(self, value: Value, so_far: Match, chain: tuple[Node, ...] = ()) -> Iterator[Match]:
        for match in self.source.match(value, so_far):
            yield from match.bind("chain", chain)
        if len(chain) < self.longest and value.dtype == FLOAT and is_elementwise(value.node):
            longer = so_far._replace(consumed=(*so_far.consumed, value.node))
            for operand in value.node.inputs:
                yield from self.match(operand, longer, (value.node, *chain))


_weights = op.CpuoptSoftmax(_Adjusted(op.CpuoptEinsum.named("scores"))).named("weights")


@rule(op.CpuoptEinsum(_weights, value) | op.CpuoptEinsum(value, _weights))
def attention(b: Builder, scores: Value, chain: tuple[Node, ...], weights: Value, value: Value) -> Value:
    made, used = Equation.parse(scores.node.attrs["equation"]), Equation.parse(b.root.attrs["equation"])
    query, key = scores.node.inputs[:2]
    if made.output[-1:] in made.left:
        made, query, key = Equation(made.right, made.left, made.output), key, query
    if b.root.inputs[0] is not weights:
        used = Equation(used.right, used.left, used.output)
    require(value is not weights and "." not in str(made) + str(used), "the ranks are not known")
    require(len(made.summed()) == 1 and made.column_axes() and used.summed() == used.left[-1:] != "")
    require(len(made.output) == len(used.left) == len(used.output) and used.output[-1] not in used.left)
    require("FusedBatchNorm" not in scores.node.attrs["fused_ops"])

    read = dict.fromkeys([*epilogue.args(scores.node), *outside_inputs(chain)])
    operands = [v for v in read if v is not scores]
    program = Program([scores, *operands])
    program.add_steps(scores.node, 0)
    for node in chain:
        program.add(node)
    equations: dict[str, Any] = {"scores_equation": str(made), "output_equation": str(used)}
    y = b.op(
        "CpuoptAttention", [query, key, value, *operands], b.shape, program=tuple(program.lines), **equations
    )
    if not (steps := b.root.attrs["fused_ops"]):
        return y
    return epilogue.standalone(b, y, steps, epilogue.args(b.root), **epilogue.parameters(b.root))


RULES = [attention]
