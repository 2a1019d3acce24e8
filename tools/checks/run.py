"""What the checks share: a command to run, and a model to run."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tools.building.bazel import ROOT

PYTEST = ["-m", "pytest", "-q"]


@dataclass
class Run:
    name: str
    command: Sequence[str | Path]
    tree: Path = ROOT
    environment: Mapping[str, str] = field(default_factory=dict)

    def passes(self) -> bool:
        print(f"== {self.name}", flush=True)
        return not subprocess.call(self.command, cwd=self.tree, env={**os.environ, **self.environment})


def model_check() -> list[str]:
    """Saves a model and its answers on this CPU. Returns Python's arguments for checking them on another."""
    directory = ROOT / "build" / "model"
    shutil.rmtree(directory, ignore_errors=True)
    subprocess.run([sys.executable, "-m", "tools.checks.model", "save", directory], cwd=ROOT, check=True)
    return ["-m", "tools.checks.model", "check", str(directory)]
