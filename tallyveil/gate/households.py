"""The rules between the microdata of persons, households and units."""

from collections.abc import Mapping

import numpy as np

from tallyveil.runtime.arrays import Ints
from tallyveil.spec.cells import Records
from tallyveil.spec.households import home_of
from tallyveil.spec.specification import Specification

MEMBERS, ATTRIBUTES, SIZE, UNITS = (
    "household_members",
    "household_attributes",
    "household_size",
    "households_fill_units",
)
TABLES_MEASURED = "tables_measured"


def broken_links(specification: Specification, records: Mapping[str, Records], leaves: int) -> dict[str, Ints]:
    """For each rule, the leaves of the records that break it. `records` are one part's, by universe."""
    linkage, persons, households = specification.linkage, records["persons"], records["households"]
    assert linkage and persons.home is not None and households.home is not None
    home = home_of(persons, households)
    members, home_of_members = persons[home >= 0], home[home >= 0]
    sizes = np.bincount(home_of_members, members.counts, len(households.area))
    _, same_id = np.unique(households.home, return_inverse=True)
    repeated = np.bincount(same_id, households.counts)[same_id] > 1
    misplaced = np.where(linkage.inside(persons.values), home < 0, persons.home >= 0)
    untrue = np.zeros(len(sizes), bool)
    each = np.repeat(np.arange(len(members.area)), members.counts)
    for name, values in linkage.derived(members.values[each], home_of_members[each], len(sizes)).items():
        untrue |= values != households.values[:, linkage.households.position(name)]
    broken = {
        MEMBERS: np.concatenate([persons.area[misplaced], households.area[repeated | (sizes == 0)]]),
        ATTRIBUTES: households.area[untrue],
        SIZE: households.area[sizes > (linkage.largest or np.inf)],
    }
    if (units := specification.units) and (residence := specification.residence):
        occupied = units.cells.tabulate(records[units.name], leaves) @ residence.occupied
        broken[UNITS] = np.flatnonzero(occupied != np.bincount(households.area, households.counts, leaves))
    return broken
