"""Runs TensorFlow faster on a CPU. Importing this package turns it on."""

from tf_cpuopt import ops
from tf_cpuopt.hook import disable, enable
from tf_cpuopt.native import stats
from tf_cpuopt.serving.explain import explain
from tf_cpuopt.serving.load import load
from tf_cpuopt.serving.optimize import optimize

__all__ = ["disable", "enable", "explain", "load", "ops", "optimize", "stats"]
__version__ = "0.1.0"

enable()
