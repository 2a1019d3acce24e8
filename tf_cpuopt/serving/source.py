"""Finds and reads the model that a user's path means."""

import contextlib
import io
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import tensorflow as tf
from google.protobuf.message import DecodeError
from tensorflow.core.protobuf import meta_graph_pb2, saved_model_pb2

from tf_cpuopt import native

type PathLike = str | os.PathLike[str]
PROTO = "saved_model.pb"


def locate(path: PathLike) -> Path:
    """A SavedModel's directory or a .keras file. Of a directory of numbered versions, the highest."""
    found = Path(path).expanduser()
    if not found.exists():
        raise FileNotFoundError(f"{found} does not exist")
    if found.is_file() and found.suffix.lower() == ".keras":
        return found
    directory = found.parent if found.name == PROTO else found
    if (directory / PROTO).is_file():
        return directory
    versions = [proto.parent for proto in directory.glob(f"*/{PROTO}") if proto.parent.name.isdecimal()]
    if not versions:
        raise FileNotFoundError(f"{found} is neither a .keras file nor a directory with a {PROTO}")
    return max(versions, key=lambda version: int(version.name))


@contextlib.contextmanager
def as_saved_model(path: PathLike) -> Iterator[Path]:
    found = locate(path)
    if found.is_dir():
        yield found
        return
    import keras  # slow, and only this needs it

    with tempfile.TemporaryDirectory() as directory, contextlib.redirect_stdout(io.StringIO()):
        keras.saving.load_model(found, compile=False).export(directory, verbose=False)
        yield Path(directory)


def read(directory: Path) -> saved_model_pb2.SavedModel:
    try:
        model = saved_model_pb2.SavedModel.FromString((directory / PROTO).read_bytes())
    except DecodeError:
        model = saved_model_pb2.SavedModel()
    if not model.meta_graphs:
        raise ValueError(f"{directory / PROTO} is truncated or damaged")
    stored, supported = format_version(serving_graph(model)), native.configuration["format_version"]
    if stored > supported:
        raise ValueError(
            f"{directory} has tf_cpuopt's format version {stored}, and this release reads up to "
            f"{supported}. Upgrade tf_cpuopt."
        )
    return model


def serving_graph(model: saved_model_pb2.SavedModel) -> meta_graph_pb2.MetaGraphDef:
    tagged = (
        graph for graph in model.meta_graphs if list(graph.meta_info_def.tags) == [tf.saved_model.SERVING]
    )
    return next(tagged, model.meta_graphs[0])


def format_version(graph: meta_graph_pb2.MetaGraphDef) -> int:
    """Zero for a stock model. Each of our nodes carries it, so that no way of loading can miss it."""
    bodies = [graph.graph_def.node, *(function.node_def for function in graph.graph_def.library.function)]
    ours = [node.attr for body in bodies for node in body if node.op.startswith("Cpuopt")]
    return max((attr["format_version"].i if "format_version" in attr else 1 for attr in ours), default=0)


def signature_names(graph: meta_graph_pb2.MetaGraphDef) -> list[str]:
    return sorted(name for name in graph.signature_def if not name.startswith("__saved_model_"))


def cause_of(error: Exception) -> str:
    """The line of TensorFlow's message that says what went wrong, without its stack traces."""
    text = error.message if isinstance(error, tf.errors.OpError) else str(error)
    noise = (
        "Restoring from",
        "Original error",
        "Graph execution",
        "Detected at",
        "Node:",
        "<stack",
        " ",
        "\t",
    )
    return next((line for line in text.splitlines() if line and not line.startswith(noise)), text).strip()
