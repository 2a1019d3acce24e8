"""The `tf-cpuopt` command. It sits outside tf_cpuopt, so that `--help` need not import TensorFlow."""

import argparse
import importlib
import logging
import os
import re
import sys
from collections.abc import Callable
from typing import override

from absl.flags import argparse_flags


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number of 1 or more, not '{text}'")
    return int(text)


class _Parser(argparse_flags.ArgumentParser):
    def __init__(self, **options: object) -> None:
        super().__init__(inherited_absl_flags=None, **options)  # type: ignore[no-untyped-call]

    @override
    def error(self, message: str) -> None:  # type: ignore[override]
        self.exit(2, f"{self.prog}: {message}\n")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="tf-cpuopt", description="Runs TensorFlow models faster on a CPU.")
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, purpose: str, takes_model: bool = True) -> argparse.ArgumentParser:
        subparser = commands.add_parser(name, help=purpose, description=purpose)
        subparser.add_argument("--json", action="store_true", help="print the report as JSON")
        if takes_model:
            subparser.add_argument(
                "model", help="a SavedModel, a directory of its versions, or a .keras file"
            )
        return subparser

    command("info", "show the CPU, the instruction set in use, threads and versions", takes_model=False)
    explain = command("explain", "show what is fused, what is left and why; with inputs, where the time goes")
    bench = command("bench", "time stock TensorFlow and tf_cpuopt in turns")
    optimize = command("optimize", "write a rewritten SavedModel")
    run = command("run", "run a model on arrays from files")

    for subparser in explain, bench, run:
        subparser.add_argument(
            "inputs", nargs="*", metavar="[NAME=]FILE", help=".npy files in order or by name, or .npz files"
        )
        subparser.add_argument("--signature", default="serving_default")
    explain.add_argument("--html", metavar="FILE", help="also write a page with a chart")
    bench.add_argument(
        "--batch", type=_positive, default=1, help="for made-up inputs: an unknown first dimension"
    )
    bench.add_argument(
        "--size", type=_positive, default=32, help="for made-up inputs: any other unknown dimension"
    )
    bench.add_argument("--concurrency", type=_positive, default=1, help="threads that call at once")
    bench.add_argument("--rounds", type=_positive, default=5)
    optimize.add_argument("target")
    optimize.add_argument("--overwrite", action="store_true", help="replace a SavedModel at the target")
    optimize.add_argument("--precision", default="fp32", help="fp32, bf16 or int8")
    optimize.add_argument(
        "--calibration", nargs="+", metavar="FILE", help="batches to check with, one .npy or .npz each"
    )
    optimize.add_argument(
        "--tolerance",
        type=float,
        help="largest difference over the largest output (default 1e-3; bf16 1e-2; int8 3e-2)",
    )
    run.add_argument(
        "--output",
        "-o",
        metavar="FILE",
        help=".npz, or .npy for a single output; without it, they are printed",
    )
    return parser


def _silence_tensorflow() -> None:
    """Its start-up notices obey no setting. Python's own stderr goes on working."""
    sys.stderr = os.fdopen(os.dup(2), "w", buffering=1)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def quietly(command: Callable[[], None]) -> int:
    """Runs a command that imports TensorFlow, with progress shown and a mistake told in one line."""
    if "TF_CPUOPT_VERBOSE" not in os.environ:
        _silence_tensorflow()
    progress = logging.getLogger("tf_cpuopt")
    progress.addHandler(logging.StreamHandler(sys.stderr))
    progress.setLevel(logging.INFO)
    progress.propagate = False
    try:
        command()
    except (ImportError, OSError, ValueError) as mistake:
        print(f"tf-cpuopt: {' '.join(re.sub(r'^.Errno \d+. ', '', str(mistake)).split())}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def main() -> int:
    arguments = _parser().parse_args()
    return quietly(lambda: importlib.import_module("tf_cpuopt_cli.commands").execute(arguments))
