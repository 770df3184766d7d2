"""The kernel that moves persons and households, against a count from scratch."""

from copy import deepcopy

import numpy as np
import pytest
from households import CENSUS, WITH_UNITS, census, invent, units_of
from programmes import measured

from tallyveil.engines import engine_of
from tallyveil.estimate.prior.shares import posteriors
from tallyveil.estimate.records import tuning
from tallyveil.estimate.records.annealing import CoolingStage, seeded_rng
from tallyveil.estimate.records.batch import LeafBatch
from tallyveil.estimate.records.search import RecordSearch
from tallyveil.estimate.records.start import first_people, grouped
from tallyveil.estimate.targets import write_targets
from tallyveil.runtime.workers import Workers

OLD_SEX = {"member": {"age": "old"}, "of": "sex"}
ONE_OLD = {
    "households__attributes": CENSUS["households"]["attributes"]
    | {"elderly": {"members": {"age": "old"}, "bands": [0, 1, 2]}, "old_sex": OLD_SEX},
    "households__structural_zeros": [{"adults": "0"}, {"elderly": "2+"}],
    "tables": CENSUS["tables"] | {"old": {"universe": "households", "by": ["old_sex", "tenure"]}},
}


@pytest.mark.parametrize("window", [tuning.WINDOW, 30])
@pytest.mark.parametrize("changes", [WITH_UNITS, ONE_OLD], ids=["units", "one member"])
def test_sweeps_keep_their_counts_and_bounds_true_and_cold_ones_only_gain(changes, window, tmp_path, monkeypatch):
    monkeypatch.setattr(tuning, "WINDOW", window)
    inputs, random = invent(), np.random.default_rng(0)
    persons = inputs["persons"]
    persons = persons[(persons.age != "old") | persons.key.isna() | ~persons.duplicated(["key", "age"])]
    inputs |= {"persons": persons} | ({"units": units_of(persons)} if "units" in changes else {})
    with measured(census(**changes), inputs, tmp_path) as run:
        estimation = run.candidate().estimation
    for universe in estimation.specification.people:
        engine_of(universe).pool(estimation, universe, Workers())
        write_targets(estimation, universe, posteriors, Workers())
    batch, objectives = LeafBatch(estimation, tuple(estimation.tree.partitions(2))), []
    search = RecordSearch(batch, grouped(batch, first_people(batch, random), random), {})
    for stage in (
        CoolingStage(20.0, 1.0, 20),
        CoolingStage(1.0, 0.0, 20),
        CoolingStage(0.0, 0.0, 20),
        CoolingStage(0.0, 0.0, 20),
    ):
        search.anneal([stage], seeded_rng(1))
        now, again = search.state, RecordSearch(batch, deepcopy(search.people), {})
        assert search.objective.residual == pytest.approx(again.objective.residual)
        for name in ("values", "tally", "cells", "violation"):
            of_members = (getattr(homes, name)[homes.home[homes.home >= 0]] for homes in (now.homes, again.state.homes))
            assert np.array_equal(*of_members), name
        for kept, counted in (
            (now.people.spare, again.state.people.spare),
            (now.people.room, again.state.people.room),
            (now.homes.vacant, again.state.homes.vacant),
        ):
            assert np.array_equal(kept, counted) and kept.min() >= 0
        assert len(search.broken) == 0 or stage.relaxation
        objectives.append(search.objective.weight @ search.objective.residual**2)
    assert objectives[0] > 2 * objectives[1] and objectives[1] > objectives[2] >= objectives[3]
    assert (np.bincount(search.people.leaf) != batch.sizes()).any()
