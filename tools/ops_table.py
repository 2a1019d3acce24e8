"""Writes the tables of docs/ops.md from the op definitions and the rules: `python -m tools.ops_table`."""

import re
from pathlib import Path
from typing import Any

import tensorflow as tf

from tf_cpuopt import hook, native
from tf_cpuopt.graph import attributes
from tf_cpuopt.rules import WORTH_A_LOOK
from tf_cpuopt.rules.activations import ACTIVATIONS

PAGE = Path(__file__).parents[1] / "docs" / "ops.md"


def _row(op: Any) -> str:
    attrs = {attribute.name: attribute for attribute in op.attr}
    lists = (attrs[name] for name in ("Tin", "Tout") if name in attrs and op.output_arg)
    types = dict.fromkeys(
        tf.as_dtype(dtype).name for attribute in lists for dtype in attribute.allowed_values.list.type
    )
    layouts = "1D to 3D, channels last or first" if attrs.keys() & {"strides", "groups", "repeats"} else "any"
    fusions = {
        "fused_ops": "epilogue",
        "epilogues": "an epilogue each",
        "program": "elementwise program",
        "reductions": "sums",
        "explicit_paddings": "padding",
        "parts": "concatenation",
        "repeats": "upsampling",
        "summands": "a preceding add",
        "steps": "whole ops",
    }
    cells = [
        f"`{op.name}`",
        ", ".join(types or ["float32"]),
        layouts,
        ", ".join(text for name, text in fusions.items() if name in attrs),
    ]
    return f"| {' | '.join(cells)} |"


def generated() -> str:
    ops = [
        attributes.op_definition(name) for name in sorted(dir(native.raw_ops)) if name.startswith("Cpuopt")
    ]
    stock = [op for op in WORTH_A_LOOK if not op.startswith(("Cpuopt", "_Mkl"))]
    lists = {
        "Activations": [row.name for row in ACTIVATIONS],
        "Stock ops that are rewritten": stock,
        "Rules": hook.remapper.rule_names,
    }
    table = ["| Op | Types | Layouts | Fuses |", "| --- | --- | --- | --- |", *map(_row, ops)]
    return "\n\n".join(
        [
            "\n".join(table),
            *(f"**{title}:** {', '.join(f'`{name}`' for name in names)}" for title, names in lists.items()),
        ]
    )


def updated(page: str) -> str:
    return re.sub(
        r"(?<=<!-- generated -->\n).*(?=<!-- end -->)", lambda _: f"{generated()}\n", page, flags=re.S
    )


if __name__ == "__main__":
    PAGE.write_text(updated(PAGE.read_text()))
