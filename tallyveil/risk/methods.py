"""Protect one territory's tables in each of the ways, and score them alike: error, additivity and disclosure."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import scipy.sparse as sp

from tallyveil.evaluation.scope import inner_lines
from tallyveil.risk.lines import Counts, Lines
from tallyveil.risk.linking import AttackGoal, Guesses, Linker, Score
from tallyveil.risk.rebuilding import rebuild
from tallyveil.risk.rivals import perturbed, swapped
from tallyveil.risk.territory import Territory
from tallyveil.runtime.arrays import Ints, Sparse, sum_rows
from tallyveil.runtime.workers import Progress
from tallyveil.spec.specification import Specification
from tallyveil.spec.tables import Table


@dataclass(frozen=True)
class Error:
    """The mean absolute error of a table's cell: of any, of one that is truly above zero, and by level."""

    cell: float | None
    filled_cell: float | None
    levels: dict[str, float | None]


@dataclass(frozen=True)
class Additivity:
    """How many tables do not add up. Each area's copy of a table counts as one.

    It fails `within` if a total is not the sum of its cells, and `across` if it is not the sum of its children's.
    """

    tables: int
    failing: int
    within: int
    across: int


def error_of(lines: Lines, counts: Counts, true: Counts, levels: Sequence[str]) -> Error:
    sums = np.zeros((len(levels), 4))
    for depth, row in enumerate(sums):
        for table in lines.tables_at(depth):
            cells = lines.cells[table][_structure(table)[0]]
            errors, filled = abs(counts[depth][:, cells] - true[depth][:, cells]), true[depth][:, cells] > 0
            row += errors.sum(), errors.size, errors[filled].sum(), filled.sum()
    by_level = {level: _mean(*row[:2]) for level, row in zip(levels, sums, strict=True)}
    return Error(_mean(*sums.sum(axis=0)[:2]), _mean(*sums.sum(axis=0)[2:]), by_level)


def additivity_of(lines: Lines, counts: Counts, ancestors: Ints) -> Additivity:
    found = np.zeros(4, np.int64)
    for depth, level in enumerate(counts):
        for table in lines.tables_at(depth):
            cells = lines.cells[table]
            within, across = (level[:, cells] @ _structure(table)[1]).any(axis=1), np.zeros(len(level), bool)
            if table in lines.tables_at(depth + 1):
                parents = ancestors[np.unique(ancestors[:, depth + 1], return_index=True)[1], depth]
                across = (sum_rows(counts[depth + 1][:, cells], parents, len(level)) != level[:, cells]).any(axis=1)
            found += len(level), (within | across).sum(), within.sum(), across.sum()
    return Additivity(*found.tolist())


@lru_cache(maxsize=512)
def _structure(table: Table) -> tuple[Ints, Sparse]:
    """The lines that are the table's cells. And lines by sums that must be 0: each total less its cells."""
    inner, sizes = inner_lines(table), table.matrix.sum(axis=0)
    shared = (inner.T @ table.matrix).tocoo()
    inside = shared.data == inner.sum(axis=0)[shared.row]
    cell, line = shared.row[inside], shared.col[inside]
    own, same = np.zeros(inner.shape[1], np.int64), shared.data[inside] == sizes[line]
    own[cell[same]] = line[same]
    parts = sp.csr_array((np.ones(len(cell), np.int64), (own[cell], line)), shape=(len(sizes), len(sizes)))
    sums = parts - sp.eye_array(len(sizes), dtype=np.int64)
    return own, sums[:, np.flatnonzero((abs(table.matrix @ sums).sum(axis=0) == 0) & (sizes > 0))]


def _mean(total: float, count: float) -> float | None:
    return float(total / count) if count else None


@dataclass(frozen=True)
class MethodResult:
    """One method's figures. `misfit` is the share of its counts above zero that the rebuilt records do not give."""

    error: Error
    additivity: Additivity
    misfit: float
    scores: dict[str, Score]


@dataclass(frozen=True)
class Comparison:
    """Every method's figures. `microdata` scores the release's own records, which need no rebuilding."""

    share_swapped: float
    guesses: dict[str, Guesses]
    methods: dict[str, MethodResult]
    microdata: dict[str, Score]


def compare_methods(
    specification: Specification,
    territory: Territory,
    question: AttackGoal,
    swap_share: float,
    random: np.random.Generator,
    progress: Progress,
) -> Comparison:
    lines, ancestors, true = territory.lines, territory.ancestors, territory.true
    linker, exact = Linker(specification.persons.domain, question, true), lines.count(true, ancestors)
    moved, share_swapped = swapped(true, ancestors, specification.persons.types, swap_share, random)
    methods: dict[str, Callable[[], Counts]] = {
        "unprotected": lambda: exact,
        "swapping": lambda: lines.count(moved, ancestors),
        "cell_key": lambda: perturbed(lines, true, ancestors, random),
        "tallyveil": lambda: lines.count(territory.released, ancestors),
    }
    outcomes: dict[str, MethodResult] = {}
    for name, protect in methods.items():
        progress("rebuild the records", len(outcomes), len(methods))
        counts = protect()
        found = rebuild(lines, counts, ancestors, random)
        outcomes[name] = MethodResult(
            error_of(lines, counts, exact, specification.hierarchy.names[lines.top :]),
            additivity_of(lines, counts, ancestors),
            _misfit(counts, lines.count(found, ancestors)),
            linker.score(found),
        )
    progress("rebuild the records", len(methods), len(methods))
    return Comparison(share_swapped, linker.guesses(), outcomes, linker.score(territory.released))


def _misfit(counts: Counts, rebuilt: Counts) -> float:
    missed = sum(np.count_nonzero(level[level != other]) for level, other in zip(counts, rebuilt, strict=True))
    return float(missed / max(sum(map(np.count_nonzero, counts)), 1))
