"""Older x86 CPUs, by capping this one and by emulation."""

from __future__ import annotations

import sys
from collections.abc import Iterator

from tools.checks.run import PYTEST, Run, model_check

CAPS = "avx", "avx2", "avx2_vnni", "avx512", "avx512_vnni", "avx512_bf16", "amx"
# Each with the Highway target that it must get. qemu traps on any instruction that the CPU lacks.
EMULATED = {"Haswell": "AVX2", "SandyBridge": "SSE2"}


def runs(tests: list[str]) -> Iterator[Run]:
    """The kernel tests under each TF_CPUOPT_MAX_ISA, and a model on an emulated Haswell and Sandy Bridge."""
    for cap in CAPS:
        command = [sys.executable, *PYTEST, "-n", "auto", *tests]
        yield Run(f"tests capped to {cap}", command, environment={"TF_CPUOPT_MAX_ISA": cap})
    model = model_check()
    for cpu, target in EMULATED.items():
        yield Run(
            f"model on {cpu}", ["qemu-x86_64", "-cpu", f"{cpu},check=off", sys.executable, *model, target]
        )
