"""Find rows that are totals of other rows, by arithmetic. Their people would count twice."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

import duckdb

from tallyveil import sql
from tallyveil.inputs.faults import EXAMPLES
from tallyveil.inputs.layouts import BLANKS_KEPT, layout_of
from tallyveil.spec.domain import Axis
from tallyveil.spec.hierarchy import Hierarchy
from tallyveil.spec.universe import Universe

# Equal sums count as totals from this many people, and from these odds against chance. A blank needs no odds.
FEWEST_PEOPLE, LEAST_ODDS = 20, 100
BLANK = "-1"
# Each count may have been rounded on its own to the counts' common factor, or perturbed by a few times as much.
ROUNDINGS = (1, 4)


@dataclass(frozen=True)
class Total:
    """`name` is the attribute or the level. `column` may be shown, and `value` may be an area's id.

    A sum that does not hold exactly and `everywhere` may be a total that was rounded, or that lacks some parts.
    """

    name: str
    column: str
    value: str
    places: int
    origins: list[int]
    everywhere: bool


@dataclass(frozen=True)
class View:
    """In SQL: a row's value, and what it shares with the rows that it may be the total of."""

    value: str
    peers: str
    axis: Axis | None = None

    @property
    def of_areas(self) -> bool:
        return self.axis is None


def find_totals(
    database: duckdb.DuckDBPyConnection,
    hierarchy: Hierarchy,
    universe: Universe,
    pieces: list[Path],
    known: Collection[str],
    base: int,
) -> list[Total]:
    """Find the values and areas whose counts are sums of the others'.

    `known` names the attributes and levels that are declared to have no totals. Every count is a multiple of `base`.
    """
    views = [
        view for view in _views(hierarchy, universe) if (view.axis.name if view.axis else hierarchy.leaf) not in known
    ]
    steps = [0, *(base * times for times in ROUNDINGS)]
    text = sql.query("input_totals", views=views, pieces=pieces, steps=steps, examples=EXAMPLES)
    rows = database.execute(text).fetchall() if views else []
    found: dict[tuple[str, str], Total] = {}
    for number, value, everywhere, people, others, evidence, places, origins in rows:
        if axis := views[number].axis:
            name, blank = axis.name, value == BLANK
            value = "" if blank else axis.values[int(value)]
            column = f"{axis.column}, " + ("where it is blank" if blank else f'the value "{value}"')
        else:
            name, blank, column = hierarchy.leaf, False, f"{hierarchy.code or hierarchy.columns[-1]}, an area"
        unlikely = others > 1 and evidence >= math.log(LEAST_ODDS)
        if people >= FEWEST_PEOPLE and (unlikely or (blank and everywhere)):
            found.setdefault((name, value), Total(name, column, value, places, origins, everywhere))
    return list(found.values())


def _views(hierarchy: Hierarchy, universe: Universe) -> Iterator[View]:
    """The ways in which a row could be a total.

    A value may be a total in every cell, or only on a margin. A leaf may be that of its siblings, or of all.
    """
    layout, shape = layout_of(universe), universe.domain.shape
    for at, axis in enumerate(universe.domain.attributes):
        others, value = (
            layout.record(without=at),
            f"coalesce({layout.stated.get(axis.name, layout.position(at))}, {BLANK})",
        )
        yield View(
            value,
            f"leaf || ':' || {others} || ':' || (blanks & ~(1::BIGINT << {min(at, BLANKS_KEPT)}))",
            axis,
        )
        if len(shape) > 1:
            yield View(value, "leaf", axis)
    for depth in sorted({0, hierarchy.leaf_depth - 1}):
        yield View("leaf", f"leaves.level{depth} || ':' || {layout.record()}")
