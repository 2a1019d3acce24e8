"""What decides a random program, and the table of the steps that it is made of."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

SIZES = (1, 1, 2, 3, 4, 5, 8, 8, 9, 16, 17, 32)
CALLS = 3


class Kind(NamedTuple):
    build: Callable  # takes a `Site` and a tensor
    ranks: range | tuple
    is_pattern: bool  # several ops, on a batch of examples of one shape that is not empty
    nests: bool  # it keeps the shape, so a loop or a branch may hold it
    linear: bool  # and so exact on small integers


KINDS = {}


def kind(ranks=range(6), is_pattern=False, nests=False, linear=False):
    return lambda build: KINDS.setdefault(build.__name__, Kind(build, ranks, is_pattern, nests, linear)).build


class Step(NamedTuple):
    kind: str
    seed: int  # of every choice within it
    operand: int  # the input is value 0, and each step makes the next


@dataclass
class Program:
    seed: int
    mode: str = "forward"  # or with gradients: "backward", "train" or "penalty"
    runner: str = "function"
    numbers: str = "fp32"  # or "bf16", which products round to, or "whole"
    poison: float = 0.0  # an element of the last call's input
    change: str = "assign"  # how variables are changed between calls
    observed: str = ""  # whether shapes are also checked "before" or "after" the rules
    is_static: bool = False  # every size is declared, as in a `tf.function` without a signature
    steps: list = field(default_factory=list)
    shapes: list = field(default_factory=list)  # of each value, in each call that gets as far
    inputs: dict = field(default_factory=dict)  # by key: the shape in each call, and the one declared
    variables: dict = field(default_factory=dict)  # by key: the shape and how it is drawn

    @property
    def in_session(self):
        return self.runner.startswith("session")

    def __str__(self):
        steps = " ".join(f"{step.kind}({step.operand})" for step in self.steps)
        settings = self.mode, self.runner, self.numbers, self.poison, self.change, self.observed
        return f"program {self.seed} {settings} on {self.shapes[0]}: {steps}"


class UnfitError(Exception):
    """A step cannot be taken here, so another is drawn."""
