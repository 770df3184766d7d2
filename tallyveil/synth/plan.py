"""What is decided for the whole country at once: group quarters, places and the numbers of blocks.

The plan has one entry a block group, so it is small.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tallyveil.runtime.arrays import Floats, Ints
from tallyveil.synth.areas import BlockGroups, draw_block_groups, scaled
from tallyveil.synth.communities import draw_group_mixes
from tallyveil.synth.shares import divide, ranks, starts

MOST_IN_A_FACILITY = 99_999
RURAL = 0
RAGGED_BLOCKS = 5
# A block group has 1,000 block numbers. These caps leave 100 of them for sites with a block of their own.
MOST_SETTLED, MOST_VACANT, MOST_EMPTY = 450, 50, 400


class FacilityType(NamedTuple):
    share: float  # of all people
    site_size: int  # mean residents of a site
    facility_size: int  # mean residents of a site for each facility after its first
    alone_in_block: float  # the chance that a site has a block with no housing
    minors: float  # share of residents


# By GQTYPE_PL code.
FACILITY_TYPES = {
    1: FacilityType(0.0060, 350, 600, 1.0, 0.003),  # adult correctional
    2: FacilityType(0.0003, 18, 60, 0.2, 0.85),  # juvenile
    3: FacilityType(0.0049, 65, 400, 0.15, 0.0),  # nursing
    4: FacilityType(0.0002, 35, 150, 0.3, 0.08),  # other institutional
    5: FacilityType(0.0084, 260, 130, 0.6, 0.01),  # college
    6: FacilityType(0.0010, 220, 120, 0.9, 0.003),  # military
    7: FacilityType(0.0042, 12, 80, 0.03, 0.07),  # other non-institutional
}


@dataclass(frozen=True)
class Sites:
    """Group quarters, in the order of their block groups.

    A site is one or more facilities of a type in one block, such as a campus.
    """

    group: Ints
    type: Ints
    people: Ints
    facilities: Ints
    alone_in_block: NDArray[np.bool_]

    def within(self, groups: slice) -> "Sites":
        """The sites of a run of block groups, with `group` counted from the start of the run."""
        part = slice(*np.searchsorted(self.group, [groups.start, groups.stop]))
        return Sites(
            self.group[part] - groups.start,
            self.type[part],
            self.people[part],
            self.facilities[part],
            self.alone_in_block[part],
        )


def draw_sites(groups: BlockGroups, rng: np.random.Generator) -> Sites:
    """Draw at least one site of every type, with at least one resident for each of its facilities."""
    everyone = int(groups.people.sum())
    drawn = []
    for code, kind in FACILITY_TYPES.items():
        residents = max(1, round(kind.share * everyone))
        count = max(1, round(residents / kind.site_size))
        people = (1 + divide(residents - count, rng.lognormal(0, 1.1, count))).clip(max=MOST_IN_A_FACILITY)
        facilities = 1 + rng.binomial(people - 1, 1 / kind.facility_size)
        group = rng.choice(len(groups), count, p=groups.people / everyone)
        drawn.append((group, np.full(count, code), people, facilities, rng.random(count) < kind.alone_in_block))
    columns = [np.concatenate(column) for column in zip(*drawn, strict=True)]
    order = np.argsort(columns[0], kind="stable")
    return Sites(*(column[order] for column in columns))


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


@dataclass(frozen=True)
class Plan:
    """The country before its blocks are drawn. Arrays run over block groups."""

    groups: BlockGroups
    sites: Sites
    places: Places
    mix: Floats
    household_people: Ints
    settled_blocks: Ints  # those that share the household population
    vacant_blocks: Ints  # those whose housing is all vacant
    empty_blocks: Ints  # those with no unit
    blocks: Ints  # all of these, and those that hold only a site


def draw_plan(people: int, rng: np.random.Generator) -> Plan:
    groups = draw_block_groups(people, rng)
    sites = draw_sites(groups, rng)
    count = len(groups)

    # Facilities displace households, though never all of them, so that counties keep their sizes.
    in_sites = np.bincount(sites.group, sites.people, count)
    room = np.maximum(groups.people - in_sites, 0.05 * groups.people)
    household_people = divide(people - int(sites.people.sum()), room)

    # The countryside has more blocks for its people, and far more with nobody in them.
    extent = room**0.6 * np.exp(-1.1 * groups.urban) * rng.lognormal(0, 0.45, count)
    wilds = extent * np.exp(-1.2 * groups.urban) * rng.lognormal(0, 0.7, count)
    settled = 1 + divide(scaled(5_620_000, people, at_least=3 * count) - count, extent)
    settled = settled.clip(max=MOST_SETTLED)
    vacant = divide(scaled(150_000, people, at_least=4), wilds).clip(max=MOST_VACANT)
    empty = divide(scaled(2_300_000, people, at_least=count), wilds).clip(max=MOST_EMPTY)
    blocks = settled + vacant + empty + np.bincount(sites.group[sites.alone_in_block], minlength=count)

    places = draw_places(groups, blocks, rng)
    mix = draw_group_mixes(groups, rng)
    return Plan(groups, sites, places, mix, household_people, settled, vacant, empty, blocks)
