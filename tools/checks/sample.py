"""A pytest plugin for emulated CPUs: `-p tools.checks.sample [--cases N]`."""

import random
from collections import defaultdict
from collections.abc import Callable

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--cases", type=int, default=8, help="how many cases of each test to run")


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Function]) -> None:
    cases: dict[Callable[..., object], list[pytest.Function]] = defaultdict(list)
    for item in items:
        # A new process would not be emulated.
        if {"python", "succeeds"}.isdisjoint(item.function.__code__.co_names):
            cases[item.function].append(item)
    most = config.getoption("cases")
    kept = {
        item for group in cases.values() for item in random.Random(0).sample(group, min(most, len(group)))
    }
    config.hook.pytest_deselected(items=[item for item in items if item not in kept])
    items[:] = [item for item in items if item in kept]
