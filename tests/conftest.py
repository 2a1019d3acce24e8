import os

os.environ["TF_CPUOPT_STRICT"] = "1"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

import pytest

pytest.register_assert_rewrite("tests.support")
