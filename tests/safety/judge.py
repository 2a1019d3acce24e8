"""Compares a random graph's rewritten form with its reference."""

import contextlib
import math
from unittest import mock

import numpy as np
import tensorflow as tf

from tests.safety.recipe import Inconclusive
from tests.safety.runners import run, run_reference, run_without_us
from tests.support import recording
from tf_cpuopt.rules.precision import ATTRIBUTES
from tf_cpuopt.serving.source import cause_of

TOLERANCES = {"fp32": 2e-4, "bf16": 5e-2}  # of a result's largest value, or of 1


def _error(actual, expected):
    """Infinite where the shapes differ, or only one of the two is finite."""
    finite = np.isfinite(expected)
    if not np.array_equal(finite, np.isfinite(actual)):
        return math.inf
    return abs(actual[finite] - expected[finite]).max(initial=0) / abs(expected[finite]).max(initial=1)


def _raises_without_us(recipe, reference, error):
    """Some graphs cannot be traced, and in a session some of Grappler's fusions cannot run."""
    try:
        run_without_us(recipe, reference)
    except Exception as its:
        # Stock kernels also lack layouts that ours must run.
        same_cause = recipe.in_session or _cause(its) == _cause(error)
        return type(its) is type(error) and same_cause
    return False


def _cause(error):
    return cause_of(error) if isinstance(error, tf.errors.OpError) else ""


def _lost_in_a_sum(name, actual, expected):
    """A gradient whose terms cancel, as a bias's does before a softmax, keeps the terms' rounding errors."""
    gradients = [value for other, value in expected.items() if other.startswith("gradient")]
    largest = max((abs(value[np.isfinite(value)]).max(initial=0) for value in gradients), default=0)
    result = expected[f"value 0 of call {name[-1]}"]
    largest = max(largest, np.nansum(abs(result)))  # should all of them cancel
    return not name.startswith("value") and np.nanmax(abs(actual[name] - expected[name])) < 2e-6 * largest


def _excuse(recipe, reference, wrong, actual, expected):
    """Why the reference cannot judge the `wrong` results, if it cannot."""
    if math.inf not in wrong.values():
        if all(_lost_in_a_sum(name, actual, expected) for name in wrong):
            return "a gradient cancels"
        noisy = [run_reference(recipe, np.random.default_rng(seed))[0] for seed in range(8)]
        if all(max(_error(run[name], expected[name]) for run in noisy) > wrong[name] / 4 for name in wrong):
            return "rounding errors move the reference as far"
    if 0 in recipe.batches and all(
        np.isnan(expected[name]).all() and not actual[name].any() for name in wrong
    ):
        return "the reference multiplies a sum of nothing by a variance of nothing"
    with contextlib.suppress(tf.errors.OpError):
        stock = run_without_us(recipe, reference)
        if any(stock[name].shape != expected[name].shape for name in wrong):
            return "Grappler has changed a shape"
        if all(_error(actual[name], stock[name]) <= TOLERANCES[recipe.precision] for name in wrong):
            return "TensorFlow gives the same answer without us"
        if recipe.in_session and all(_error(stock[name], expected[name]) > 0.1 for name in wrong):
            return "Grappler has broken the graph before it reaches us"
    return None


def compare(recipe):
    """Returns the `Rewrites`."""
    expected, reference = run_reference(recipe)
    try:
        # Every product rounds, also those too small to gain by it.
        with recording() as rewrites, mock.patch.dict(ATTRIBUTES, fp32=recipe.precision):
            actual = run(recipe, reference)
    except Exception as error:
        if _raises_without_us(recipe, reference, error):
            raise Inconclusive("TensorFlow raises the same error without us") from error
        raise
    assert actual.keys() == expected.keys()
    errors = {name: _error(actual[name], expected[name]) for name in expected}
    wrong = {name: error for name, error in errors.items() if error > TOLERANCES[recipe.precision]}
    if wrong and (excuse := _excuse(recipe, reference, wrong, actual, expected)):
        raise Inconclusive(excuse)
    assert not wrong, wrong
    if not rewrites.ran:
        raise Inconclusive("Grappler has pruned our nodes")
    return rewrites
