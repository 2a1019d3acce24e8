"""Every rule, in the order in which they run."""

from __future__ import annotations

from tf_cpuopt.rewrite.driver import Pass, Sweep
from tf_cpuopt.rules import (
    activations,
    attention,
    batch_norm,
    chain,
    conv,
    elementwise,
    epilogue,
    gather,
    image,
    layout,
    matmul,
    norm,
    pool,
    projections,
    reduce,
    simplify,
    stock_fused,
    weights,
)

_LOWER = [*stock_fused.RULES, *matmul.LOWER, *conv.LOWER, *pool.LOWER, *reduce.RULES, *gather.RULES, *layout.LOWER]

PHASES: list[Sweep | Pass] = [
    simplify.identities,
    Sweep([*simplify.RULES, *_LOWER]),
    Sweep([*norm.RECOGNIZE, *batch_norm.RULES, *activations.RULES], consumers_first=True),
    Sweep([*simplify.RULES, *layout.SINK, *image.RULES, *matmul.FOLD, *conv.FOLD, *pool.FOLD, *norm.FOLD, *epilogue.RULES]),
    Sweep(attention.RULES),
    projections.projections,
    elementwise.elementwise,
    weights.constant_weights,
    chain.chains,
]

# A graph with none of these ops never reaches Python.
WORTH_A_LOOK = sorted(
    {op for rule in [*_LOWER, *batch_norm.RULES, *activations.RULES] for op in rule.pattern.root_ops()}
    | {*elementwise.OPERATIONS, *epilogue.FUSED}
)
