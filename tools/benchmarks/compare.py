"""Times whole models: `python -m tools.benchmarks.compare serve|layouts|train [MODEL...] [--openvino]`."""

import argparse
import functools
import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import keras
import numpy as np

import tf_cpuopt
from tf_cpuopt.serving import bench
from tools.benchmarks import models

type Rows = Iterator[tuple[str, dict[str, bench.Contender]]]


def openvino(path: Path, x: np.ndarray) -> bench.Step:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # or the import sends a usage report
    import openvino as ov

    model = ov.Core().read_model(str(path))
    model.reshape(list(x.shape))
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}
    request = ov.Core().compile_model(model, "CPU", settings).create_infer_request()
    return lambda: {"output_0": request.infer(x)[0]}


def training(name: str, batch: int, imported: bool) -> bench.Step:
    if not imported:
        tf_cpuopt.disable()
    model, x = models.TRAINING[name].model(), models.TRAINING[name].sample(batch)
    if isinstance(model, keras.Model):
        model.compile(
            keras.optimizers.Adam(1e-5), keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        )
    else:
        model.compile("adam")
    return lambda: {"loss": np.asarray(model.train_on_batch(x, np.arange(batch) % 2))}


def _serving_rows(names: list[str], directory: Path, peer: bool) -> Rows:
    for name in names:
        models.SERVING[name].export(directory / name)
        for batch in models.SERVING[name].batches:
            x = models.SERVING[name].sample(batch)
            peers = {"openvino": functools.partial(openvino, directory / name, x)} if peer else {}
            yield (
                f"{name}, batch {batch}",
                bench.contenders(directory / name, "serving_default", {"x": x}) | peers,
            )


def _layout_rows(directory: Path) -> Rows:
    for rank in "2d", "3d":
        row: dict[str, bench.Contender] = {}
        for name in f"channels_last_{rank}", f"channels_first_{rank}":
            workload = models.LAYOUTS[name]
            workload.export(directory / name)
            row[name] = bench.contenders(
                directory / name, "serving_default", {"x": workload.sample(*workload.batches)}
            )["import"]
        yield f"{rank} (the twins' inputs differ, and so do their answers)", row


def _training_rows(names: list[str]) -> Rows:
    for name in names:
        for batch in models.TRAINING[name].batches:
            step = functools.partial(training, name, batch)
            yield (
                f"{name}, batch {batch}",
                {"stock": functools.partial(step, False), "import": functools.partial(step, True)},
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["serve", "layouts", "train"])
    parser.add_argument("models", nargs="*", help=" ".join({**models.SERVING, **models.TRAINING}))
    parser.add_argument("--openvino", action="store_true", help="time it too; install it first")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    speed_ups: dict[str, list[float]] = {}
    with tempfile.TemporaryDirectory() as directory:
        rows = {
            "serve": _serving_rows(
                arguments.models or [*models.SERVING], Path(directory), arguments.openvino
            ),
            "layouts": _layout_rows(Path(directory)),
            "train": _training_rows(arguments.models or [*models.TRAINING]),
        }
        for title, contenders in rows[arguments.job]:
            timings = bench.race(contenders, arguments.rounds)
            print(f"{title}\n{bench.as_table(timings)}\n", flush=True)
            baseline, *others = timings
            for name in others:
                speed_ups.setdefault(name, []).append(timings[baseline].p50_ms / timings[name].p50_ms)
    for name, ratios in speed_ups.items():
        print(
            f"{name}: {statistics.geometric_mean(ratios):.2f}x as a geometric mean, "
            f"{min(ratios):.2f}x at worst"
        )


if __name__ == "__main__":
    main()
