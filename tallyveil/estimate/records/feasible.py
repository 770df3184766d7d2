"""Find households that keep an extension's rules, among persons who keep the earlier release's counts.

This is the search with every weight at 0, so that it minimises only the violation of the rules (`homes.py`). It reads
no new measurement and has a fixed seed. So what it finds before the charge, it finds again after it.
"""

import numpy as np
from numpy.typing import NDArray

from tallyveil.errors import ConfigError
from tallyveil.estimate.estimation import Estimation
from tallyveil.estimate.records import start, tuning
from tallyveil.estimate.records.annealing import CoolingStage, Rng, seeded_rng
from tallyveil.estimate.records.batch import LeafBatch, People
from tallyveil.estimate.records.search import RecordSearch
from tallyveil.runtime.arrays import Floats
from tallyveil.spec.zeros import within

# In the first a rule may be broken on the way to keeping two, and in the second none is.
LOOSE, STRICT = CoolingStage(*tuning.LOOSE), CoolingStage(*tuning.STRICT)


class RulesOnlyBatch(LeafBatch):
    """A batch whose cells have no weight, so that only the rules matter."""

    def targets(self, depth: int, areas: range) -> tuple[Floats, NDArray[np.float32]]:
        shape = len(areas), self.width_at(depth)
        return np.zeros(shape), np.zeros(shape, np.float32)


def keeping_rules(estimation: Estimation) -> People:
    """People who keep every rule, or else `ConfigError`. The estimation must hold the earlier release's records."""
    specification, rng, random = estimation.specification, seeded_rng(0), np.random.default_rng(0)
    assert specification.earlier and specification.households
    batch = RulesOnlyBatch(estimation, tuple(estimation.tree.partitions(specification.hierarchy.leaf_depth)))
    people = start.first_people(batch, random)
    search = RecordSearch(
        batch, people if specification.earlier.households else start.grouped(batch, people, random), {}
    )
    if any(settle_rules(search, rng, stage) for stage in (STRICT, LOOSE, STRICT)):
        return search.people
    homes, cells, broken = search.state.homes, specification.households.cells, search.broken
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


def settle_rules(search: RecordSearch, rng: Rng, stage: CoolingStage = STRICT) -> bool:
    """Sweep for as long as that lessens the violation of the rules. Returns whether every household keeps them."""
    least, idle = np.inf, 0
    while len(search.broken) and idle < tuning.PATIENCE:
        search.anneal([stage], rng)
        violation = search.state.homes.violation[search.broken].sum()
        least, idle = (violation, 0) if violation < least else (least, idle + 1)
    return not len(search.broken)
