"""Two older protections, for comparison only.

The cell key method looks up a count's change by the sum of its records' keys. In swapping, pairs of like households
exchange their leaves, and are then counted exactly.
"""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import logsumexp, softmax

from tallyveil.risk.lines import Counts, Lines
from tallyveil.runtime.arrays import Floats, Ints
from tallyveil.spec.cells import Records

# The method's D and V.
LARGEST_CHANGE, VARIANCE = 2, 1.08
# Keys are whole numbers below this, standing for fractions of it, so that their sums are exact.
KEYS = 1 << 32
# So many times are those without a partner shuffled within an area, before they look in the area above it.
SHUFFLES = 20


def change_table(largest: int = LARGEST_CHANGE, variance: float = VARIANCE) -> Floats:
    """The chance of each change from -largest to largest, for each count up to `largest`, which serves all above it.

    A row has the most entropy with mean 0, variance at most `variance` and no negative result. Zero stays zero.
    """
    table = np.zeros((largest + 1, 2 * largest + 1))
    table[0, largest] = 1
    for count in range(1, largest + 1):
        table[count, largest - count :] = _most_entropy(np.arange(-count, largest + 1), variance)
    return table


def _most_entropy(changes: Ints, variance: float) -> Floats:
    """The chances of these changes that have the most entropy, with mean 0 and at most this variance V.

    By the dual, p(x) is in proportion to exp(a x + b (V - x^2)), for the a and b >= 0 that minimise their sum.
    """
    features = np.column_stack([changes, variance - changes**2])

    def dual(multipliers: Floats) -> tuple[float, Floats]:
        return logsumexp(features @ multipliers), softmax(features @ multipliers) @ features

    best = minimize(dual, np.zeros(2), jac=True, bounds=[(None, None), (0, None)], options={"ftol": 0, "gtol": 1e-10})
    return np.asarray(softmax(features @ best.x))


def perturbed(lines: Lines, records: Records, ancestors: Ints, random: np.random.Generator) -> Counts:
    """Count under cell keys. Each line is changed on its own, and lines that hold the same persons change alike."""
    keyed = replace(records, count=random.integers(0, KEYS, len(records.area)))
    bounds = change_table().cumsum(axis=1)[:, :-1] * KEYS
    counts = lines.count(records, ancestors)
    for level, keys in zip(counts, lines.count(keyed, ancestors), strict=True):
        filled = level > 0
        passed = bounds[np.minimum(level[filled], LARGEST_CHANGE)] <= keys[filled, None] % KEYS
        level[filled] += passed.sum(axis=1) - LARGEST_CHANGE
    return counts


def swapped(
    records: Records, ancestors: Ints, types: int, share: float, random: np.random.Generator
) -> tuple[Records, float]:
    """The records in their new leaves, and the share of households that moved. Without homes, persons are swapped.

    Partners have the same size and residence type, so every area keeps its population and its invariants.
    """
    home = np.arange(len(records.area)) if records.home is None else records.home
    inside = np.flatnonzero(home >= 0)
    ids = records.area[inside] * (home.max(initial=0) + 1) + home[inside]
    _, first, household, sizes = np.unique(ids, return_index=True, return_inverse=True, return_counts=True)
    leaf, kind = records.area[inside[first]], records.values[inside[first], 0] * (types > 1)
    chosen = random.permutation(len(leaf))[: round(share * len(leaf))]
    new_leaf, area = leaf[_partners(leaf, sizes * types + kind, chosen, ancestors, random)], records.area.copy()
    area[inside] = new_leaf[household]
    return replace(records, area=area), np.count_nonzero(new_leaf != leaf) / max(len(leaf), 1)


def _partners(leaf: Ints, sort: Ints, waiting: Ints, ancestors: Ints, random: np.random.Generator) -> Ints:
    """Pair each waiting household with one of its sort in another leaf, as near as can be, or else with itself."""
    partner = np.arange(len(leaf))
    for areas in [*ancestors.T[-2::-1], np.zeros(len(ancestors), np.int64)]:
        group = sort * len(ancestors) + areas[leaf]
        for _ in range(SHUFFLES):
            waiting = waiting[np.lexsort([random.random(len(waiting)), group[waiting]])]
            place = np.arange(len(waiting)) - np.searchsorted(group[waiting], group[waiting])
            left = np.flatnonzero(place[:-1] % 2 == 0)
            one, other = waiting[left], waiting[left + 1]
            fit = (group[one] == group[other]) & (leaf[one] != leaf[other])
            partner[one[fit]], partner[other[fit]] = other[fit], one[fit]
            waiting = waiting[partner[waiting] == waiting]
    return partner
