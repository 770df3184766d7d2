"""What the program says of its installation."""

from importlib.metadata import version

import pytest

from tallyveil.errors import ConfigError
from tallyveil.estimate.solve.models import SolverFactory, require_solver


def test_the_version_is_shown(command):
    assert command("--version") == (0, f"tallyveil {version('tallyveil')}\n")


def test_an_unknown_solver_lists_those_that_can_be_used():
    with pytest.raises(ConfigError, match=r'solver\.name.*"higs".*"highs"') as refusal:
        require_solver("higs")
    for name in SolverFactory:
        assert (f'"{name}"' in str(refusal.value)) == bool(SolverFactory(name).available())


def test_a_solver_that_is_not_installed_is_told_from_an_unknown_one():
    missing = next(name for name in SolverFactory if not SolverFactory(name).available())
    with pytest.raises(ConfigError, match=f'installed.*"{missing}".*"highs"'):
        require_solver(missing)
