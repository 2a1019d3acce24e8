"""Sizes that are not known until a graph runs, but can be shown to be equal."""

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

_symbols = itertools.count()


@dataclass(frozen=True, slots=True)
class Unknown:
    """A positive factor times a product of symbols. Arithmetic that leaves this form raises TypeError."""

    factor: int
    symbols: tuple[int, ...]

    @staticmethod
    def new() -> Unknown:
        return Unknown(1, (next(_symbols),))

    def __mul__(self, other: Size) -> Size:
        if isinstance(other, Unknown):
            return Unknown(self.factor * other.factor, tuple(sorted(self.symbols + other.symbols)))
        if other < 0:
            raise TypeError("not a size")
        return Unknown(self.factor * int(other), self.symbols) if other else 0

    __rmul__ = __mul__

    def __floordiv__(self, other: Size) -> Size:
        divisor = other if isinstance(other, Unknown) else Unknown(int(other), ())
        mine, theirs = Counter(self.symbols), Counter(divisor.symbols)
        if divisor.factor <= 0 or self.factor % divisor.factor or theirs - mine:
            raise TypeError("not an exact quotient")
        symbols = tuple(sorted((mine - theirs).elements()))
        return Unknown(self.factor // divisor.factor, symbols) if symbols else self.factor // divisor.factor


type Size = int | Unknown
type Shape = tuple[Size, ...]


def product(sizes: Sequence[Size]) -> Size:
    return math.prod(sizes)


def static(sizes: Sequence[Size] | None) -> tuple[int, ...] | None:
    """The sizes, if all of them are known."""
    known = tuple(size for size in sizes or () if isinstance(size, int))
    return known if sizes is not None and len(known) == len(sizes) else None


def symbols_of(shape: Shape | None) -> set[int]:
    return {symbol for size in shape or () if isinstance(size, Unknown) for symbol in size.symbols}


def without_leading_ones(shape: Shape) -> Shape:
    return tuple(itertools.dropwhile(lambda size: size == 1, shape))


def is_broadcast_to(shape: Shape | None, target: Shape | None) -> bool:
    """Whether `shape` is known to have to stretch to reach `target`."""
    if shape is None or target is None:
        return shape is not None and product(shape) == 1
    pairs = itertools.zip_longest(reversed(shape), reversed(target), fillvalue=1)
    return any(size == 1 and wanted != 1 for size, wanted in pairs)
