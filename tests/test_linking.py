"""TensorFlow, PyTorch and JAX each bring their own oneDNN or Highway. Ours must keep apart from them."""

import re
import subprocess
from pathlib import Path

import pytest

from tests.support import succeeds
from tf_cpuopt import native

BINDING = re.compile(r"binding file (\S+) \[0\] to (\S+) \[0\]: normal symbol `(\w*(?:hwy|dnnl)\w*)'")


def is_ours(library):
    return Path(library).parent.samefile(native.DIRECTORY)


@pytest.mark.parametrize("scope", ["RTLD_LOCAL", "RTLD_GLOBAL"])
def test_no_onednn_or_highway_symbol_crosses_into_or_out_of_our_libraries(scope):
    # A C program that links TensorFlow has it in the global scope.
    code = f"""
        import ctypes, importlib.util, os, sys
        (tensorflow,) = importlib.util.find_spec("tensorflow").submodule_search_locations
        ctypes.CDLL(tensorflow + "/libtensorflow_framework.so.2", os.{scope})
        ctypes.CDLL(sys.argv[1])
        ctypes.CDLL(tensorflow + "/libtensorflow_cc.so.2")
    """
    bindings = BINDING.findall(succeeds(code, native.LIBRARY, LD_DEBUG="bindings").stderr)
    assert any(is_ours(user) and "hwy" in symbol for user, _, symbol in bindings)
    assert [binding for binding in bindings if is_ours(binding[0]) != is_ours(binding[1])] == []


def test_no_other_build_can_stand_in_for_a_bundled_library():
    needed = subprocess.check_output(["readelf", "--dynamic", native.LIBRARY], text=True)
    names = re.findall(r"Shared library: \[(lib(?:hwy|dnnl).*)\]", needed)
    assert names and all(name.endswith("_c.so") and (native.DIRECTORY / name).exists() for name in names)
