"""Finds and reads the model that a user's path means."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import tensorflow as tf
from google.protobuf import text_format
from google.protobuf.message import DecodeError
from tensorflow.core.protobuf import meta_graph_pb2, saved_model_pb2

from tf_cpuopt import native
from tf_cpuopt.serving import keras_files

type PathLike = str | os.PathLike[str]
PROTO, TEXT_PROTO = "saved_model.pb", "saved_model.pbtxt"


def is_saved_model(directory: Path) -> bool:
    return (directory / PROTO).is_file() or (directory / TEXT_PROTO).is_file()


def locate(path: PathLike) -> Path:
    """A SavedModel's directory or a .keras file. Of a directory of numbered versions, the highest."""
    found = Path(path).expanduser()
    if not found.exists():
        raise FileNotFoundError(f"{found} does not exist")
    if found.is_file() and found.suffix.lower() == ".keras":
        return found
    directory = found.parent if found.name in (PROTO, TEXT_PROTO) else found
    if is_saved_model(directory):
        return directory
    versions = [each for each in directory.glob("*") if each.name.isdecimal() and is_saved_model(each)]
    if not versions:
        raise FileNotFoundError(f"{found} is neither a .keras file nor a directory with a {PROTO}")
    return max(versions, key=lambda version: int(version.name))


@contextlib.contextmanager
def as_saved_model(path: PathLike) -> Iterator[Path]:
    found = locate(path)
    if found.is_dir():
        yield found
        return
    with tempfile.TemporaryDirectory() as directory:
        keras_files.export(found, directory)
        yield Path(directory)


def read(directory: Path) -> saved_model_pb2.SavedModel:
    file = directory / (PROTO if (directory / PROTO).is_file() else TEXT_PROTO)
    model = saved_model_pb2.SavedModel()
    try:
        if file.name == PROTO:
            model.ParseFromString(file.read_bytes())
        else:
            text_format.Parse(file.read_text("utf-8-sig"), model)
    except DecodeError, text_format.ParseError, UnicodeDecodeError:
        model.Clear()
    if not model.meta_graphs:
        raise ValueError(f"{file} is truncated or damaged")
    stored, supported = format_version(serving_graph(model)), native.configuration["format_version"]
    if stored > supported:
        raise ValueError(
            f"{directory} has tf_cpuopt's format version {stored}, and this release reads up to "
            f"{supported}. Upgrade tf_cpuopt."
        )
    return model


def serving_graph(model: saved_model_pb2.SavedModel) -> meta_graph_pb2.MetaGraphDef:
    """The one with the tag "serve", and the fewest others."""
    tags = [graph.meta_info_def.tags for graph in model.meta_graphs]
    best = min(
        range(len(tags)), key=lambda index: (tf.saved_model.SERVING not in tags[index], len(tags[index]))
    )
    return model.meta_graphs[best]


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
