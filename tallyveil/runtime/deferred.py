"""Put off the imports that libraries make for features that Tallyveil does not use."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

# Great Expectations imports the first two for its tests of distributions, and Pyomo the last three in case a model
# wants them. Together they take a second.
UNUSED = ("altair", "scipy.stats", "scipy.integrate", "scipy.spatial")


class _Deferred(ModuleType):
    """Stands for a module, and imports it when something in it is first asked for.

    The standard library's `LazyLoader` will not do: a second `import` of its module loads it.
    """

    def __getattr__(self, name: str) -> object:
        if name == "__file__":  # `inspect` asks every module for this
            raise AttributeError(name)
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]
        return getattr(import_module(self.__name__), name)


def defer_unused() -> None:
    """For Tallyveil's own processes only. A program that imports Tallyveil keeps its modules as they are."""
    for name in UNUSED:
        stand_in = _Deferred(name)
        stand_in.__spec__ = ModuleSpec(name, None)
        sys.modules.setdefault(name, stand_in)
