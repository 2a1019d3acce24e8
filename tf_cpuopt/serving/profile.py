"""Times each node of a call with TensorFlow's profiler."""

import statistics
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import tensorflow as tf
from tensorflow.tsl.profiler.protobuf import xplane_pb2


@dataclass
class NodeTime:
    op: str = ""
    seconds: float = 0  # per call of the model
    details: dict[str, str] = field(default_factory=dict)  # for our ops: fusion, algorithm, isa and inputs


def _events(space: xplane_pb2.XSpace) -> Iterator[tuple[str, float, dict[str, str]]]:
    for plane in space.planes:
        for event in (event for line in plane.lines for event in line.events):
            details = {
                plane.stat_metadata[stat.metadata_id].name: stat.str_value
                or plane.stat_metadata[stat.ref_value].name
                for stat in event.stats
                if stat.WhichOneof("value") in ("str_value", "ref_value")
            }
            yield plane.event_metadata[event.metadata_id].name, event.duration_ps * 1e-12, details


def profile(call: Callable[[], object], runs: int = 5) -> dict[str, NodeTime]:
    """By node name; TensorFlow leaves out its cheapest ops. `call` should have run before, so that tracing
    and planning are not counted.
    """
    with tempfile.TemporaryDirectory() as directory:
        with tf.profiler.experimental.Profile(directory):
            for _ in range(runs):
                call()
        (trace,) = Path(directory).rglob("*.xplane.pb")
        space = xplane_pb2.XSpace.FromString(trace.read_bytes())
    nodes: dict[str, NodeTime] = {}
    durations = defaultdict(list)
    for name, seconds, details in _events(space):
        ours = name.startswith("Cpuopt") and "node" in details
        node, _, op = (details.pop("node"), "", name) if ours else name.rpartition(":")
        if ours or (node and not node.endswith(":") and " " not in name and not op.startswith("Cpuopt")):
            nodes[node] = NodeTime(op, 0, details if ours else {})
            durations[node].append(seconds)
    for node, times in durations.items():
        # A node that ran more than once per call, in a loop, may have had other shapes each time.
        nodes[node].seconds = statistics.median(times) if len(times) == runs else sum(times) / runs
    return nodes
