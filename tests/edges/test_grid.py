"""Stock TensorFlow has two modes, with oneDNN and without. Each of our values must be that of one of them."""

import numpy as np
import pytest

import tf_cpuopt
from tests.edges import grid
from tests.stock_process import stock_process

PARTS = 4


def _form(answer):
    return answer if isinstance(answer, str) else [y.shape for y in answer]


def _is_close(y, right):
    # Stock's own tails of tanh and exp are no better than the floor.
    return np.isclose(y, right, 2e-5, 3e-7, equal_nan=True) if y.dtype.kind == "f" else y == right


def _fault(ours, plain, onednn):
    if onednn == "InvalidArgumentError" != ours:
        return "is accepted, where stock refuses it"
    fitting = [answer for answer in (plain, onednn) if _form(answer) == _form(ours)]
    if not fitting:
        return f"gives {_form(ours)}, not {_form(plain)}"
    for index, y in enumerate(() if isinstance(ours, str) else ours):
        if (wrong := ~np.any([_is_close(y, answer[index]) for answer in fitting], 0)).any():
            return f"has {y[wrong][0]} for {fitting[0][index][wrong][0]} in output {index}"
    return None


@pytest.mark.parametrize("part", range(PARTS))
def test_edges(part):
    names, calls = sorted(grid.CASES)[part::PARTS], tf_cpuopt.stats()["kernel_calls"]
    plain, onednn = (stock_process(mode).submit(grid.answers, names) for mode in (False, True))
    ours = grid.answers(names)
    faults = {key: _fault(ours[key], plain.result()[key], onednn.result()[key]) for key in ours}
    assert not {key: fault for key, fault in faults.items() if fault}
    assert tf_cpuopt.stats()["kernel_calls"] - calls > len(names)
