"""The kernel that moves persons and households, against a count from scratch."""

from copy import deepcopy

import numpy as np
import pytest
from households import CENSUS, WITH_UNITS, census, invent, units_of
from programmes import measured

from tallyveil.estimate.records.batch import Batch, searched
from tallyveil.estimate.records.chance import state_of
from tallyveil.estimate.records.grouping import grouped
from tallyveil.estimate.records.search import Search, Stage
from tallyveil.estimate.records.start import first_people
from tallyveil.estimate.targets import write_targets
from tallyveil.runtime.workers import Workers

OLD_SEX = {"member": {"age": "old"}, "of": "sex"}
ONE_OLD = {
    "households__attributes": CENSUS["households"]["attributes"]
    | {"elderly": {"members": {"age": "old"}, "bands": [0, 1, 2]}, "old_sex": OLD_SEX},
    "households__structural_zeros": [{"adults": "0"}, {"elderly": "2+"}],
    "tables": CENSUS["tables"] | {"old": {"universe": "households", "by": ["old_sex", "tenure"]}},
}


@pytest.mark.parametrize("changes", [WITH_UNITS, ONE_OLD], ids=["units", "one member"])
def test_sweeps_keep_their_counts_and_bounds_true_and_cold_ones_only_gain(changes, tmp_path):
    inputs, random = invent(), np.random.default_rng(0)
    persons = inputs["persons"]
    persons = persons[(persons.age != "old") | persons.key.isna() | ~persons.duplicated(["key", "age"])]
    inputs |= {"persons": persons} | ({"units": units_of(persons)} if "units" in changes else {})
    with measured(census(**changes), inputs, tmp_path) as run:
        estimation = run.candidate().estimation
    for universe in searched(estimation.specification):
        write_targets(estimation, universe, Workers())
    batch, objectives = Batch(estimation, tuple(estimation.tree.partitions(2))), []
    search = Search(batch, grouped(batch, first_people(batch, random), random), {})
    for stage in (Stage(20.0, 1.0, 20), Stage(1.0, 0.0, 20), Stage(0.0, 0.0, 20), Stage(0.0, 0.0, 20)):
        search.anneal([stage], state_of(1))
        now, again = search.census, Search(batch, deepcopy(search.people), {})
        assert search.field.miss == pytest.approx(again.field.miss)
        for name in ("values", "tally", "cells", "breach"):
            of_members = (
                getattr(homes, name)[homes.home[homes.home >= 0]] for homes in (now.homes, again.census.homes)
            )
            assert np.array_equal(*of_members), name
        for kept, counted in (
            (now.people.spare, again.census.people.spare),
            (now.people.room, again.census.people.room),
            (now.homes.vacant, again.census.homes.vacant),
        ):
            assert np.array_equal(kept, counted) and kept.min() >= 0
        assert len(search.broken) == 0 or stage.softness
        objectives.append(search.field.weight @ search.field.miss**2)
    assert objectives[0] > 2 * objectives[1] and objectives[1] > objectives[2] >= objectives[3]
    assert (np.bincount(search.people.leaf) != batch.sizes()).any()
