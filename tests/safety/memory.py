import re
import resource
from pathlib import Path


def memory(field):
    """This process's, in bytes."""
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) << 10


def limit_memory(more):
    """Allocations fail once the process has taken this many bytes more."""
    resource.setrlimit(resource.RLIMIT_DATA, (memory("VmData") + more, resource.RLIM_INFINITY))
