"""Runs the pinned Bazel on this checkout: `python -m tools.building.bazel test //...`."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
LIBRARY = ROOT / "tf_cpuopt" / "lib"


def pinned(package: str) -> Path:
    """Where a package of third_party/pins.json is installed."""
    command = [sys.executable, str(ROOT / "third_party" / "conda.py"), package]
    return Path(subprocess.check_output(command, text=True).strip())


def bazel(*arguments: str) -> None:
    prefix = pinned("bazel")
    (install_base,) = prefix.glob("share/bazel/install/*/")
    startup = [
        f"--install_base={install_base}",
        f"--server_javabase={prefix / 'lib' / 'jvm'}",
        "--host_jvm_args=-Xmx1g",
        "--max_idle_secs=600",
    ]
    command = [str(prefix / "bin" / "bazel-real"), *startup, *arguments]
    subprocess.run(command, cwd=ROOT, env={**os.environ, "PYTHON_BIN_PATH": sys.executable}, check=True)


def build_library(*flags: str) -> None:
    """Builds the op library and puts it where the package loads it from."""
    bazel("build", "--ui_event_filters=-info", "--show_result=0", *flags, "//:bundle")
    shutil.rmtree(LIBRARY, ignore_errors=True)  # not overwritten, since a running process may have it mapped
    shutil.copytree(ROOT / "bazel-bin" / "lib", LIBRARY, copy_function=shutil.copyfile)
    LIBRARY.chmod(0o755)


if __name__ == "__main__":
    try:
        bazel(*sys.argv[1:]) if sys.argv[1:] else build_library("--config=strict")
    except subprocess.CalledProcessError as failure:
        sys.exit(failure.returncode)
