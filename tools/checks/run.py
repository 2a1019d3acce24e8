"""What the checks share: a command to run, and a model to run."""

import functools
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from tools.building.bazel import ROOT

PYTEST = ["-m", "pytest", "-q"]
# Of the last file, the tests of kernels and not those of whole models.
KERNEL_TESTS = [
    "tests/ops",
    "tests/rules/test_narrow.py",
    "tests/test_precision.py",
    "-k",
    "not test_precision or bf16 or int8 or nan or narrow",
]


@dataclass
class Run:
    """Builds nothing until `passes` is called, so a run that is not selected costs nothing."""

    name: str
    passes: Callable[[], bool]


def succeeds(command: Sequence[str | Path], tree: Path = ROOT, **environment: str) -> bool:
    return not subprocess.call(command, cwd=tree, env={**os.environ, **environment})


@functools.cache
def model_check() -> list[str]:
    """Saves a model and its answers on this CPU. Returns Python's arguments for checking them on another."""
    directory = ROOT / "build" / "model"
    shutil.rmtree(directory, ignore_errors=True)
    subprocess.run([sys.executable, "-m", "tools.checks.model", "save", directory], cwd=ROOT, check=True)
    return ["-m", "tools.checks.model", "check", str(directory)]
