"""Arrays in .npy and .npz files."""

import io
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from tf_cpuopt.serving.staging import write_file


def read(file: str) -> np.ndarray | dict[str, np.ndarray]:
    try:
        content = np.load(Path(file).expanduser())
        if isinstance(content, np.ndarray):
            return content
        # np.savez calls an array without a name arr_0.
        return content["arr_0"] if content.files == ["arr_0"] else dict(content)
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise ValueError(f"{file} is not a whole .npy or .npz file of numbers or strings") from error


def read_inputs(files: Sequence[str]) -> tuple[list[np.ndarray], dict[str, np.ndarray]]:
    """Those by position and those by name."""
    positional: list[np.ndarray] = []
    named: dict[str, np.ndarray] = {}
    for argument in files:
        name, _, file = (
            ("", "", argument) if "=" not in argument or Path(argument).exists() else argument.partition("=")
        )
        content = read(file)
        if isinstance(content, dict) and name:
            raise ValueError(f"{file} names its own arrays, so it cannot be the input '{name}'")
        if isinstance(content, np.ndarray) and not name:
            positional.append(content)
            continue
        more = content if isinstance(content, dict) else {name: content}
        if twice := more.keys() & named.keys():
            raise ValueError(f"The input '{min(twice)}' is given twice")
        named |= more
    return positional, named


def write(file: str, outputs: Mapping[str, np.ndarray]) -> None:
    plain = {name: np.asarray(value) for name, value in outputs.items()}
    plain = {name: value.astype(bytes) if value.dtype.hasobject else value for name, value in plain.items()}
    content, suffix = io.BytesIO(), Path(file).suffix.lower()
    if suffix == ".npz":
        np.savez(content, **plain)  # type: ignore[arg-type]
    elif suffix == ".npy" and len(plain) == 1:
        np.save(content, next(iter(plain.values())))
    else:
        raise ValueError(
            f"The outputs are {', '.join(plain)}; write them to an .npz file, or a single one to .npy"
        )
    write_file(Path(file).expanduser(), content.getvalue())
