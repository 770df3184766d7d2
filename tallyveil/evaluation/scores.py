"""Score a batch of areas: the sums from which its errors, zeros, groups and impossible areas follow."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tallyveil.evaluation.coverage import score_intervals
from tallyveil.evaluation.pairing import Pairing, Pairs
from tallyveil.evaluation.scope import cells_within, inner_lines, marginals_at, queries_at, tables_at
from tallyveil.evaluation.sums import SIZES, Sums
from tallyveil.outputs.layout import SUMMARY
from tallyveil.runtime.arrays import Bools, Floats, Ints, Sparse, indicator
from tallyveil.spec.domain import Box, meet
from tallyveil.spec.specification import Specification

# A group's standing in a leaf, by its true share: over a half; over nothing, up to a tenth; nothing.
STANDINGS = ("majority", "small_minority", "absent")
ZEROS = ("empty_leaves_filled", "zero_cells_filled", "inhabited_leaves_emptied", "other_cells_emptied")
ZEROS_IN_TABLES = ("zero_table_cells_filled", "other_table_cells_emptied")


@dataclass(frozen=True, eq=False)
class ScoreJob:
    """One part's leaves, or else a whole level. `totals` is the sum of the level's stored rows."""

    pairing: Pairing
    level: str
    part: int | None
    totals: Sparse
    children: Box | None


def score(job: ScoreJob) -> Sums:
    pairing, specification, sums = job.pairing, job.pairing.specification, Sums()
    persons = specification.persons
    name = SUMMARY if job.part is None else pairing.release.paths[job.part].name
    for pairs in pairing.larger(job.level) if job.part is None else [pairing.leaves(job.part)]:
        if not len(pairs.ids):
            continue
        size = None if job.part is None else np.digitize(persons.headcounts(pairs.true["persons"]), SIZES) - 1
        _errors(specification, pairs, sums)
        _segregation(specification, pairs, pairing.split(job.totals), sums)
        if job.level in pairing.release.groupings:
            score_intervals(specification, pairs, size, pairing.release, name, sums)
        if size is not None:
            _sizes(persons.headcounts(pairs.published["persons"] - pairs.true["persons"]), size, sums)
            _zeros(specification, pairs, sums)
            _groups(specification, pairs, sums)
            for side, counts in (("true", pairs.true), ("published", pairs.published)):
                for rule, broken in _impossible(specification, counts, job.children):
                    sums.add(("impossible", rule, side), [broken.sum()])
            _invariant_units(specification, pairs, sums)
    return sums


def _errors(specification: Specification, pairs: Pairs, sums: Sums) -> None:
    errors = {name: pairs.published[name] - true for name, true in pairs.true.items()}
    persons, level = specification.persons, pairs.level
    total, cells = persons.headcounts(errors["persons"]).astype(float), math.nan
    queries = {universe.name: queries_at(specification, universe, level) for universe in specification.universes}
    if "detailed" in queries["persons"]:
        pooled = indicator(np.arange(persons.width) % persons.cells_per_type, persons.cells_per_type)
        cells = abs(errors["persons"] @ pooled).sum()
    sums.add(("level", level), [len(total), np.abs(total).sum(), total.sum(), total @ total, cells])
    for universe in specification.universes:
        for name, answers in queries[universe.name].items():
            sums.add(("query", level, universe.name, name), [abs(errors[universe.name] @ answers).sum()])
    for table in specification.tables_at(level):
        error, inner = errors[table.universe], inner_lines(table)
        of_a_cell = abs(error @ inner).sum() / max(inner.shape[1], 1)
        sums.add(("table", level, table.name), [abs(error @ table.matrix).sum(), of_a_cell])


def _sizes(error: Ints, size: Ints, sums: Sums) -> None:
    for size_class in np.unique(size).tolist():
        chosen = error[size == size_class].astype(float)
        sums.add(("size", size_class), [len(chosen), chosen.sum(), chosen @ chosen, np.abs(chosen).sum()])


def _zeros(specification: Specification, pairs: Pairs, sums: Sums) -> None:
    """For each kind of count: how many there are, and how many of them the release puts on the other side of zero."""
    persons, units = specification.persons, specification.units
    present = np.ones((len(pairs.ids), 1), bool)
    if units:
        present = (pairs.true["units"] @ indicator(units.type_of_cell, units.types)).toarray() > 0
    mixes, leaves = np.unique(present, axis=0, return_counts=True)

    def count(filled: str, emptied: str, lines: Sparse, possible: int | None = None) -> None:
        true, published = pairs.true["persons"] @ lines > 0, pairs.published["persons"] @ lines > 0
        if possible is None:
            possible = (((lines.T @ persons.cells.open_to) @ mixes.T > 0) @ leaves).sum()
        both = true.multiply(published).sum()
        sums.add(("zeros", filled), [possible - true.sum(), published.sum() - both])
        sums.add(("zeros", emptied), [true.sum(), true.sum() - both])

    queries = queries_at(specification, persons, pairs.level)
    count("empty_leaves_filled", "inhabited_leaves_emptied", queries["total"], len(pairs.ids))
    if "detailed" in queries:
        count("zero_cells_filled", "other_cells_emptied", queries["detailed"])
    for table in tables_at(specification, persons, pairs.level):
        count(*ZEROS_IN_TABLES, inner_lines(table))


def _groups(specification: Specification, pairs: Pairs, sums: Sums) -> None:
    """For each line of a table and each standing: the leaves, their true count, and the sum of their errors."""
    true, error = pairs.true["persons"], pairs.published["persons"] - pairs.true["persons"]
    people = specification.persons.headcounts(true)
    for table in tables_at(specification, specification.persons, pairs.level):
        counts, errors, lines = (true @ table.matrix).tocoo(), error @ table.matrix, len(table.lines)
        where = counts.row, counts.col
        values = np.array([np.ones(counts.nnz), counts.data, errors[where] if counts.nnz else []])

        def by_line(chosen: Any, values: Floats = values, line: Ints = counts.col, lines: int = lines) -> Floats:
            return np.array([np.bincount(line[chosen], value[chosen], lines) for value in values], float)

        everywhere = np.array([np.full(lines, len(people)), counts.sum(axis=0), errors.sum(axis=0)])
        sums.add(("group", table.name, "majority"), by_line(2 * counts.data > people[counts.row]))
        sums.add(("group", table.name, "small_minority"), by_line(10 * counts.data <= people[counts.row]))
        sums.add(("group", table.name, "absent"), everywhere - by_line(slice(None)))


def _segregation(
    specification: Specification, pairs: Pairs, totals: tuple[dict[str, Sparse], dict[str, Sparse]], sums: Sums
) -> None:
    """The terms |g/G - (n - g)/(N - G)| / 2 of each line's dissimilarity index, for a group of g among n people."""
    persons = specification.persons
    for side, counts, whole in zip(("true", "published"), (pairs.true, pairs.published), totals, strict=True):
        people, everyone = persons.headcounts(counts["persons"]), persons.headcounts(whole["persons"])[0]
        for table in tables_at(specification, persons, pairs.level):
            group, entries = (whole["persons"] @ table.matrix).toarray()[0], (counts["persons"] @ table.matrix).tocoo()
            if (side, pairs.level) == ("true", specification.hierarchy.root):
                sums.add(("population", table.name), group)
            group = np.where((group > 0) & (group < everyone), group, np.nan)
            others = (everyone - group)[entries.col]
            # Start from the terms as if the group were absent everywhere, so that only its entries are visited.
            terms = (
                np.abs(entries.data / group[entries.col] - (people[entries.row] - entries.data) / others)
                - people[entries.row] / others
            )
            index = people.sum() / (everyone - group) + np.bincount(entries.col, terms, len(group))
            sums.add(("dissimilarity", pairs.level, table.name, side), index / 2)


def _impossible(
    specification: Specification, counts: dict[str, Sparse], children: Box | None
) -> Iterator[tuple[str, Bools]]:
    residence, units, persons = specification.residence, specification.units, counts["persons"]
    universe, home = specification.persons, dict[str, frozenset[int]]()
    residents = universe.headcounts(persons)
    if residence and units and residence.occupied is not None:
        kind = units.type_of_cell[residence.occupied][0]
        home |= universe.domain.attributes[0].box([kind]) if universe.types > 1 else {}
        residents, occupied = persons @ (universe.type_of_cell == kind), counts["units"] @ residence.occupied
        yield "occupancy", (occupied > residents) | (residents > residence.capacity(occupied, kind))
    if children is not None:
        young = cells_within(marginals_at(specification, universe, specification.hierarchy.leaf), meet(home, children))
        if young is not None:
            yield "children_only", (persons[:, young].sum(axis=1) == residents) & (residents > 0)


def _invariant_units(specification: Specification, pairs: Pairs, sums: Sums) -> None:
    if units := specification.units:
        moved = (pairs.published["units"] - pairs.true["units"]) @ indicator(units.type_of_cell, units.types)
        sums.add(("units_moved",), [abs(moved).sum()])
