"""Patterns over values, written as the formulas that they match: `x * op.Sigmoid(x)`.

A name that stands twice means the same tensor. The operands of commutative ops match in either order, and a
number matches a scalar constant.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, override

from tf_cpuopt.graph.ir import Node, Value

_COMMUTATIVE = frozenset({"Add", "AddV2", "Mul", "Maximum", "Minimum", "SquaredDifference", "LogicalAnd"})


class Match(NamedTuple):
    names: dict[str, Any]
    consumed: tuple[Node, ...] = ()  # the root first; none of the others may be needed elsewhere
    passed: tuple[Node, ...] = ()  # looked through, and kept for whoever else needs them

    def bind(self, name: str, value: Any) -> Iterator[Match]:
        if name not in self.names:
            yield self._replace(names={**self.names, name: value})
        elif self.names[name] == value:
            yield self


class Pattern:
    def match(self, value: Value, so_far: Match) -> Iterator[Match]:
        raise NotImplementedError

    def root_ops(self) -> frozenset[str]:
        raise NotImplementedError(f"a rule cannot start with {self}")

    def named(self, name: str) -> Pattern:
        return _Both(self, Name(name))

    def __or__(self, other: Operand) -> Pattern:
        return _Either((self, _as_pattern(other)))

    def __add__(self, other: Operand) -> Op:
        return one_of("AddV2", "Add")(self, other)

    def __sub__(self, other: Operand) -> Op:
        return op.Sub(self, other)

    def __rsub__(self, other: float) -> Op:
        return op.Sub(other, self)

    def __mul__(self, other: Operand) -> Op:
        return op.Mul(self, other)

    def __truediv__(self, other: Operand) -> Op:
        return op.RealDiv(self, other)

    def __rtruediv__(self, other: float) -> Op:
        return op.RealDiv(other, self)

    def __neg__(self) -> Op:
        return op.Neg(self)

    __radd__, __rmul__ = __add__, __mul__


type Operand = Pattern | float


@dataclass(frozen=True)
class Name(Pattern):
    """Any value, or any attribute, that `where` accepts. The rule gets it as the argument `name`."""

    name: str
    where: Callable[[Value], object] = lambda value: True

    @override
    def match(self, value: Value, so_far: Match) -> Iterator[Match]:
        if self.where(value):
            yield from so_far.bind(self.name, value) if self.name else [so_far]


ANY = Name("")


@dataclass(frozen=True)
class Scalar(Pattern):
    """A scalar constant: `expected`, or any if that is a name, under which the rule gets it as a float."""

    expected: float | str

    @override
    def match(self, value: Value, so_far: Match) -> Iterator[Match]:
        if value.content is None or value.content.ndim or value.content.dtype == object:
            return
        so_far = so_far._replace(passed=(*so_far.passed, value.node))
        if isinstance(self.expected, str):
            yield from so_far.bind(self.expected, float(value.content))
        # Irrational constants are typed with more or fewer digits. Whole ones are exact.
        elif math.isclose(value.content, self.expected, rel_tol=3e-7 if self.expected % 1 else 0):
            yield so_far


@dataclass(frozen=True)
class Op(Pattern):
    """The first output of one of `ops`. Operands are matched against its first inputs."""

    ops: frozenset[str]
    operands: tuple[Pattern, ...] = ()
    attrs: dict[str, Any] = field(default_factory=dict)
    may_stay: bool = False

    def __call__(self, *operands: Operand, **attrs: Any) -> Op:
        return replace(self, operands=tuple(map(_as_pattern, operands)), attrs=attrs)

    def shared(self) -> Op:
        """For a node that costs little, or that the rewrite does without: others may need it too."""
        return replace(self, may_stay=True)

    @override
    def root_ops(self) -> frozenset[str]:
        return self.ops

    @override
    def match(self, value: Value, so_far: Match) -> Iterator[Match]:
        node = value.node
        if node.op not in self.ops or value.index or node.foreign or len(node.inputs) < len(self.operands):
            return
        for name, wanted in self.attrs.items():
            if isinstance(wanted, Name):
                bound = next(so_far.bind(wanted.name, node.attrs[name]), None)
            else:
                bound = so_far if node.attrs[name] == wanted else None
            if bound is None:
                return
            so_far = bound
        if self.may_stay:
            so_far = Match(so_far.names, so_far.consumed, (*so_far.passed, node))
        else:
            so_far = Match(so_far.names, (*so_far.consumed, node), so_far.passed)
        yield from _match_all(self.operands, node.inputs, so_far)
        if self.operands and node.op in _COMMUTATIVE:
            yield from _match_all(self.operands, node.inputs[::-1], so_far)


@dataclass(frozen=True)
class _Either(Pattern):
    choices: tuple[Pattern, ...]

    @override
    def root_ops(self) -> frozenset[str]:
        return frozenset().union(*(choice.root_ops() for choice in self.choices))

    @override
    def match(self, value: Value, so_far: Match) -> Iterator[Match]:
        for choice in self.choices:
            yield from choice.match(value, so_far)


@dataclass(frozen=True)
class _Both(Pattern):
    first: Pattern
    second: Pattern

    @override
    def root_ops(self) -> frozenset[str]:
        return self.first.root_ops()

    @override
    def match(self, value: Value, so_far: Match) -> Iterator[Match]:
        return _match_all((self.first, self.second), (value, value), so_far)


def _match_all(patterns: Sequence[Pattern], values: Sequence[Value], so_far: Match) -> Iterator[Match]:
    if not patterns:
        yield so_far
        return
    for match in patterns[0].match(values[0], so_far):
        yield from _match_all(patterns[1:], values[1:], match)


def _as_pattern(operand: Operand) -> Pattern:
    return operand if isinstance(operand, Pattern) else Scalar(operand)


def one_of(*ops: str) -> Op:
    return Op(frozenset(ops))


class _Ops:
    def __getattr__(self, name: str) -> Op:
        return one_of(name)


op = _Ops()


def names(*all_names: str) -> list[Name]:
    return [Name(name) for name in all_names]


def times(a: Pattern, b: Operand, c: Operand) -> Pattern:
    """The product of three factors, however it is bracketed."""
    return (a * b) * c | (a * c) * b | a * op.Mul(b, c)


def scaled(x: Pattern, factor: float) -> Pattern:
    return x * factor | x / (1 / factor)


def squared(x: Pattern) -> Pattern:
    return op.Square(x) | x * x | op.Pow(x, 2)
