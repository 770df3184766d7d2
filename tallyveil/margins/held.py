"""The errors of counts that an extension repeats. They are the earlier release's own, wherever it has stored them.

Otherwise only the earlier budgets are known. A line's noise s is that of every earlier query that gives it, pooled over
the area's own level and those below. A count p is taken to have been expected within a variance of
CLUMPING (p + 1/2) + (VARIATION p)^2, and the two are combined as independent estimates.
"""

from functools import lru_cache

import numpy as np

from tallyveil.geography.tree import Tree
from tallyveil.margins.ends import Errors
from tallyveil.margins.lines import EXACT
from tallyveil.margins.subjects import Subject, subjects_of
from tallyveil.runtime.arrays import Floats, Ints
from tallyveil.spec.cells import Marginal
from tallyveil.spec.domain import key_of
from tallyveil.spec.specification import Specification
from tallyveil.spec.tables import Table

# Larger values widen the intervals of small counts, and of large ones.
CLUMPING, VARIATION = 1.5, 0.25
# The mean of a count that is published as 0, over its variance.
MISSED = 0.3


@lru_cache(maxsize=256)
def repeated_lines(specification: Specification, subject: Subject, depth: int) -> Ints:
    """Two rows: the subject's lines that the earlier release has errors for at this depth, and their places there."""
    earlier, name = specification.earlier, subject.table.universe
    before = subjects_of(earlier, name).at(depth) if earlier and any(u.name == name for u in earlier.counted) else []
    places = {
        key_of(line.box): at for each in reversed(before) for at, line in enumerate(each.extended.lines, each.start)
    }
    keys = enumerate(key_of(line.box) for line in subject.extended.lines)
    return np.array([(at, places[key]) for at, key in keys if key in places], np.int64).T


def held_errors(specification: Specification, tree: Tree, table: Table, depth: int, counts: Floats | Ints) -> Errors:
    """`counts` is some areas at `depth` by the table's lines."""
    sizes = tuple(tree.size(level) for level in range(len(tree.cuts)))
    precision = _precisions(specification, table, sizes)[depth]
    variance = (precision < 1 / EXACT[specification.mechanism]) / (
        precision + 1 / (CLUMPING * (counts + 0.5) + (VARIATION * counts) ** 2)
    )
    return Errors(-MISSED * variance * (counts < 0.5), variance)


@lru_cache(maxsize=256)
def _precisions(specification: Specification, table: Table, sizes: tuple[int, ...]) -> Floats:
    """Levels by lines: 1 / s in an area with the level's mean number of children. An invariant has a huge one."""
    found, terms = np.zeros((len(sizes) + 1, len(table.lines))), dict[tuple[str, ...], Floats]()
    for depth in reversed(range(len(sizes))):
        found[depth] = found[depth + 1] * sizes[depth] / sizes[min(depth + 1, len(sizes) - 1)]
        for earlier in specification.chain[:-1]:
            for universe in (each for each in earlier.universes if each.name == table.universe and each.budget):
                for query, amount in universe.budget.spending(depth, 1) if universe.budget else ():
                    if query.axes not in terms:
                        terms[query.axes] = _terms(
                            Marginal(tuple(map(universe.domain.axes.__getitem__, query.axes))), table
                        )
                    found[depth] += 1 / (terms[query.axes] * earlier.noise(universe, query, amount).variance)
    universe = specification.universe(table.universe)
    by_type = {axis.name for axis in universe.domain.attributes[: universe.types > 1 and universe.total_depth is None]}
    if universe.invariant_depth is not None:
        found[: universe.invariant_depth + 1, [line.box.keys() <= by_type for line in table.lines]] = 1e9
    return found


def _terms(query: Marginal, table: Table) -> Floats:
    """How many of a query's answers add up to each line: infinitely many where none do."""
    return np.array(
        [max(len(query.cells(line.box)), 1e-9) if query.tells(line.box) else np.inf for line in table.lines]
    )
