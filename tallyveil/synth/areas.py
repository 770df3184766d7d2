"""States, counties, tracts and block groups: how many there are, and how many people each has.

The constants are round figures that resemble the United States in 2020.
"""

from dataclasses import dataclass

import numpy as np

from tallyveil.runtime.arrays import Floats, Ints
from tallyveil.synth.shares import divide, divide_each, owners, ranks

NATION = 331_000_000
FEWEST_IN_A_COUNTY = 20
MOST_GROUPS_IN_A_TRACT = 9

# (rank from the largest, people). Sizes between two ranks are interpolated on a logarithmic scale.
STATE_SIZES = (
    (1, 39e6), (2, 29e6), (3, 21.5e6), (4, 20e6), (5, 13e6), (10, 10e6), (13, 7.7e6), (26, 4.5e6),
    (39, 1.8e6), (46, 0.9e6), (51, 0.58e6),
)  # fmt: skip
COUNTY_SIZES = (
    (1, 10e6), (2, 5.3e6), (4, 4.4e6), (5, 3.3e6), (10, 2.4e6), (31, 1.35e6), (80, 800e3), (157, 470e3),
    (314, 213e3), (786, 67e3), (1572, 25.7e3), (2357, 10.8e3), (2829, 4.9e3), (3112, 900), (3141, 250),
    (3143, 60),
)  # fmt: skip


@dataclass(frozen=True)
class BlockGroups:
    """Every block group in GEOID order. `state`, `county` and `tract` are indexes over the whole country."""

    state: Ints
    county: Ints
    tract: Ints
    geoid: Ints
    people: Ints
    urban: Floats  # from 0, remote, to 1, a city centre

    def __len__(self) -> int:
        return len(self.geoid)


def scaled(national: int, people: int, at_least: int) -> int:
    """A national count in proportion to `people`. The floor keeps a small country's tree branching."""
    return max(at_least, round(national * people / NATION))


def draw_block_groups(people: int, rng: np.random.Generator) -> BlockGroups:
    """Divide `people` from the top of the hierarchy down."""
    counties, county_people = _draw_counties(people, rng)
    tracts = _children(county_people, scaled(85_000, people, at_least=12))
    tract_people = divide_each(county_people, tracts, rng.lognormal(0, 0.38, tracts.sum()))
    groups = _children(tract_people, scaled(240_000, people, at_least=28)).clip(max=MOST_GROUPS_IN_A_TRACT)
    group_people = divide_each(tract_people, groups, rng.lognormal(0, 0.38, groups.sum()))

    tract = owners(groups)
    county = owners(tracts)[tract]
    state = owners(counties)[county]
    county_geoid = (state + 1) * 1_000 + ranks(counties)[county] + 1
    tract_geoid = county_geoid * 1_000_000 + (ranks(tracts)[tract] + 1) * 100
    geoid = tract_geoid * 10 + ranks(groups) + 1

    county_size = np.log(county_people / county_people.mean())
    log_odds = 0.8 * county_size[county] + rng.normal(0, 1.1, len(groups))[tract]
    return BlockGroups(state, county, tract, geoid, group_people, urban=1 / (1 + np.exp(-log_odds)))


def _children(people: Ints, count: int) -> Ints:
    """Share `count` children among parents so that children are of like size and every parent has one."""
    beyond_the_first = np.maximum(people - people.sum() / count, 0.0)
    return 1 + divide(count - len(people), beyond_the_first)


def _sizes(curve: tuple[tuple[int, float], ...], count: int) -> Floats:
    """`count` evenly spaced quantiles of a rank-size curve, the largest first."""
    rank, size = np.array(curve).T
    wanted = (np.arange(count) + 0.5) * rank[-1] / count + 0.5
    sizes: Floats = np.exp(np.interp(wanted, rank, np.log(size)))
    return sizes


def _draw_counties(people: int, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """The number of counties in each state, and the people of each county in state order."""
    room = divide(people, _sizes(STATE_SIZES, scaled(51, people, at_least=4)))
    weights = _sizes(COUNTY_SIZES, scaled(3_143, people, at_least=7))
    sizes = FEWEST_IN_A_COUNTY + divide(people - FEWEST_IN_A_COUNTY * len(weights), weights)
    state = rng.permutation(len(room))[_pack(sizes, room, rng)]
    order = np.lexsort((rng.random(len(sizes)), state))
    return np.bincount(state), sizes[order]


def _pack(sizes: Ints, room: Ints, rng: np.random.Generator) -> Ints:
    """Give each county a state, so that the states come close to their `room`. Both run largest first."""
    state = np.full(len(sizes), -1)
    left = room.astype(np.float64)
    # The smallest state is a single county, like the District of Columbia: an only child high in the tree.
    state[np.abs(sizes - room[-1]).argmin()] = len(room) - 1
    left[-1] = -np.inf
    # Every other state starts with the largest county that leaves it room for more, so none stays empty.
    for index in range(len(room) - 1):
        free = np.flatnonzero(state < 0)
        modest = free[sizes[free] <= room[index] / 3]
        county = modest[0] if len(modest) else free[-1]
        state[county] = index
        left[index] -= sizes[county]
    for county in np.flatnonzero(state < 0):
        chance = np.where(left >= sizes[county], left, 0.0)
        state[county] = rng.choice(len(room), p=chance / chance.sum()) if chance.any() else left.argmax()
        left[state[county]] -= sizes[county]
    return state
