"""Embedding lookups."""

from tf_cpuopt.graph.ir import INT32, INT64, Value
from tf_cpuopt.rewrite.builder import Builder
from tf_cpuopt.rewrite.pattern import names, op
from tf_cpuopt.rewrite.rule import require, rule

table, indices, axis = names("table", "indices", "axis")


@rule(op.GatherV2(table, indices, axis, batch_dims=0))
def gather_rows(b: Builder, table: Value, indices: Value, axis: Value) -> Value:
    require(axis.ints == (0,) and axis.rank == 0)
    require(indices.dtype in (INT32, INT64) and (table.rank or 0) >= 2)
    return b.op("CpuoptGather", [table, indices], b.shape, Tindices=indices.dtype)


RULES = [gather_rows]
