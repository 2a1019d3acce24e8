"""What each command does."""

import dataclasses
import json
import os
import platform
import re
from argparse import Namespace
from pathlib import Path

import numpy as np
import tensorflow as tf

import tf_cpuopt
from tf_cpuopt import native
from tf_cpuopt.serving import bench, source
from tf_cpuopt.serving.report import table
from tf_cpuopt.serving.signature import Signature
from tf_cpuopt_cli import arrays


def _info(arguments: Namespace) -> str:
    lines = Path("/proc/cpuinfo").read_text().split("\n\n")[0].splitlines()
    cpu = {name.strip(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
    features = (cpu.get("flags") or cpu.get("Features", "")).split()
    facts = {
        "cpu": cpu.get("model name", platform.machine()),
        "features": [name for name in features if re.match("avx|amx|fma|f16c|asimd|sve|bf16|i8mm", name)],
        "isa": native.configuration["isa"],
        "l2_cache_bytes": native.configuration["l2_cache_bytes"],
        "threads": native.intra_op_threads(),
        "enabled": native.configuration["enabled"],
        "tf_cpuopt": tf_cpuopt.__version__,
        "format_version": native.configuration["format_version"],
        "tensorflow": tf.__version__,
        "onednn": native.configuration["onednn_version"],
        "python": platform.python_version(),
        "op_library": str(native.LIBRARY),
    }
    if arguments.json:
        return json.dumps(facts, indent=2)
    return "\n".join(
        f"{name:16}{' '.join(value) if isinstance(value, list) else value}" for name, value in facts.items()
    )


def _given_inputs(arguments: Namespace, directory: Path) -> dict[str, np.ndarray]:
    if not arguments.inputs:
        return {}
    signature = Signature(source.serving_graph(source.read(directory)), arguments.signature)
    return signature.named(*arrays.read_inputs(arguments.inputs))


def _explain(arguments: Namespace) -> str:
    with source.as_saved_model(arguments.model) as directory:
        report = tf_cpuopt.explain(
            directory, *_given_inputs(arguments, directory).values(), signature=arguments.signature
        )
    if arguments.html:
        report.to_html(arguments.html)
    return report.to_json() if arguments.json else str(report)


def _bench(arguments: Namespace) -> str:
    options = {name: getattr(arguments, name) for name in ("batch", "size", "rounds", "concurrency")}
    with source.as_saved_model(arguments.model) as directory:
        timings = bench.bench(directory, arguments.signature, _given_inputs(arguments, directory), **options)
    if arguments.json:
        return json.dumps({name: dataclasses.asdict(timing) for name, timing in timings.items()}, indent=2)
    return bench.as_table(timings)


def _optimize(arguments: Namespace) -> str:
    calibration = arguments.calibration and [arrays.read(file) for file in arguments.calibration]
    result = tf_cpuopt.optimize(
        arguments.model,
        arguments.target,
        arguments.precision,
        calibration,
        arguments.tolerance,
        overwrite=arguments.overwrite,
    )
    if arguments.json:
        return json.dumps(dataclasses.asdict(result), indent=2)
    header = ["Signature", "Largest difference"]
    rows = [
        [name, "not checked" if error is None else f"{error:.1e}"]
        for name, error in result.differences.items()
    ]
    if arguments.precision != "fp32":
        header += [f"Layers in {arguments.precision}", "Kept in fp32"]
        kept = [result.kept_in_fp32]
        if arguments.precision == "int8":
            header, kept = [*header, "Kept in bf16"], [*kept, result.kept_in_bf16]
        for row in rows:
            row += [str(len(result.reduced.get(row[0], ()))), *(" ".join(by.get(row[0], ())) for by in kept)]
    return f"Wrote {result.target}\n{table(header, rows)}"


def _run(arguments: Namespace) -> str:
    positional, named = arrays.read_inputs(arguments.inputs)
    outputs = tf_cpuopt.load(arguments.model, arguments.signature)(*positional, **named)
    if not arguments.output:
        if arguments.json:
            return json.dumps(
                {name: np.asarray(value).tolist() for name, value in outputs.items()},
                default=lambda text: text.decode(errors="replace"),
            )
        return "\n".join(f"{name}:\n{value}" for name, value in outputs.items())
    arrays.write(arguments.output, outputs)
    shapes = {name: list(np.shape(value)) for name, value in outputs.items()}
    if arguments.json:
        return json.dumps(shapes)
    return f"Wrote {', '.join(f'{name} {shape}' for name, shape in shapes.items())} to {arguments.output}"


def execute(arguments: Namespace) -> None:
    commands = {"info": _info, "explain": _explain, "bench": _bench, "optimize": _optimize, "run": _run}
    try:
        text = commands[arguments.command](arguments)
    except tf.errors.OpError as error:
        raise ValueError(source.cause_of(error)) from error
    try:
        print(text, flush=True)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python would try again as it exits
        raise OSError(f"Could not write to the standard output: {error.strerror}") from error
