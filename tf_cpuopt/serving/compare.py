"""How far two sets of outputs are apart."""

from collections.abc import Mapping

import numpy as np


def difference(actual: np.ndarray, expected: np.ndarray) -> float:
    """The largest difference over the largest expected value; for other types, the share that differs."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    if actual.shape != expected.shape or actual.dtype != expected.dtype:
        return float("inf")
    if expected.dtype.kind not in "fcV":
        return float(np.mean(actual != expected)) if expected.size else 0.0
    finite = np.isfinite(expected)
    same_otherwise = np.array_equal(actual[~finite], expected[~finite], equal_nan=True)
    if not same_otherwise or not np.isfinite(actual[finite]).all():
        return float("inf")
    largest = float(np.abs(actual[finite] - expected[finite]).max(initial=0))
    return largest / (float(np.abs(expected[finite]).max(initial=0)) or 1)


def squared_difference(actual: np.ndarray, expected: np.ndarray) -> float:
    """Over the expected values' own squares. Unlike `difference`, it adds up over independent errors."""
    if (largest := difference(actual, expected)) in (0, np.inf) or expected.dtype.kind not in "fV":
        return largest
    finite = np.isfinite(expected)
    actual, expected = actual[finite].astype(np.float64), expected[finite].astype(np.float64)
    return float(np.square(actual - expected).sum() / (np.square(expected).sum() or 1))


def largest_difference(actual: Mapping[str, np.ndarray], expected: Mapping[str, np.ndarray]) -> float:
    return max((difference(actual[name], value) for name, value in expected.items()), default=0.0)
