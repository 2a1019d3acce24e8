"""The PEP 517 backend: setuptools, after Bazel has built the op library."""

from __future__ import annotations

from typing import Any

from setuptools import build_meta
from setuptools.build_meta import build_sdist as build_sdist

from third_party.tensorflow.locate import installed
from tools.building.bazel import bazel, build_library

DEFAULT_TENSORFLOW = "tensorflow-cpu==2.22.*"


def get_requires_for_build_wheel(config_settings: Any = None) -> list[str]:
    return [] if installed() else [DEFAULT_TENSORFLOW]


get_requires_for_build_editable = get_requires_for_build_wheel


def build_wheel(*arguments: Any, **options: Any) -> str:
    try:
        build_library()
    finally:
        bazel("shutdown")
    return str(build_meta.build_wheel(*arguments, **options))


def build_editable(*arguments: Any, **options: Any) -> str:
    build_library("--config=strict")
    return str(build_meta.build_editable(*arguments, **options))
