import os

os.environ["TF_CPUOPT_STRICT"] = "1"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

import pytest

pytest.register_assert_rewrite("tests.support")


@pytest.fixture(autouse=True, scope="session")
def verified_rewrites():
    from tf_cpuopt import hook

    hook.remapper.verifies = True
