"""The tests of safety that are too long for every commit. docs/testing.md says what each proves."""

import argparse
import itertools
import math
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from tools.building.bazel import ROOT, bazel, build_library

PYTEST = ["-m", "pytest", "-q", "-s"]


def _python(*arguments: str, tree: os.PathLike[str] = ROOT, **environment: str) -> None:
    subprocess.run([sys.executable, *arguments], cwd=tree, env={**os.environ, **environment}, check=True)


def programs(count: str = "10000", first: str = "0") -> None:
    """[COUNT [FIRST]]  compares random programs with stock TensorFlow, on every core"""
    seeds = range(int(first), int(first) + int(count))
    shares = itertools.batched(seeds, math.ceil(len(seeds) / (os.process_cpu_count() or 1)), strict=False)

    def judge(share: tuple[int, ...]) -> None:
        _python("-m", "tests.fuzz.campaign", str(share[0]), str(len(share)), TF_CPUOPT_STRICT="1")

    with ThreadPoolExecutor() as callers:
        list(callers.map(judge, shares))


def teeth(count: str = "3000") -> None:
    """[COUNT]  plants faults in rules, and finds each with the random programs"""
    _python("-m", "tests.fuzz.teeth", count, TF_CPUOPT_STRICT="1")


def sanitizers() -> None:
    """runs the caches under TSan, then the ops' tests and damaged calls under ASan and UBSan"""
    bazel("test", "--config=tsan", "//cc/base:all")
    tree = ROOT / "build" / "asan"
    shutil.rmtree(tree, ignore_errors=True)
    for name in "tf_cpuopt", "tests":
        shutil.copytree(ROOT / name, tree / name, ignore=shutil.ignore_patterns("lib"))
    build_library("--config=asan", into=tree / "tf_cpuopt" / "lib")
    # Python is no C++ program, and ASan can follow exceptions only if their library is there from the start.
    runtimes = [
        subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    _python(
        *PYTEST,
        "tests/ops",
        tree=tree,
        PYTHONPATH=str(tree),
        LD_PRELOAD=" ".join(runtimes),
        ASAN_OPTIONS="detect_leaks=0:allocator_may_return_null=1:malloc_context_size=0",
        TF_CPUOPT_CACHE_MB="0",  # a reused scratch buffer may be larger than was asked for
        DAMAGED_CALLS=os.environ.get("DAMAGED_CALLS", "1000"),
    )


def scale() -> None:
    """runs tensors of over 2^31 elements, and graphs of 50,000 nodes"""
    _python(*PYTEST, "tests/safety/scale.py")


def soak(seconds: str = "600") -> None:
    """[SECONDS]  serves from 16 threads while weights and models change"""
    _python("-m", "tests.safety.soak", seconds, TF_CPUOPT_CACHE_MB="16", TF_CPUOPT_STRICT="1")


def main() -> None:
    parser = argparse.ArgumentParser("tools/prove", description=__doc__)
    commands = parser.add_subparsers(required=True)
    for proof in programs, teeth, sanitizers, scale, soak:
        command = commands.add_parser(proof.__name__, help=proof.__doc__)
        command.add_argument("arguments", nargs="*")
        command.set_defaults(proof=proof)
    chosen = parser.parse_args()
    try:
        chosen.proof(*chosen.arguments)
    except subprocess.CalledProcessError as failure:
        sys.exit(failure.returncode)


if __name__ == "__main__":
    main()
