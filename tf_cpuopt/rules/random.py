"""Uniform random numbers, such as dropout draws. Ours are the same numbers."""

from tf_cpuopt.graph.ir import FLOAT, Graph, Value
from tf_cpuopt.rewrite.builder import Builder
from tf_cpuopt.rewrite.pattern import names, op
from tf_cpuopt.rewrite.rule import require, rule
from tf_cpuopt.rules.in_place import become

shape, key, counter, algorithm = names("shape", "key", "counter", "algorithm")
_PHILOX, _BEST_FOR_THE_DEVICE = 1, 3


@rule(op.StatelessRandomUniformV2(shape, key, counter, algorithm))
def stateless_uniform(b: Builder, shape: Value, key: Value, counter: Value, algorithm: Value) -> Value:
    is_philox = algorithm.ints in ((_PHILOX,), (_BEST_FOR_THE_DEVICE,))
    require(algorithm.rank == 0 and is_philox, "it is not Philox")
    require(shape.rank == 1)
    return b.op("CpuoptStatelessUniform", [shape, key, counter], b.shape, Tshape=shape.dtype)


def stateful_uniform(graph: Graph) -> None:
    """In place, since a session knows a generator by its node's name."""
    for node in graph.nodes:
        draws = node.op == "RandomUniform" and not node.foreign
        if draws and node.output.dtype == FLOAT and node.inputs[0].rank == 1:
            seeds = {name: node.attrs[name] for name in ("seed", "seed2")}
            become(node, "CpuoptRandomUniform", Tshape=node.inputs[0].dtype, **seeds)
            graph.fired["stateful_uniform"] += 1


RULES = [stateless_uniform]
