"""Controlled rounding (Cox and Ernst 1982): every cell and nested sum of a fit goes to its floor or ceiling.

Each child's cells and nested sums form a tree. A node with the fractional part f becomes floor + up, with up in {0, 1}.

    minimise    sum of TIER^(the tiers below the node) (1 - 2 f) up
    subject to  each node being the sum of those under it, and the children's cells adding to the parent's

The term 1 - 2 f is the change in absolute distance from the fit.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from tallyveil.estimate.solve.family import Family
from tallyveil.runtime.arrays import Bools, Floats, Ints
from tallyveil.runtime.compiled import compiled
from tallyveil.spec.universe import Universe

# Costs are whole multiples of 1 / STEPS, so that optimality is exact, and a tier of sums weighs TIER times the next.
# More of either follows the fit more closely, and lengthens the search for the cheapest flow.
STEPS, TIER = 1024, 16
# Whole measurements make many fractions equal. Up to so many steps of cost keep ties from favouring the first child.
SCATTER = 8
SNAP = 1e-7  # a fitted value so near a whole number is that number


@dataclass(frozen=True, eq=False)
class Rounding:
    """One rounding, as children by nodes, with the cells last. A node that is not `free` is whole, and stays so.

    `cost` is that of going up from the `floor`. A choice, `up`, is a mask of the same shape.
    """

    family: Family
    above: Ints  # each node's parent node; -1 for the total
    floor: Ints
    free: Bools
    cost: Ints

    @property
    def first_cell(self) -> int:
        return len(self.above) - len(self.family.classes)

    def counts(self, up: Bools) -> Ints:
        return self.floor[:, self.first_cell :] + up[:, self.first_cell :]

    def cost_of(self, up: Bools) -> int:
        return int(self.cost[up].sum())


@cache
def nesting(universe: Universe) -> Ints:
    """Tiers by cells: each cell's group, plus 1, on the axes of `rounding_order` below the residence type.

    A last tier that would repeat the cells is left out.
    """
    domain = universe.domain
    names = [name for name in universe.rounding_order if universe.types == 1 or domain.position(name)]
    codes = np.array([domain.codes(name) + 1 for name in names], np.int64).reshape(len(names), domain.size)
    if len(codes) and np.unique(np.vstack([universe.type_of_cell, codes]), axis=1).shape[1] == domain.size:
        codes = codes[:-1]
    return codes[:4]  # more would overflow the solver's precision


def build_rounding(family: Family, fitted: Floats, codes: Ints) -> Rounding:
    """The rounding of a family's fit. `codes` is `nesting` at the family's cells."""
    above, tier, classes = _nodes(family.classes, np.ascontiguousarray(codes))
    limits = family.limits
    total = limits.total if limits.total is not None else np.zeros(0, np.int64)
    return Rounding(family, above, *_choices(fitted, above, tier, classes, limits.low, limits.high, total))


@compiled
def _nodes(classes: Ints, codes: Ints) -> tuple[Ints, Ints, Ints]:
    """Each node's parent and tier, and the class of each node in tier 1.

    Tier 0 is the total. Tier 1 splits it by the cells' `classes`, usually residence types, each row of `codes` splits
    the tier before, and the last is the cells in order. `node[c]` is cell c's node in the latest tier.
    """
    m = len(classes)
    size = 1 + m * (len(codes) + 2)
    above, tier, code = np.full(size, -1), np.zeros(size, np.int64), np.zeros(size, np.int64)
    node, count = np.zeros(m, np.int64), 1
    for t in range(1, len(codes) + 3):
        grouping = classes if t == 1 else codes[t - 2] if t < len(codes) + 2 else np.arange(m)
        key = node * (grouping.max() + 1) + grouping if t < len(codes) + 2 else grouping
        last = -1
        for c in np.argsort(key):
            if key[c] != last:
                above[count], tier[count], code[count] = node[c], t, grouping[c]
                count, last = count + 1, key[c]
            node[c] = count - 1
    return above[:count].copy(), tier[:count], code[:count]


@compiled
def _choices(
    fitted: Floats, above: Ints, tier: Ints, classes: Ints, low: Ints, high: Ints, total: Ints
) -> tuple[Ints, Bools, Ints]:
    """Each node's floor, whether it is free, and its cost. Sums are first put on the bounds that they barely miss.

    `fitted` is children by cells, and the next three are from `_nodes`. `low` and `high` are children by classes, and
    `total` is empty unless the children's totals are invariant.
    """
    n, nodes, first_cell = len(fitted), len(above), len(above) - fitted.shape[1]
    floor, cost = np.empty((n, nodes), np.int64), np.zeros((n, nodes), np.int64)
    free, value = np.zeros((n, nodes), np.bool_), np.empty(nodes)
    weight = TIER ** (tier[-1] - tier)
    for i in range(n):
        for g in range(nodes):
            value[g] = fitted[i, g - first_cell] if g >= first_cell else 0.0
        for g in range(nodes - 1, -1, -1):
            amount = max(value[g], 0.0)
            if g:
                value[above[g]] += amount
            if tier[g] == 1:
                amount = min(max(amount, low[i, classes[g]]), high[i, classes[g]])
            elif g == 0 and len(total):
                amount = total[i]
            floor[i, g] = np.floor(amount + SNAP)
            if amount - floor[i, g] > SNAP:
                free[i, g] = True
                cost[i, g] = weight[g] * round(STEPS * (1 - 2 * (amount - floor[i, g])))
                if tier[g] == tier[-1]:
                    cost[i, g] += ((i * 40503 + g * 9973) ** 2 % 65521) % SCATTER
    return floor, free, cost
