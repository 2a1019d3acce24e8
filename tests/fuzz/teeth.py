"""Plants a fault in each of some rules, and looks for a random program that shows it.

`python -m tests.fuzz.teeth [COUNT]` fails unless each is found within so many programs.
"""

import contextlib
import inspect
import re
import sys
import textwrap
from typing import NamedTuple

from tests.fuzz.campaign import programs
from tests.fuzz.judge import compare, run_ours
from tf_cpuopt.rules import backward, conv, demand, epilogue, layout, matmul, norm, pool, reduce, updates


class Fault(NamedTuple):
    rule: str  # it is tried on the programs in which this fires
    function: object
    right: str
    wrong: str

    @contextlib.contextmanager
    def planted(self):
        source = textwrap.dedent(inspect.getsource(self.function))
        assert source.count(self.right) == 1, self
        source = source[re.search("^def ", source, re.MULTILINE).start() :].replace(self.right, self.wrong)
        names = dict(self.function.__globals__)
        exec(source, names)
        code, self.function.__code__ = self.function.__code__, names[self.function.__name__].__code__
        try:
            yield
        finally:
            self.function.__code__ = code


FAULTS = [
    Fault(
        "undo_broadcast", backward.undo_broadcast.build, "keep_dims=True", 'keep_dims=True, reduction="Mean"'
    ),
    Fault("small_power", backward.small_power.build, "int(exponent)", "min(int(exponent), 2)"),
    Fault(
        "conv_of_pad",
        conv.conv_of_pad.build,
        "pads_of(paddings)",
        "[pads_of(paddings)[i ^ 1] for i in range(2 * x.rank)]",
    ),
    Fault("one_position", demand.one_position, "_Position(axis, position.at)", "_Position(axis, 0)"),
    Fault("fuse_epilogue", epilogue.fuse_epilogue.build, ", **parameters(b.root)", ""),
    Fault(
        "sink_through_reduction",
        layout.sink_through_reduction.build,
        "sorted(kept).index(axis) for axis in kept",
        "kept.index(axis) for axis in sorted(kept)",
    ),
    Fault(
        "batch_matmul",
        matmul.batch_matmul.build,
        'b.root.attrs["adj_y"]',
        'b.root.attrs["adj_y"] and left is not right',
    ),
    Fault("rms_norm", norm.rms_norm.build, "epsilon, center", "epsilon * 1.1, center"),
    Fault("pool_of_pad", pool.pool_of_pad.build, "pads_with_zeros=True", "pads_with_zeros=False"),
    Fault(
        "reduction",
        reduce.reduction.build,
        "reduction=b.root.op",
        'reduction=b.root.op.replace("Min", "Max")',
    ),
    Fault(
        "updates",
        updates._join,
        "current = state.get(handle, program.numbers[handle])",
        "current = program.numbers[node.inputs[1]]",
    ),
]


def shows(fault, program, exact):
    """A difference counts, and so does an error that the program should not raise."""
    with fault.planted():
        return compare(program, exact)[0]


def main(count="3000"):
    left = list(FAULTS)
    for program, exact in programs(range(int(count))):
        program.observed = ""
        fired = run_ours(program)[1].fired
        for fault in [fault for fault in left if fired[fault.rule]]:
            if (found := shows(fault, program, exact)) and not compare(program, exact)[0]:
                print(f"{fault.rule}: found by program {program.seed}, in which {found[0]}"[:160], flush=True)
                left.remove(fault)
        if not left:
            return
    sys.exit(f"Not found: the faults in {', '.join(fault.rule for fault in left)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
