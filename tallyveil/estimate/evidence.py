"""What is known of a cube's areas: each query's answers y, with the weights w = 1 / variance that the fit gives them.

They are first the measurements themselves. The default estimator replaces them with pooled estimates.
"""

from dataclasses import dataclass
from functools import cache
from itertools import groupby
from operator import attrgetter
from pathlib import Path

import numpy as np

from tallyveil.estimate.pool.passes import LEAST_VARIANCE
from tallyveil.geography.tree import Partition, Tree
from tallyveil.measure.files import file_name, stream_answers
from tallyveil.runtime.arrays import Floats, Ints
from tallyveil.spec.budget import Query
from tallyveil.spec.specification import Specification
from tallyveil.spec.universe import Universe


@dataclass(frozen=True, eq=False)
class Marginals:
    """Some queries' answers, laid end to end. `answer[q, cell]` is where the cell counts in query q, or -1."""

    queries: tuple[Query, ...]
    answer: Ints
    starts: Ints

    @property
    def total(self) -> int | None:
        """The number of the query that is the total, if there is one."""
        return next((q for q, query in enumerate(self.queries) if query.name == "total"), None)


@cache
def marginals_of(universe: Universe) -> Marginals:
    """Every query but `detailed` that any level measures. Query q's answers begin at `starts[q]`."""
    levels = universe.budget.query_shares if universe.budget else ()
    named = {query.name: query for shares in levels for query, _ in shares if query.name != "detailed"}
    queries = tuple(named[name] for name in sorted(named))
    answer, starts = np.empty((len(queries), universe.domain.size), np.int64), [0]
    for q, query in enumerate(queries):
        index, size = universe.domain.marginal(query.axes)
        answer[q] = np.where(index < 0, -1, index + starts[-1])
        starts.append(starts[-1] + size)
    return Marginals(queries, answer, np.array(starts))


@dataclass(frozen=True, eq=False)
class Evidence:
    """A partition's answers and weights: `sums` for the margins, `cells` for `detailed`. Unmeasured ones weigh zero.

    Cells are kept only for the residence types that an area has: `row_of[area, type]` is their row in `cells`, or -1.
    `sums` is areas by the answers of `marginals`, and `sum_weight` areas by its queries. `cell_weight` is by row.
    In a series, `gains` multiply those weights for each single one of the `sums` and of the `cells`.
    """

    marginals: Marginals
    sums: Floats
    sum_weight: Floats
    row_of: Ints
    cells: Floats
    cell_weight: Floats
    gains: tuple[Floats, Floats] | None = None


def weights_at(specification: Specification, universe: Universe, depth: int, chain: int) -> Floats:
    """The weights that an area's measurements will have: for each margin, and then for `detailed`."""
    spending = universe.budget.spending(depth, chain) if universe.budget and chain else []
    variances = {query.name: specification.noise(universe, query, amount).variance for query, amount in spending}
    names = [*(query.name for query in marginals_of(universe).queries), "detailed"]
    return _weights(np.array([variances.get(name, np.inf) for name in names]))


def cell_rows(tree: Tree, depth: int, areas: range) -> Ints:
    """`Evidence.row_of` for some areas: the types that they have, numbered in order."""
    present = tree.types_present(depth, areas)
    return np.where(present, np.cumsum(present).reshape(present.shape) - 1, -1)


def measured_evidence(universe: Universe, tree: Tree, partition: Partition, measurements: Path) -> Evidence:
    """Read each area's own measurements. An only child has none, so its weights stay zero.

    A query's answers come in pieces, in order of area. `done` and `filled` count the areas and rows of cells read.
    """
    marginals = marginals_of(universe)
    measured, row_of = (
        tree.chains(partition.depth, partition.areas) > 0,
        cell_rows(tree, partition.depth, partition.areas),
    )
    area_of_row = np.nonzero(row_of >= 0)[0]
    evidence = Evidence(
        marginals,
        np.zeros((len(row_of), marginals.starts[-1])),
        np.zeros((len(row_of), len(marginals.queries))),
        row_of,
        np.zeros((len(area_of_row), universe.cells_per_type)),
        np.zeros(len(area_of_row)),
    )
    if not universe.budget or not measured.any():
        return evidence
    rows, measured_rows = np.flatnonzero(measured), np.flatnonzero(measured[area_of_row])
    columns, weight = {query.name: q for q, query in enumerate(marginals.queries)}, np.zeros(len(row_of))
    for query, pieces in groupby(stream_answers(measurements / file_name(universe, partition)), attrgetter("query")):
        done = filled = 0
        for piece in pieces:
            areas = rows[done : (done := done + len(piece.variance))]
            if query == "detailed":
                cells = piece.values.reshape(-1, universe.cells_per_type)
                evidence.cells[measured_rows[filled : (filled := filled + len(cells))]] = cells
                weight[areas] = _weights(piece.variance)
            else:
                q = columns[query]
                answers = slice(*marginals.starts[q : q + 2])
                evidence.sums[areas, answers] = piece.values.reshape(len(areas), -1)
                evidence.sum_weight[areas, q] = _weights(piece.variance)
        if done != len(rows) or filled != len(measured_rows) * (query == "detailed"):
            raise ValueError(f"the measurements of {query} are not those of the partition's areas")
    evidence.cell_weight[:] = weight[area_of_row]
    return evidence


def _weights(variance: Floats) -> Floats:
    return 1 / np.maximum(variance, LEAST_VARIANCE)
