"""Judges many programs: `python -m tests.fuzz.campaign FIRST COUNT`."""

import gc
import sys
import traceback
from collections import Counter
from dataclasses import dataclass, field

import tensorflow as tf

from tests.fuzz import references
from tests.fuzz.judge import compare
from tests.stock_process import stock_process
from tf_cpuopt import hook


@dataclass
class Tally:
    failed: dict = field(default_factory=dict)  # the faults, by seed
    fired: Counter = field(default_factory=Counter)  # programs, by rule
    counts: Counter = field(default_factory=Counter)


def programs(seeds):
    """With their outcomes in float64. The next is drawn while the caller works on one."""
    ahead = stock_process().submit(references.drawn, seeds[0])
    for seed in [*seeds[1:], None]:
        current = ahead.result()
        ahead = seed is not None and stock_process().submit(references.drawn, seed)
        yield current


def campaign(seeds):
    tally = Tally()
    for program, exact in programs(seeds):
        try:
            found, rewrites = compare(program, exact)
        except Exception:
            found = [traceback.format_exc(-2)]
        else:
            tally.fired.update(set(rewrites.fired))
            tally.counts.update(
                programs=1, traced=rewrites.traced, steps=len(program.steps), shapes=rewrites.observed
            )
            tally.counts.update(rewritten=rewrites.ran and any(node.is_ours for node in rewrites.nodes))
            tally.counts.update(raising=isinstance(exact[-1], str))
        if program.seed % 500 == 499:
            print(f"Up to {program.seed}: {dict(tally.counts)}", flush=True)
        if found:
            tally.failed[program.seed] = found
            print(program, *found[:3], sep="\n    ", flush=True)
    return tally


if __name__ == "__main__":
    hook.remapper.verifies = True
    gc.freeze()
    gc.set_threshold(50_000)
    tf.debugging.disable_traceback_filtering()
    first, count = map(int, sys.argv[1:])
    tally = campaign(range(first, first + count))
    print(dict(tally.counts), f"{len(tally.failed)} differ.")
    print(
        "Programs in which each rule fired:", {name: tally.fired[name] for name in hook.remapper.rule_names}
    )
    sys.exit(bool(tally.failed))
