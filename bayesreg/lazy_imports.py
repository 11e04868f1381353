"""Modules that are slow to import, and that only building a graph or a closed form needs."""

from importlib import import_module
from typing import Any


class _LazyModule:
    """A proxy that imports on attribute access. Unlike `LazyLoader`, it is not put in `sys.modules`."""

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __getattr__(self, attribute: str) -> Any:
        return getattr(import_module(self.__name__), attribute)


pm, pt, stats = _LazyModule("pymc"), _LazyModule("pytensor.tensor"), _LazyModule("scipy.stats")
