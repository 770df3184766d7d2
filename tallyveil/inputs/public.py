"""Read only the input that a release publishes: the list of areas, and the units' invariants."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from tallyveil.inputs.reading import CheckedInput, missing_inputs, not_found, read_input
from tallyveil.runtime.workspace import Workspace
from tallyveil.spec.config import Config
from tallyveil.spec.specification import Specification, favouring_small_areas, open_programmes


@contextmanager
def read_public(config: Config, workspace: Workspace) -> Iterator[CheckedInput]:
    """The checked input without its persons and households, whose files are not opened and need not exist."""
    config = replace(config, inputs=replace(config.inputs, persons=None, households=None, names=None, boundaries=None))
    if missing := missing_inputs(config):
        raise not_found(missing)
    with workspace.scratch() as scratch, read_input(config, workspace, scratch, public=True) as checked:
        yield checked


def count_areas(checked: CheckedInput) -> list[int]:
    """Each level's number of areas, the root first. They are the areas of a release's `areas/`, inhabited or not."""
    depths = range(len(checked.config.specification.hierarchy.names))
    counts = ", ".join(f"count(DISTINCT level{depth})" for depth in depths)
    return list(checked.database.execute(f"SELECT {counts} FROM leaves").fetchall()[0])


def with_default_shares(config: Config, workspace: Workspace) -> Specification:
    """The specification that a new charge measures. Nothing is read unless a programme leaves `levels` open."""
    if not open_programmes(config.specification):
        return config.specification
    with read_public(config, workspace) as checked:
        return favouring_small_areas(config.specification, count_areas(checked))
