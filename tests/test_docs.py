import re

import pytest

from tools import ops_table


def test_the_table_of_ops_is_current():
    page = ops_table.PAGE.read_text()
    assert "CpuoptFusedConv" in page and ops_table.updated(page) == page, "run python -m tools.ops_table"


@pytest.mark.parametrize("name", ["ops.md", "precision.md", "training.md"])
def test_the_examples_run(name):
    blocks = re.findall(r"^```python\n(.*?)^```", ops_table.PAGE.with_name(name).read_text(), re.S | re.M)
    assert blocks
    exec("\n".join(blocks), {})
