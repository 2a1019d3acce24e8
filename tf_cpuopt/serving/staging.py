"""Makes a directory or a file appear whole or not at all."""

import contextlib
import ctypes
import fcntl
import glob
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2
_MARK = ".tf_cpuopt-"


@contextlib.contextmanager
def _locked(directory: Path) -> Iterator[None]:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


def _flush(directory: Path) -> None:
    for path in (*directory.rglob("*"), directory):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _exchange(new: Path, old: Path) -> None:
    if ctypes.CDLL(None).renameat2(_AT_FDCWD, bytes(new), _AT_FDCWD, bytes(old), _RENAME_EXCHANGE):
        # Network file systems cannot swap, and leave a moment with nothing at the target.
        old.rename(new.with_name("replaced"))
        new.rename(old)


@contextlib.contextmanager
def _writing(target: Path) -> Iterator[None]:
    """Names the user's path in an error, not the hidden one beside it."""
    try:
        yield
    except OSError as error:
        unread = error.filename and not error.filename2 and target.name not in str(error.filename)
        other = f" ({error.filename})" if unread else ""
        raise OSError(error.errno, f"Could not write {target}: {error.strerror}{other}") from error


def write_file(target: Path, content: bytes) -> None:
    with _writing(target):
        if target.exists() and not target.is_file():  # such as /dev/stdout
            target.write_bytes(content)
            return
        target = target.resolve()
        with tempfile.TemporaryDirectory(prefix=f".{target.name}{_MARK}", dir=target.parent) as holder:
            (staged_file := Path(holder) / "file").write_bytes(content)
            if target.exists():
                shutil.copymode(target, staged_file)
            staged_file.replace(target)


@contextlib.contextmanager
def staged(target: Path, overwrite: bool) -> Iterator[Path]:
    """Yields an empty directory, which becomes `target` if the block ends without an error."""
    with _writing(target), _staged(target, overwrite) as directory:
        yield directory


@contextlib.contextmanager
def _staged(target: Path, overwrite: bool) -> Iterator[Path]:
    target.parent.mkdir(parents=True, exist_ok=True)
    prefix = f".{target.name}{_MARK}"
    for leftover in target.parent.glob(f"{glob.escape(prefix)}*"):
        with contextlib.suppress(OSError), _locked(leftover):  # only a killed run's lock is free
            shutil.rmtree(leftover)
    with tempfile.TemporaryDirectory(prefix=prefix, dir=target.parent) as holder, _locked(Path(holder)):
        directory = Path(holder) / "model"
        directory.mkdir()
        yield directory
        _flush(directory)
        if overwrite and target.exists():
            _exchange(directory, target)
        else:
            directory.rename(target)
