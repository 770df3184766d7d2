"""The person and unit records of a batch of blocks."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tallyveil.synth.blocks import Blocks
from tallyveil.synth.communities import MIXED, NATIONAL_MIX, draw_communities, draw_identities
from tallyveil.synth.facilities import FACILITY_TYPES
from tallyveil.synth.shares import Ints, divide_each, owners, starts

Codes = NDArray[np.uint8]

FACILITY, OCCUPIED, VACANT = 0, 1, 2  # HH_STATUS

# Of the people who are not householders, the shares whose race and origin are drawn for themselves.
FROM_THE_SAME_COMMUNITY, FROM_THE_MIXED_COMMUNITY = 0.3, 0.03


@dataclass(frozen=True)
class Persons:
    """Records in block order."""

    per_block: Ints
    type: Codes  # GQTYPE_PL
    adult: NDArray[np.bool_]
    identity: Codes


@dataclass(frozen=True)
class Units:
    """Records in block order."""

    per_block: Ints
    type: Codes  # GQTYPE_PL
    status: Codes  # HH_STATUS


def draw_persons(blocks: Blocks, rng: np.random.Generator) -> Persons:
    """Each block's households, and then its facilities' residents."""
    adult, identity = _draw_household_members(blocks, rng)
    order = np.argsort(blocks.site_block, kind="stable")
    block, people, kind = blocks.site_block[order], blocks.sites.people[order], blocks.sites.type[order]

    # Facilities draw their residents from far beyond the neighbourhood.
    community = draw_communities(people, (blocks.mix[block] + NATIONAL_MIX) / 2, rng)
    minors = np.array([FACILITY_TYPES[code].minors for code in kind.tolist()])
    resident_adult = rng.random(people.sum()) >= np.repeat(minors, people)

    at = np.repeat(np.cumsum(blocks.household_people)[block], people)
    return Persons(
        per_block=blocks.household_people + np.bincount(np.repeat(block, people), minlength=len(blocks.geoid)),
        type=np.insert(np.zeros(len(adult), np.uint8), at, np.repeat(kind, people)),
        adult=np.insert(adult, at, resident_adult),
        identity=np.insert(identity, at, draw_identities(community, rng)),
    )


def list_units(blocks: Blocks) -> Units:
    """Each block's occupied housing, vacant housing and facilities."""
    counts = np.zeros((len(blocks.geoid), 2 + len(FACILITY_TYPES)), np.int64)
    counts[:, 0], counts[:, 1] = blocks.occupied, blocks.vacant
    np.add.at(counts, (blocks.site_block, 1 + blocks.sites.type), blocks.sites.facilities)

    def column(by_kind: list[int]) -> Codes:
        return np.repeat(np.tile(np.array(by_kind, np.uint8), len(counts)), counts.ravel())

    return Units(
        per_block=counts.sum(axis=1),
        type=column([0, 0, *FACILITY_TYPES]),
        status=column([OCCUPIED, VACANT] + [FACILITY] * len(FACILITY_TYPES)),
    )


def _draw_household_members(blocks: Blocks, rng: np.random.Generator) -> tuple[NDArray[np.bool_], Codes]:
    """Whether each is an adult, and their identity. Most share the identity of their adult householder."""
    lived_in = blocks.occupied > 0
    households = blocks.occupied[lived_in]
    others = blocks.household_people[lived_in] - households
    sizes = 1 + divide_each(others, households, 0.01 + rng.standard_exponential(households.sum()))
    householder, household = starts(sizes), owners(sizes)

    community = draw_communities(households, blocks.mix[lived_in], rng)
    identity = draw_identities(community, rng)[household]
    chance = rng.random(len(household), np.float32)
    chance[householder] = 1
    apart = np.flatnonzero(chance < FROM_THE_SAME_COMMUNITY + FROM_THE_MIXED_COMMUNITY)
    source = community[household[apart]]
    source[chance[apart] < FROM_THE_MIXED_COMMUNITY] = MIXED
    identity[apart] = draw_identities(source, rng)

    adult = rng.random(len(household), np.float32) >= np.repeat(blocks.minors, blocks.household_people)
    adult[householder] = True
    return adult, identity
