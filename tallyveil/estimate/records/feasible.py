"""Households that keep an extension's rules, among persons who keep the earlier release's counts.

It reads no new measurement and has a fixed seed. So what it finds before the charge, it finds again after it.
"""

import numpy as np
from numpy.typing import NDArray

from tallyveil.errors import ConfigError
from tallyveil.estimate.estimation import Estimation
from tallyveil.estimate.records import grouping, start
from tallyveil.estimate.records.batch import Batch, People
from tallyveil.estimate.records.chance import State, state_of
from tallyveil.estimate.records.search import Search, Stage
from tallyveil.runtime.arrays import Floats
from tallyveil.spec.zeros import within

# In the first a rule may be broken on the way to keeping two, and in the second none is.
LOOSE, STRICT = Stage(1.0, 1.0, 4), Stage(0.1, 0.0, 1)
# The search gives up after so many sweeps in a row that bring it no nearer.
PATIENCE = 8


class Aimless(Batch):
    """A batch in which only the rules matter."""

    def aims(self, depth: int, areas: range) -> tuple[Floats, NDArray[np.float32]]:
        shape = len(areas), self.width_at(depth)
        return np.zeros(shape), np.zeros(shape, np.float32)


def keeping_rules(estimation: Estimation) -> People:
    """Raises `ConfigError` if none are found. The earlier release's records must be in its solution."""
    specification, state, random = estimation.specification, state_of(0), np.random.default_rng(0)
    assert specification.earlier and specification.households
    batch = Aimless(estimation, tuple(estimation.tree.partitions(specification.hierarchy.leaf_depth)))
    people = start.first_people(batch, random)
    search = Search(batch, people if specification.earlier.households else grouping.grouped(batch, people, random), {})
    if any(settle_rules(search, state, stage) for stage in (STRICT, LOOSE, STRICT)):
        return search.people
    homes, cells, broken = search.census.homes, specification.households.cells, search.broken
    zero = max(cells.zeros, key=lambda zero: within(cells.domain, zero, homes.values[broken]).sum())
    rule = " and ".join(
        f"{name} is {' or '.join(cells.domain.axes[name].values[at] for at in sorted(values))}"
        for name, values in zero.items()
    )
    raise ConfigError(
        f"extends: the earlier release's counts must stay, and in {len(np.unique(homes.leaf[broken])):,} of the "
        f"smallest areas no households were found for them that keep `households.structural_zeros`. The zero broken "
        f"most is that {rule}. Leave it out, or release persons and households together as a new `revision`."
    )


def settle_rules(search: Search, state: State, stage: Stage = STRICT) -> bool:
    """Go on searching while that lessens the breaches of the rules. Returns whether none is left."""
    least, idle = np.inf, 0
    while len(search.broken) and idle < PATIENCE:
        search.anneal([stage], state)
        breach = search.census.homes.breach[search.broken].sum()
        least, idle = (breach, 0) if breach < least else (least, idle + 1)
    return not len(search.broken)
