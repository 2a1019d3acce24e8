"""Every rule, in the order in which they run."""

from tf_cpuopt.rewrite.driver import Pass, Sweep
from tf_cpuopt.rules import (
    activations,
    attention,
    backward,
    batch_norm,
    chain,
    conv,
    demand,
    elementwise,
    epilogue,
    gather,
    grappler,
    image,
    layout,
    losses,
    matmul,
    measurements,
    narrow,
    norm,
    pool,
    precision,
    program,
    projections,
    random,
    reduce,
    regions,
    scalars,
    simplify,
    stock_fused,
    stock_quantized,
    training_batch_norm,
    updates,
    weights,
    widen,
)

_LOWER = [
    *stock_fused.RULES,
    *matmul.LOWER,
    *conv.LOWER,
    *pool.LOWER,
    *reduce.RULES,
    *gather.RULES,
    *layout.LOWER,
    *backward.LOWER,
]
_RECOGNIZE = [*norm.RECOGNIZE, *batch_norm.RULES, *activations.RULES]
_FOLD = [
    *backward.FOLD,
    *layout.SINK,
    *image.RULES,
    *matmul.FOLD,
    *conv.FOLD,
    *pool.FOLD,
    *norm.FOLD,
    *epilogue.RULES,
]

PHASES: list[Sweep | Pass] = [
    simplify.identities,
    widen.widen,
    stock_quantized.stock_quantized,
    backward.implied_controls,
    measurements.shapes_from_inputs,
    Sweep([*simplify.RULES, *_LOWER]),
    losses.cross_entropy,
    Sweep(_RECOGNIZE, consumers_first=True),
    training_batch_norm.training_batch_norm,
    Sweep([*simplify.RULES, *_FOLD]),
    Sweep(attention.RULES),
    Sweep(random.RULES),
    random.stateful_uniform,
    demand.one_position,
    demand.every_other_pixel,
    precision.reduced_precision,
    projections.projections,
    scalars.equal_scalars,
    updates.updates,
    elementwise.elementwise,
    weights.constant_weights,
    narrow.narrow,
    chain.chains,
    regions.regions,
    grappler.guard_sizes,
    grappler.guard_ports,
]

# A graph with none of these ops never reaches Python.
WORTH_A_LOOK = sorted(
    {op for rule in [*_LOWER, *_RECOGNIZE] for op in rule.pattern.root_ops()} - {"Reshape"}
    | {*program.OPERATIONS, *epilogue.FUSED, *losses.OPS, *stock_quantized.OPS}
)
