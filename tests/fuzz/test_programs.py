"""A seeded share of the random programs. `tools/prove programs` runs many more."""

import numpy as np
import pytest

from tests.fuzz import judge
from tests.fuzz.campaign import campaign, programs

SHARE = 150


@pytest.mark.parametrize("first", [0, SHARE])
def test_random_programs(first):
    tally = campaign(range(first, first + SHARE))
    assert not tally.failed
    assert tally.counts["rewritten"] > 0.9 * SHARE and tally.counts["shapes"] > 1000


@pytest.mark.parametrize(
    ("spoil", "fault"),
    [
        (lambda y: y + 1e-3 * np.abs(y).max(), "is off by"),
        (lambda y: np.where(y == y.max(), np.nan, y), "has nan"),
        (lambda y: y[None], "has the shape"),
    ],
)
def test_the_judge_refuses(spoil, fault):
    program, exact = next(
        (program, exact)
        for program, exact in programs(range(50))
        if (program.numbers, program.mode) == ("fp32", "forward") and exact[0]["value_0"].any()
    )
    spoiled = [exact[0] | {"value_0": spoil(exact[0]["value_0"])}, *exact[1:]]
    assert not judge.faults(program, exact, exact)
    assert fault in judge.faults(program, spoiled, exact)[0]
