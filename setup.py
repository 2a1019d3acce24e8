"""Everything else is in pyproject.toml."""

import setuptools
from setuptools.command.bdist_wheel import bdist_wheel


class BinaryDistribution(setuptools.Distribution):  # type: ignore[misc]
    """The package carries a compiled library, so its wheel is for one platform."""

    def has_ext_modules(self) -> bool:
        return True


class WheelForAnyPython(bdist_wheel):  # type: ignore[misc]
    """That library does not use Python's C API."""

    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


setuptools.setup(distclass=BinaryDistribution, cmdclass={"bdist_wheel": WheelForAnyPython})
