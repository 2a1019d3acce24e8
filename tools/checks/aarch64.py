"""The cross-built library inside aarch64 Python and TensorFlow, under qemu."""

from __future__ import annotations

import hashlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from third_party.cache import cached
from third_party.tensorflow import locate
from tools.building.bazel import ROOT, build_library, pinned
from tools.checks.run import PYTEST, Run, model_check

# The C library that the cross compiler links against.
SYSROOT = "/usr/aarch64-linux-gnu"
# qemu's name for each CPU, and the Highway target that it must get. Emulated pointer authentication is slow.
CPUS = {
    "SVE-128": ("max,pauth=off,sve-default-vector-length=16", "SVE"),
    "SVE-256": ("max,pauth=off,sve-default-vector-length=32", "SVE"),
    "NEON": ("cortex-a72", "NEON_WITHOUT_AES"),
}


def _cross_built_tree() -> Path:
    """A copy of the Python code around the aarch64 library, which leaves the checkout's own in place."""
    tree = ROOT / "build" / "aarch64"
    shutil.rmtree(tree, ignore_errors=True)
    for package in "tf_cpuopt", "tf_cpuopt_cli", "tests", "tools":
        shutil.copytree(ROOT / package, tree / package, ignore=shutil.ignore_patterns("lib"))
    shutil.copy(ROOT / "pyproject.toml", tree)
    build_library("--config=aarch64", "--config=strict", into=tree / "tf_cpuopt" / "lib")
    return tree


def _python_path() -> list[Path]:
    tensorflow = locate.chosen("aarch64")
    assert tensorflow and tensorflow.requires
    requirements = [*(line for line in tensorflow.requires if "extra ==" not in line), "pytest"]
    name = f"aarch64-packages-{hashlib.sha256(str(requirements).encode()).hexdigest()[:12]}"
    others = cached(name, lambda target: locate.pip_install(target, "aarch64", *requirements))
    return [Path(str(tensorflow.locate_file(""))), others]


def runs(tests: list[str]) -> Iterator[Run]:
    """A model optimized here and the kernel tests, on emulated SVE at two vector lengths and on NEON."""
    tree, model = _cross_built_tree(), model_check()
    python = pinned("python", "aarch64") / "bin" / "python"
    environment = {"PYTHONPATH": os.pathsep.join(map(str, _python_path()))}
    for name, (cpu, target) in CPUS.items():
        emulated = ["qemu-aarch64", "-L", SYSROOT, "-cpu", cpu, str(python)]
        yield Run(f"model on {name}", [*emulated, *model, target], tree, environment)
        yield Run(f"tests on {name}", [*emulated, *PYTEST, *tests], tree, environment)
