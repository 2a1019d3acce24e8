"""Older x86 CPUs, by capping this one and by emulation."""

import sys
from collections.abc import Iterator
from functools import partial

from tools.checks.run import PYTEST, Run, model_check, succeeds

CAPS = "avx", "avx2", "avx2_vnni", "avx512", "avx512_vnni", "avx512_bf16", "amx"
# Each with the Highway target that it must get. qemu traps on any instruction that the CPU lacks.
EMULATED = {"Haswell": "AVX2", "SandyBridge": "SSE2"}


def _model_passes(cpu: str, target: str) -> bool:
    return succeeds(["qemu-x86_64", "-cpu", f"{cpu},check=off", sys.executable, *model_check(), target])


def runs(tests: list[str]) -> Iterator[Run]:
    """The kernel tests under each TF_CPUOPT_MAX_ISA, and a model on an emulated Haswell and Sandy Bridge."""
    for cap in CAPS:
        yield Run(
            f"tests capped to {cap}",
            partial(succeeds, [sys.executable, *PYTEST, *tests], TF_CPUOPT_MAX_ISA=cap),
        )
    for cpu, target in EMULATED.items():
        yield Run(f"model on {cpu}", partial(_model_passes, cpu, target))
