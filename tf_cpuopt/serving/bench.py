"""Times contenders in turns, each in a process of its own, so that a noisy machine slows them alike."""

import contextlib
import functools
import logging
import multiprocessing
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

import tf_cpuopt
from tf_cpuopt.serving import source
from tf_cpuopt.serving.compare import largest_difference
from tf_cpuopt.serving.report import table
from tf_cpuopt.serving.signature import Signature

log = logging.getLogger("tf_cpuopt")

type Step = Callable[[], Mapping[str, np.ndarray]]
type Contender = Callable[[], Step]  # picklable; runs in the contender's process

_step: Step


@dataclass(frozen=True)
class Timing:
    first_call_ms: float
    p50_ms: float
    p90_ms: float
    p99_ms: float
    calls_per_second: float
    peak_memory_mib: int
    difference: float  # from the first contender's third answer, over its largest value


def _start(contender: Contender) -> tuple[float, dict[str, np.ndarray]]:
    global _step
    _step = contender()
    start = time.perf_counter()
    _step()
    first = time.perf_counter() - start
    return first, [{name: np.asarray(value) for name, value in _step().items()} for _ in range(2)][-1]


def _repeat(seconds: float) -> list[float]:
    times: list[float] = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or len(times) < 2:
        _step()
        times.append(time.perf_counter() - start)
    return times


def _turn(seconds: float, concurrency: int) -> tuple[list[float], float]:
    _step()
    start = time.perf_counter()
    with ThreadPoolExecutor(concurrency) as callers:
        times = [each for caller in callers.map(_repeat, [seconds] * concurrency) for each in caller]
    return times, time.perf_counter() - start


def _peak_memory_mib() -> int:
    # Unlike ru_maxrss, this does not start at the parent's figure.
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) // 1024


def race(
    contenders: Mapping[str, Contender], rounds: int = 5, seconds: float = 0.4, concurrency: int = 1
) -> dict[str, Timing]:
    with contextlib.ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        workers = {name: stack.enter_context(ProcessPoolExecutor(1, spawn)) for name in contenders}
        starts = {}
        for name, worker in workers.items():
            log.info("Starting %s", name)
            starts[name] = worker.submit(_start, contenders[name]).result()
        turns: dict[str, list[tuple[list[float], float]]] = {name: [] for name in workers}
        for index in range(rounds):
            log.info("Round %d of %d", index + 1, rounds)
            for name, worker in workers.items():
                time.sleep(0.1)  # the last contender's threads stop spinning
                turns[name].append(worker.submit(_turn, seconds, concurrency).result())
        memory = {name: worker.submit(_peak_memory_mib).result() for name, worker in workers.items()}

    def timing(name: str) -> Timing:
        times = [each for turn, _ in turns[name] for each in turn]
        p50, p90, p99 = (np.percentile(times, [50, 90, 99]) * 1e3).tolist()
        rate = len(times) / sum(elapsed for _, elapsed in turns[name])
        error = largest_difference(starts[name][1], next(iter(starts.values()))[1])
        return Timing(starts[name][0] * 1e3, p50, p90, p99, rate, memory[name], error)

    return {name: timing(name) for name in contenders}


def saved_model(path: Path, signature: str, inputs: Mapping[str, np.ndarray], imported: bool) -> Step:
    """An ordinary TensorFlow program, with or without the import."""
    if not imported:
        tf_cpuopt.disable()
    model = tf.saved_model.load(str(path))
    tensors = {name: tf.constant(value) for name, value in inputs.items()}
    return lambda: {name: value.numpy() for name, value in model.signatures[signature](**tensors).items()}


def loaded(path: Path, signature: str, inputs: Mapping[str, np.ndarray]) -> Step:
    model = tf_cpuopt.load(path, signature)
    return functools.partial(model, *model.signature.bind((), inputs))


def contenders(path: Path, signature: str, inputs: Mapping[str, np.ndarray]) -> dict[str, Contender]:
    arguments = path, signature, inputs
    return {
        "stock": functools.partial(saved_model, *arguments, imported=False),
        "import": functools.partial(saved_model, *arguments, imported=True),
        "load": functools.partial(loaded, *arguments),
    }


def bench(
    path: source.PathLike,
    signature: str = "serving_default",
    inputs: Mapping[str, Any] | None = None,
    batch: int = 1,
    size: int = 32,
    **options: Any,
) -> dict[str, Timing]:
    """Stock TensorFlow, the same program after the import, and `load`. `options` are those of `race`."""
    with source.as_saved_model(path) as directory:
        graph = source.serving_graph(source.read(directory))
        if source.format_version(graph):
            raise ValueError(f"{path} is optimized, so stock TensorFlow cannot run it; give its source")
        ports = Signature(graph, signature)
        arrays = ports.named((), inputs or ports.sample(batch, size))
        return race(contenders(directory, signature, arrays), **options)


def as_table(timings: Mapping[str, Timing]) -> str:
    header = [
        "",
        "Speed-up",
        "p50 ms",
        "p90 ms",
        "p99 ms",
        "Calls/s",
        "First call ms",
        "Peak MiB",
        "Largest difference",
    ]
    baseline = next(iter(timings.values())).p50_ms
    rows = [
        [
            name,
            f"{baseline / t.p50_ms:.2f}x",
            *(f"{ms:.3f}" for ms in (t.p50_ms, t.p90_ms, t.p99_ms)),
            f"{t.calls_per_second:.1f}",
            f"{t.first_call_ms:.0f}",
            str(t.peak_memory_mib),
            f"{t.difference:.1e}",
        ]
        for name, t in timings.items()
    ]
    return table(header, rows)
