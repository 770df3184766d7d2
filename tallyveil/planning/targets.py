"""Accuracy targets as people say them, such as "tract totals within 5", and the queries that can serve them.

A query serves a table if each line is a union of the query's cells. The coarsest one is sought greedily, by attribute.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from tallyveil.engines.forecasts import CONFIDENCE
from tallyveil.errors import ConfigError
from tallyveil.forecast.tables import is_held, planned_tables, totals_of
from tallyveil.runtime.arrays import Sparse, sum_rows
from tallyveil.spec.budget import Query, resolve_query
from tallyveil.spec.domain import Axis, unknown_name
from tallyveil.spec.members import described
from tallyveil.spec.specification import Specification
from tallyveil.spec.tables import Table
from tallyveil.spec.universe import MEMBERS, Universe

FORM = re.compile(
    r"(?P<level>.+) (?P<counts>\S+) within (?:± ?|\+/?- ?)?(?P<distance>\d{1,9}|\d{1,3}(?:,\d{3}){1,2})"
    r"(?:(?:, ?| )(?P<percent>\d+(?:\.\d+)?) ?%(?: of the time)?)?\.?",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Target:
    """An accuracy that a budget must give.

    At least `confidence` of the table's counts in the grouping's areas lie within `distance` of the truth.
    """

    grouping: str
    table: Table
    distance: int
    confidence: float

    def __str__(self) -> str:
        return f"{self.grouping} {self.table.name} within {self.distance}, {100 * self.confidence:g}% of the time"


def read_target(text: str, specification: Specification, groupings: Sequence[str]) -> Target:
    """The target that `text` states for one of the `groupings`. A ConfigError says why one cannot be used."""
    key = f'The target "{text}"'
    if not (parts := FORM.fullmatch(" ".join(text.split()))):
        raise ConfigError(
            f"{key} cannot be read. Give a level, then `totals`, a table or a column, then a whole number: "
            f'"{specification.hierarchy.leaf} totals within 5, 95% of the time".'
        )
    levels = {_folded(name): name for name in groupings}
    if _folded(parts["level"]) not in levels:
        raise unknown_name(key, parts["level"], groupings)
    distance = int(parts["distance"].replace(",", ""))
    confidence = float(parts["percent"]) / 100 if parts["percent"] else CONFIDENCE
    if distance < 1:
        raise ConfigError(f"{key} asks for exact counts, which no budget gives. Allow 1 or more.")
    if not 0.5 <= confidence <= 0.99991:
        raise ConfigError(f"{key} must hold from 50% to 99.99% of the time. No budget makes it certain.")
    grouping, table = levels[_folded(parts["level"])], _table(key, parts["counts"], specification)
    if table.universe == MEMBERS.name:
        raise ConfigError(
            f"{key} is for persons by their household, whose error is not predicted. Set it on the queries that they "
            f"follow from: {described(specification.sources.get(table, ()))}."
        )
    if table.depth < specification.hierarchy.depth_needed(grouping):
        raise ConfigError(
            f"{key} is for counts that are published only down to {specification.hierarchy.names[table.depth]}. "
            "Name that level or a higher one, or change the table's `down_to`."
        )
    if is_held(specification, table, grouping):
        raise ConfigError(
            f"{key} is for counts that the earlier release settles. No budget changes them, so remove it."
        )
    return Target(grouping, table, distance, confidence)


def _table(key: str, name: str, specification: Specification) -> Table:
    """The table called `name`, or the column so called as a table of one line. `key` starts the error message."""
    totals, wanted = totals_of(specification), name.casefold()
    tables = planned_tables(specification)
    for table in (*tables, *specification.tables):
        if table.name.casefold() == wanted:
            return table
    for table in specification.tables:
        for line in table.lines:
            if line.column.casefold() == wanted:
                return replace(table, name=line.column, lines=(line,))
    if wanted == "total":
        return totals
    raise unknown_name(key, name, [table.name for table in tables])


def _folded(name: str) -> str:
    return name.casefold().replace(" ", "_")


def coarsest_query(universe: Universe, tables: Sequence[Table]) -> Query:
    """A small marginal whose answers add up to every line: each attribute is dropped or recoded if it can be."""
    domain = universe.domain
    lines = sp.hstack([table.matrix for table in tables], format="csr")[np.flatnonzero(universe.allowed)]
    axes = [axis.name for axis in domain.attributes]
    for attribute in domain.attributes:
        others = [name for name in axes if name != attribute.name]
        recodes = sorted((a for a in domain.recodes if a.attribute == attribute.name), key=lambda a: len(a.values))
        choices = [others, *([*others, recode.name] for recode in recodes)]
        axes = next((choice for choice in choices if _adds_up(universe, choice, lines)), axes)
    return resolve_query("tables", "*".join(axes) or "total", domain)


def _adds_up(universe: Universe, axes: list[str], lines: Sparse) -> bool:
    """Whether each line takes an answer's possible cells whole or not at all, and no cell that is left out.

    The answers are those of the marginal on `axes`. `lines` is 0/1, possible cells by lines.
    """
    answer, size = universe.domain.marginal(axes)
    answer = answer[universe.allowed]
    taken = sum_rows(lines, answer, size).tocoo()
    cells = np.bincount(answer[answer >= 0], minlength=size)
    return bool(taken.sum() == lines.sum() and (taken.data == cells[taken.row]).all())


def is_known(universe: Universe, axes: Sequence[Axis], depth: int) -> bool:
    """Whether a programme's marginal of these axes is an invariant total, or is held from an earlier release."""
    if not axes and universe.total_depth is not None and depth <= universe.total_depth:
        return True
    return any(marginal.depth >= depth and marginal.settles(axes) for marginal in universe.held)
