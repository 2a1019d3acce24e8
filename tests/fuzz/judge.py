"""Judges our outcome of a program by one rule.

Against float64, each result may be off by the documented rounding of its own largest value, or by a small
multiple of the most that stock float32 is. An error, a shape, and the place of a NaN or an infinity must be
float64's, or else one that stock float32 gives too. Where our products round to bfloat16, stock bfloat16
counts as well.
"""

import contextlib
from concurrent.futures.process import BrokenProcessPool
from unittest import mock

import numpy as np

import tf_cpuopt
from tests.fuzz import references
from tests.fuzz.observer import observing
from tests.fuzz.runners import UNTRACED, as_users_do
from tests.stock_process import stock_process
from tests.support import recording
from tf_cpuopt.rules.precision import ATTRIBUTES

ROUNDING = {"fp32": 1e-4, "bf16": 5e-2, "whole": 0}
MULTIPLE = 4
MOVED_RUNS = 12


def _stock_runs(program):
    """On the very inputs, with the settings that users get, and on moved inputs."""
    yield stock_process().submit(references.on_stock_kernels, program, "float32", 0).result()
    try:
        yield stock_process(onednn=True, grappler=True).submit(as_users_do, program).result()
    except BrokenProcessPool:
        stock_process.cache_clear()
    for moved in range(1, 1 + MOVED_RUNS * (program.numbers != "whole")):
        for dtype in ("float32", "bfloat16")[: 1 + (program.numbers == "bf16")]:
            yield stock_process().submit(references.on_stock_kernels, program, dtype, moved).result()


def _not_finite(values):
    return np.where(np.isfinite(values), 0, np.nan_to_num(values, nan=2, posinf=1, neginf=-1))


def _error(values, exact):
    finite = np.isfinite(values) & np.isfinite(exact)
    return float(np.abs(values[finite] - exact[finite]).max(initial=0))


def _faults_of_call(ours, exact, stock, rounding):
    if isinstance(ours, str) or isinstance(exact, str):
        errors = [outcome if isinstance(outcome, str) else "no error" for outcome in (ours, exact, *stock)]
        if errors[0] not in errors[1:]:
            yield f"gives {errors[0]}, not {errors[1]}"
        return
    assert ours.keys() == exact.keys()
    for name, values in ours.items():
        right = exact[name]
        others = [run[name] for run in stock if not isinstance(run, str) and run[name].shape == values.shape]
        if values.shape != right.shape:
            if not others:
                yield f"{name} has the shape {values.shape}, not {right.shape}"
            continue
        placed = np.any([_not_finite(values) == _not_finite(other) for other in (right, *others)], 0)
        if not placed.all():
            yield f"{name} has {values[~placed][0]} for {right[~placed][0]}, in {(~placed).sum()} places"
        scale = np.abs(right[np.isfinite(right)]).max(initial=0)
        allowed = max([rounding * scale, *(MULTIPLE * _error(other, right) for other in others)])
        if (error := _error(values, right)) > allowed:
            yield f"{name} is off by {error:.3g}, where {allowed:.3g} is allowed and its scale is {scale:.3g}"


def faults(program, ours, exact):
    """More runs of stock can only allow more, so they are made only while there is a fault."""
    stock, more = [], _stock_runs(program)
    while True:
        found = [
            f"call {call} {fault}"
            for call, (mine, right) in enumerate(zip(ours, exact, strict=False))
            for fault in _faults_of_call(
                mine, right, [run[call] for run in stock if call < len(run)], ROUNDING[program.numbers]
            )
        ]
        if not found or (run := next(more, None)) is None:
            return found
        stock.append(run)


def run_ours(program, **options):
    """Returns the outcomes and the `Rewrites`."""
    # In bfloat16 every product rounds, also those too small to gain by it.
    rounding = (
        mock.patch.dict(ATTRIBUTES, fp32="bf16") if program.numbers == "bf16" else contextlib.nullcontext()
    )
    with recording() as rewrites, rounding:
        return as_users_do(program, tf_cpuopt.load, **options), rewrites


def compare(program, exact):
    """Returns the faults and the `Rewrites`."""
    ours, rewrites = run_ours(program)
    found = faults(program, ours, exact)
    rewrites.traced = not (isinstance(ours[0], str) and ours[0].startswith(UNTRACED))
    if program.observed:
        with observing(program.observed) as observer:
            run_ours(program, before_call=observer.start_call)
        found += observer.faults
        rewrites.observed = observer.count
    return found, rewrites
