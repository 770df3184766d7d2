"""Accuracy targets, as people say them: "tract totals within 5, 95% of the time"."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tallyveil.errors import ConfigError
from tallyveil.forecast.tables import CONFIDENCE, is_held, planned_tables, totals_of
from tallyveil.spec.domain import unknown_name
from tallyveil.spec.members import described
from tallyveil.spec.specification import Specification
from tallyveil.spec.tables import Table
from tallyveil.spec.universe import MEMBERS

FORM = re.compile(
    r"(?P<level>.+) (?P<counts>\S+) within (?:± ?|\+/?- ?)?(?P<distance>\d{1,9}|\d{1,3}(?:,\d{3}){1,2})"
    r"(?:(?:, ?| )(?P<percent>\d+(?:\.\d+)?) ?%(?: of the time)?)?\.?",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Target:
    """At least `confidence` of the table's counts in the grouping's areas lie within `distance` of the truth."""

    grouping: str
    table: Table
    distance: int
    confidence: float

    def __str__(self) -> str:
        return f"{self.grouping} {self.table.name} within {self.distance}, {100 * self.confidence:g}% of the time"


def read_target(text: str, specification: Specification, groupings: Sequence[str]) -> Target:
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
