"""Places: runs of blocks with ragged ends, which keep within a county and ignore the levels below it."""

from dataclasses import dataclass

import numpy as np

from tallyveil.synth.areas import BlockGroups, scaled
from tallyveil.synth.shares import Ints, divide, ranks, starts

RURAL = 0
RAGGED_BLOCKS = 5


@dataclass(frozen=True)
class Places:
    """The country's blocks, numbered in GEOID order and cut into runs that are each a place or rural."""

    run_start: Ints
    run_place: Ints  # the state's code then five digits, or RURAL
    county_edges: Ints

    def of(self, blocks: Ints, rng: np.random.Generator) -> Ints:
        """The place of each block. Near the end of a run, a block may belong to the next one."""
        county = np.searchsorted(self.county_edges, blocks, side="right") - 1
        near = blocks + rng.integers(-RAGGED_BLOCKS, RAGGED_BLOCKS + 1, len(blocks))
        near = near.clip(self.county_edges[county], self.county_edges[county + 1] - 1)
        return self.run_place[np.searchsorted(self.run_start, near, side="right") - 1]


def draw_places(groups: BlockGroups, blocks: Ints, rng: np.random.Generator) -> Places:
    """Cut the country, given each block group's number of blocks. Urban runs are long and mostly places."""
    first = starts(blocks)
    county_start = first[starts(np.bincount(groups.county))]
    # Stretches of 40 tracts share a rate of cutting, so that some cities span hundreds of block groups.
    stretch = groups.tract // 40
    rate = (1.1 - groups.urban) * rng.lognormal(0, 1, stretch[-1] + 1)[stretch]
    cuts = scaled(55_000, int(groups.people.sum()), at_least=8)
    cut_group = rng.choice(len(groups), cuts, p=rate / rate.sum())
    run_start = np.union1d(county_start, first[cut_group] + rng.integers(blocks[cut_group]))

    group = np.searchsorted(first, run_start, side="right") - 1
    chance = 0.2 + 0.7 * groups.urban[group]
    is_place = divide(round(chance.sum()), chance) > 0
    state = groups.state[group]
    code = (state + 1) * 100_000 + ranks(np.bincount(state)) + 1
    return Places(run_start, np.where(is_place, code, RURAL), np.append(county_start, blocks.sum()))
