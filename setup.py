"""Everything else is in pyproject.toml."""

import setuptools


class BinaryDistribution(setuptools.Distribution):  # type: ignore[misc]
    """The package carries a compiled library, so its wheel is for one platform."""

    def has_ext_modules(self) -> bool:
        return True


setuptools.setup(distclass=BinaryDistribution)
