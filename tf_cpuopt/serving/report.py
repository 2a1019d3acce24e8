"""What `explain` returns: a table, JSON, or a page."""

import dataclasses
import html
import itertools
import json
import textwrap
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path
from string import Template
from typing import override

from tf_cpuopt.serving.source import PathLike
from tf_cpuopt.serving.staging import write_file


@dataclass(frozen=True)
class Row:
    layer: str
    op: str
    runs_on: str  # tf_cpuopt, TensorFlow or XLA
    milliseconds: float | None
    fused: dict[str, int] = field(default_factory=dict)  # how many of each stock op it replaces
    fused_layers: list[str] = field(default_factory=list)
    algorithm: str = ""
    isa: str = ""
    reason: str = ""  # why it was left


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [
        line for row in (header, *rows) for line in itertools.zip_longest(*map(_wrapped, row), fillvalue="")
    ]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths, strict=True)).rstrip() for line in lines)


def _wrapped(cell: str) -> list[str]:
    return textwrap.wrap(cell, 56, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False)


@dataclass(frozen=True, repr=False)
class Report:
    rows: list[Row]
    stock_ms: float | None = None
    tf_cpuopt_ms: float | None = None
    stock_ms_by_op: dict[str, float] = field(default_factory=dict)

    @property
    def share_of_time(self) -> float | None:
        """Of the time in all ops, that in ours."""
        total = sum(row.milliseconds or 0 for row in self.rows)
        ours = sum(row.milliseconds or 0 for row in self.rows if row.runs_on == "tf_cpuopt")
        return ours / total if total else None

    def summary(self) -> str:
        ours = [row for row in self.rows if row.runs_on == "tf_cpuopt"]
        replaced = sum(sum(row.fused.values()) for row in ours)
        left = len(self.rows) - len(ours)
        text = f"{len(ours)} tf_cpuopt ops replace {replaced} of TensorFlow's; {left} are left."
        if self.stock_ms and self.tf_cpuopt_ms:
            text += (
                f" A call takes {self.tf_cpuopt_ms:.3g} ms instead of {self.stock_ms:.3g} ms "
                f"({self.stock_ms / self.tf_cpuopt_ms:.2f}x)."
            )
        if self.share_of_time is not None:
            text += f" {self.share_of_time:.1%} of the time in ops is in tf_cpuopt's."
        return text

    def _cells(self) -> tuple[list[str], list[list[str]]]:
        def cells(row: Row) -> list[str]:
            fused = ", ".join(f"{count} {op}" if count > 1 else op for op, count in row.fused.items())
            what = f"{fused or 'stored'}; {row.algorithm}" if row.runs_on == "tf_cpuopt" else row.reason
            timed = [f"{row.milliseconds or 0:.3f}"] if self.stock_ms else []
            return [row.layer, row.op, row.isa or row.runs_on, *timed, what]

        header = [
            "Layer",
            "Op",
            "Runs on",
            *(["ms"] if self.stock_ms else []),
            "What it fuses and how, or why it was left",
        ]
        return header, [cells(row) for row in self.rows]

    @override
    def __repr__(self) -> str:
        return f"{table(*self._cells())}\n\n{self.summary()}"

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self) | {"share_of_time": self.share_of_time}, indent=2)

    def _chart(self) -> tuple[str, str]:
        """Its title and its bars: time by op if that was measured, and otherwise the number of ops."""
        before: Counter[str] = Counter()
        after: Counter[str] = Counter()
        for row in self.rows:
            before.update(row.fused if row.runs_on == "tf_cpuopt" else {row.op: 1})
            after.update({row.op: (row.milliseconds or 0) if self.stock_ms else 1})
        if not (self.stock_ms and self.tf_cpuopt_ms):
            bars = [("Stock", before.total(), before), ("tf_cpuopt", after.total(), after)]
            return "Ops before and after", "".join(
                _bar(*bar, max(before.total(), after.total(), 1), "ops") for bar in bars
            )
        timed: list[tuple[str, float, Mapping[str, float]]] = [
            ("Stock", self.stock_ms, self.stock_ms_by_op),
            ("tf_cpuopt", self.tf_cpuopt_ms, after),
        ]
        return "Time of a call before and after", "".join(
            _bar(*bar, max(self.stock_ms, self.tf_cpuopt_ms), "ms") for bar in timed
        )

    def to_html(self, path: PathLike | None = None) -> str:
        """A page that needs no other file. It is also written to `path`, if given."""
        header, rows = self._cells()
        title, bars = self._chart()
        page = Template(resources.files(__package__).joinpath("report.html").read_text()).substitute(
            summary=html.escape(self.summary()),
            chart_title=title,
            bars=bars,
            header="".join(f"<th>{cell}</th>" for cell in header),
            rows="\n".join(
                f'<tr class="{row.runs_on}">{"".join(f"<td>{html.escape(cell)}</td>" for cell in cells)}</tr>'
                for row, cells in zip(self.rows, rows, strict=True)
            ),
        )
        if path is not None:
            write_file(Path(path).expanduser(), page.encode())
        return page


def _bar(name: str, total: float, parts: Mapping[str, float], longest: float, unit: str) -> str:
    whole = sum(parts.values()) or 1

    def piece(op: str, share: float) -> str:
        kind, label = "ours" if op.startswith("Cpuopt") else "stock", html.escape(op)
        shown = label if share * total > longest / 14 else ""
        return f'<span class="{kind}" style="width:{share:.2%}" title="{label}: {share:.1%}">{shown}</span>'

    pieces = "".join(piece(op, parts[op] / whole) for op in sorted(parts, key=lambda op: -parts[op]))
    bar = f'<div class="bar" style="width:{total / longest * 0.75:.2%}">{pieces}</div>'
    return f'<div class="row"><b>{name}</b>{bar}{total:.4g} {unit}</div>'
