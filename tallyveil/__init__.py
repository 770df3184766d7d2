"""Publish detailed counts of people under differential privacy. `docs/python.md` names the public surface."""

from importlib import import_module
from typing import TYPE_CHECKING

from tallyveil.errors import BudgetRefused, ConfigError, GateFailed, InputRefused, TallyveilError

if TYPE_CHECKING:
    from tallyveil.api import open_release, read_tables, release

__all__ = [
    "BudgetRefused",
    "ConfigError",
    "GateFailed",
    "InputRefused",
    "TallyveilError",
    "open_release",
    "read_tables",
    "release",
]


def __getattr__(name: str) -> object:
    """The steps take seconds to import, so they are loaded on first use."""
    if name in __all__:
        return getattr(import_module("tallyveil.api"), name)
    raise AttributeError(f"module 'tallyveil' has no attribute {name!r}")
