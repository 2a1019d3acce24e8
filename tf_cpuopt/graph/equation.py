"""Einsum equations of two operands, as cc/operators/equation.h reads them."""

import string
from collections.abc import Sequence
from typing import NamedTuple, override


class Equation(NamedTuple):
    """Letters must match in size. Digits broadcast, and so does an ellipsis, which is one "." here."""

    left: str
    right: str
    output: str

    @staticmethod
    def parse(text: str) -> Equation:
        operands, _, output = text.replace("...", ".").partition("->")
        left, _, right = operands.partition(",")
        return Equation(left, right, output)

    @override
    def __str__(self) -> str:
        return f"{self.left},{self.right}->{self.output}".replace(".", "...")

    def is_contraction(self) -> bool:
        """No label stands twice in one term or in one term only, and no broadcast axis is summed."""
        labels = set("".join(self))
        return (
            all(len(set(term)) == len(term) for term in self)
            and all(sum(label in term for term in self) >= 2 for label in labels)
            and all(label.isalpha() or label in self.output for label in labels)
            and labels <= set(string.ascii_letters + string.digits + ".")
        )

    def summed(self) -> str:
        return "".join(label for label in self.left if label not in self.output)

    def column_axes(self) -> int:
        """How many of the output's last labels come from one operand alone; kernels vectorize over those."""
        if not self.output:
            return 0
        other = self.left if self.output[-1] in self.right else self.right
        return len(self.output) - len(self.output.rstrip("".join(set(self.output) - set(other) - {"."})))

    def with_ranks(self, left_rank: int | None, right_rank: int | None) -> Equation:
        """Spells out the ellipsis, if the ranks allow."""
        if left_rank is None or right_rank is None or any(label.isdigit() for label in "".join(self)):
            return self
        spans = [
            rank - len(term) + 1 if "." in term else 0
            for term, rank in zip(self, (left_rank, right_rank), strict=False)
        ]
        if not 0 <= min(spans) <= max(spans) <= len(string.digits):
            return self
        return Equation(
            *(
                term.replace(".", string.digits[:n][::-1])
                for term, n in zip(self, [*spans, max(spans)], strict=True)
            )
        )

    def unused_letters(self, count: int) -> str:
        return "".join(letter for letter in string.ascii_letters if letter not in "".join(self))[:count]


def reordered(labels: str, perm: Sequence[int]) -> str:
    return "".join(labels[axis] for axis in perm)
