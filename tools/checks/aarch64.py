"""The cross-built library inside aarch64 Python and TensorFlow, under qemu."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

from third_party.cache import cached
from third_party.tensorflow import locate
from tools.building.bazel import ROOT, build_library, pinned
from tools.checks.run import PYTEST, Run, model_check, succeeds

# The C library that the cross compiler links against.
SYSROOT = "/usr/aarch64-linux-gnu"
REQUIREMENTS = ROOT / "tools" / "requirements.txt"
CONFIGS = "aarch64", "mkl_aarch64"
# qemu's name for each CPU, and the kernels that it must get. Emulated pointer authentication is slow.
CPUS = {
    "SVE-128": ("max,pauth=off,sve-default-vector-length=16", "SVE+BF16+I8MM"),
    "SVE-256": ("max,pauth=off,sve-default-vector-length=32", "SVE+BF16+I8MM"),
    "NEON": ("cortex-a72", "NEON_WITHOUT_AES"),
}


@cache
def _cross_built_tree(config: str) -> Path:
    """A copy of the Python code around the aarch64 library, which leaves the checkout's own in place."""
    tree = ROOT / "build" / config
    shutil.rmtree(tree, ignore_errors=True)
    for package in "tf_cpuopt", "tf_cpuopt_cli", "tests", "tools":
        shutil.copytree(ROOT / package, tree / package, ignore=shutil.ignore_patterns("lib"))
    shutil.copy(ROOT / "pyproject.toml", tree)
    build_library(f"--config={config}", "--config=strict", into=tree / "tf_cpuopt" / "lib")
    return tree


def _python_path() -> list[Path]:
    tensorflow = locate.chosen("aarch64")
    assert tensorflow and tensorflow.requires
    requirements = [*(line for line in tensorflow.requires if "extra ==" not in line), "pytest"]
    # For the limit on NumPy, which TensorFlow does not declare.
    requirements += [line for line in REQUIREMENTS.read_text().splitlines() if line.startswith("numpy")]
    name = f"aarch64-packages-{hashlib.sha256(str(requirements).encode()).hexdigest()[:12]}"
    others = cached(name, lambda target: locate.pip_install(target, "aarch64", *requirements))
    # Apart from the others, since it requires TensorFlow.
    keras_2 = f"tf-keras~={tensorflow.version.rpartition('.')[0]}.0"
    keras = cached(keras_2, lambda target: locate.pip_install(target, "aarch64", "--no-deps", keras_2))
    return [Path(str(tensorflow.locate_file(""))), others, keras]


def _passes(config: str, cpu: str, *arguments: str) -> bool:
    python = pinned("python", "aarch64") / "bin" / "python"
    command = ["qemu-aarch64", "-L", SYSROOT, "-cpu", cpu, str(python), *arguments]
    return succeeds(command, _cross_built_tree(config), PYTHONPATH=os.pathsep.join(map(str, _python_path())))


def _model_passes(config: str, cpu: str, target: str) -> bool:
    return _passes(config, cpu, *model_check(), target)


def runs(tests: list[str]) -> Iterator[Run]:
    """A model optimized here and the kernel tests, in both configs, on emulated SVE and NEON."""
    for config in CONFIGS:
        for name, (cpu, target) in CPUS.items():
            yield Run(f"model on {name} in {config}", partial(_model_passes, config, cpu, target))
            yield Run(
                f"tests on {name} in {config}",
                partial(_passes, config, cpu, *PYTEST, "-p", "tools.checks.sample", *tests),
            )
