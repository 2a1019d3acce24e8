"""The PEP 517 backend: setuptools, after Bazel has built the op library."""

import os
import platform
import shutil
from typing import Any

from setuptools import build_meta
from setuptools.build_meta import build_sdist as build_sdist

from third_party.tensorflow import locate
from tools.building.bazel import ROOT, bazel, build_library


def _build_libraries(*flags: str) -> None:
    """For the TensorFlow that is named or installed. Where none shows, as under uv, for every release."""
    choices = list(locate.RELEASES)
    if os.environ.get(locate.VARIABLE) or locate.installed():
        choices = [os.environ.get(locate.VARIABLE, "")]
    config = os.environ.get("TF_CPUOPT_CONFIG") or platform.machine()
    for index, choice in enumerate(choices):
        target = f"--config={config}", f"--repo_env={locate.VARIABLE}={choice}"
        build_library(*target, *flags, adding=index > 0)


def build_wheel(*arguments: Any, **options: Any) -> str:
    try:
        _build_libraries()
    finally:
        bazel("shutdown")
    # setuptools packs whatever an earlier build left there, such as a stale library for another TensorFlow.
    for stale in ROOT.glob("build/lib.*"):
        shutil.rmtree(stale)
    return str(build_meta.build_wheel(*arguments, **options))


def build_editable(*arguments: Any, **options: Any) -> str:
    _build_libraries("--config=strict")
    return str(build_meta.build_editable(*arguments, **options))
