"""Runs the pinned Bazel on this checkout: `python -m tools.building.bazel test //...`."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
LIBRARY = ROOT / "tf_cpuopt" / "lib"


def pinned(package: str, machine: str = platform.machine()) -> Path:
    """Where a package of third_party/pins.json is installed."""
    command = [sys.executable, "-m", "third_party.conda", package, machine]
    return Path(subprocess.check_output(command, cwd=ROOT, text=True).strip())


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


def build_library(*flags: str, into: Path = LIBRARY, adding: bool = False) -> None:
    """Builds the op library and puts it where a package loads it from, alone unless `adding`."""
    bazel("build", "--ui_event_filters=-info", "--show_result=0", *flags, "//:bundle")
    if not adding:
        shutil.rmtree(into, ignore_errors=True)  # not overwritten, since a running process may have it mapped
    shutil.unpack_archive(ROOT / "bazel-bin" / "bundle.tar", into)


if __name__ == "__main__":
    arguments = sys.argv[1:] or ["--config=strict"]
    try:
        build_library(*arguments) if arguments[0].startswith("-") else bazel(*arguments)
    except subprocess.CalledProcessError as failure:
        sys.exit(failure.returncode)
