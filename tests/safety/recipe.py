"""What decides a random graph, and how Hypothesis draws it."""

import math
import random
from typing import NamedTuple

from hypothesis import strategies as st

from tests.safety.steps import KINDS

SIZES = (1, 2, 3, 4, 5, 8, 8, 9, 16, 17, 32)
MOST_ELEMENTS = 12000  # of one example; a graph that outgrows this ends there


class Step(NamedTuple):
    kind: str
    seed: int = 0  # of every choice within it
    back: int = 0  # how many values before the latest its input is


class Recipe(NamedTuple):
    steps: list
    sizes: tuple = (4, 5, 8)  # of one example
    batches: tuple = (2, 2)  # of the two calls
    unknown: tuple = ()  # the axes whose sizes the graph does not know
    mode: str = "forward"
    runner: str = "function"
    poison: float = 0.0  # an element of the second call's input
    precision: str = "fp32"

    @property
    def in_session(self):
        return self.runner.startswith("session")


def _recipe(seed, kept):
    """Hypothesis fills a structure of many draws with repeats, so one seed decides all. It shrinks a failure
    by clearing bits of `kept`, each of which keeps a step or a complication.
    """
    rng = random.Random(seed)
    steps = [
        Step(rng.choice(list(KINDS)), rng.getrandbits(16), rng.choice([0, 0, 0, 1, 2])) for _ in range(4)
    ]
    sizes = rng.choices(SIZES, k=rng.randint(1, 4))
    while math.prod(sizes) > MOST_ELEMENTS:
        sizes[sizes.index(max(sizes))] //= 2
    complications = {
        "precision": rng.choice(["fp32"] * 5 + ["bf16"]),
        "unknown": rng.choice([(0,), (0,), (0,), (0, 1), (0, 1, 2), (1,), (len(sizes),)]),
        "mode": rng.choice(
            ["forward", "forward", "backward", "backward", "backward", "train", "train", "penalty"]
        ),
        "runner": rng.choice(
            ["function", "function", "function", "unlowered", "session"] * 3 + ["load", "session_v1"]
        ),
        "poison": rng.choice([0.0, 0.0, math.nan, math.nan, math.inf, -math.inf]),
    }
    if complications["mode"] != "forward" and any(step.kind == "pool" for step in steps):
        complications["poison"] = 0.0  # which pixel takes the gradient of a window with a NaN is not defined
    if complications["mode"] == "penalty":
        complications["precision"] = "fp32"  # three passes in bfloat16 round more than its tolerance allows
    return Recipe(
        [step for bit, step in enumerate(steps) if kept >> bit & 1] or steps[:1],
        tuple(sizes),
        (rng.choice([1, 2, 3]), rng.choice([0, 1, 1, 2, 2, 3, 7, 19])),
        **{name: value for bit, (name, value) in enumerate(complications.items(), 4) if kept >> bit & 1},
    )


RECIPES = st.builds(_recipe, st.binary(min_size=8, max_size=8), st.integers(0, 511))


class Inconclusive(Exception):  # noqa: N818
    """The reference cannot judge the rewrite, for the reason given."""
