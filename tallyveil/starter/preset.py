"""A file in the columns of the US preset. It may hold a nation, so only its start is read."""

from pathlib import Path

from tallyveil.inputs.profile import Profile
from tallyveil.inputs.tabulation import could_count
from tallyveil.inputs.tally import COUNT_COLUMN
from tallyveil.readers import fold
from tallyveil.spec.config import config_from
from tallyveil.spec.specification import Specification
from tallyveil.starter.counting import Counting, one_a_row
from tallyveil.starter.guessing import Given, refuse_unused_count

PRESET = "us-2020-redistricting"


def _specification() -> Specification:
    document = {"dataset": PRESET, "preset": PRESET, "input": {"persons": "persons", "units": "units"}}
    return config_from(document, Path()).specification


def is_preset(names: list[str]) -> bool:
    return {fold(str(axis.column)) for axis in _specification().persons.domain.attributes} <= set(map(fold, names))


def preset_count(profile: Profile, given: Given) -> Counting:
    """Choose the count column, if any, among the columns that the preset does not use."""
    specification = _specification()
    hierarchy, axes = specification.hierarchy, specification.persons.domain.axes.values()
    known = {fold(str(name)) for name in (hierarchy.code, *hierarchy.columns, *(axis.column for axis in axes))}
    free = [name for name in profile.columns if fold(name) not in known]
    if given.no_count:
        refuse_unused_count(free)
    if given.count or given.no_count:
        return Counting(given.count)
    for name in free:
        if fold(name) == COUNT_COLUMN:
            return Counting(name, is_guess=True)
    return one_a_row([name for name in free if could_count(profile.columns[name], profile.rows)])
