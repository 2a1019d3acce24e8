"""Runs TensorFlow faster on a CPU. Importing this package turns it on."""

from tf_cpuopt import ops
from tf_cpuopt.hook import disable, enable
from tf_cpuopt.native import stats

__all__ = ["disable", "enable", "ops", "stats"]
__version__ = "0.1.0"

enable()
