"""Checks on other CPUs, too slow for every commit. Other arguments go to pytest, in place of its own."""

import argparse
import sys

from tools.checks import aarch64, x86_64
from tools.checks.run import KERNEL_TESTS

CHECKS = {"x86_64": x86_64.runs, "aarch64": aarch64.runs}


def main() -> None:
    parser = argparse.ArgumentParser(
        "tools/check",
        description=__doc__,
        epilog="\n".join(f"{name:9}{check.__doc__}" for name, check in CHECKS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("check", choices=CHECKS)
    parser.add_argument(
        "--only", default="", metavar="TEXT", help="make just the runs with this in their names"
    )
    arguments, for_pytest = parser.parse_known_args()
    runs = [run for run in CHECKS[arguments.check](for_pytest or KERNEL_TESTS) if arguments.only in run.name]
    if not runs:
        parser.error(f"no run has {arguments.only!r} in its name")
    failed = []
    for run in runs:
        print(f"== {run.name}", flush=True)
        if not run.passes():
            failed.append(run.name)
    print(
        *(f"FAILED {name}" for name in failed),
        f"{len(runs) - len(failed)} passed, {len(failed)} failed",
        sep="\n",
    )
    sys.exit(bool(failed))


main()
