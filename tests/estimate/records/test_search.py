"""The search against the Pyomo model that defines its problem."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from programmes import LEVELS, invent, measured, programme

from tallyveil.engines import engine_of
from tallyveil.estimate.prior.shares import posteriors
from tallyveil.estimate.records import tuning
from tallyveil.estimate.records.annealing import cooling_schedule, seeded_rng
from tallyveil.estimate.records.audit import audit, counts_in
from tallyveil.estimate.records.batch import LeafBatch
from tallyveil.estimate.records.model import RecordProblem, possible_gain
from tallyveil.estimate.records.search import RecordSearch
from tallyveil.estimate.records.start import first_people
from tallyveil.estimate.targets import write_targets
from tallyveil.runtime.workers import Workers
from tallyveil.spec.zeros import within_any


def searched(number, folder):
    random = np.random.default_rng(number)
    crossings = [random.permutation(["sex", random.choice(["age", "stage"]), "work", "born"])[:2] for _ in range(4)]
    tables = {f"t{n}": {"by": by.tolist(), "down_to": str(random.choice(LEVELS))} for n, by in enumerate(crossings)}
    config = programme(tables=tables, budget={"rho": float(random.choice([0.3, 3, 300]))})
    with measured(config, invent(150, (2, 1), number), folder) as run:
        estimation, persons = run.candidate().estimation, run.config.specification.persons
    engine_of(persons).pool(estimation, persons, Workers())
    write_targets(estimation, persons, posteriors, Workers())
    batch = LeafBatch(estimation, tuple(estimation.tree.partitions(2)))
    search, stages = RecordSearch(batch, first_people(batch, random), {}), cooling_schedule(tuning.MOST_SWEEPS, 24)
    search.anneal(stages + stages[-1:] * 5, seeded_rng(number))
    return batch, search


@pytest.mark.parametrize("number", range(5))
def test_the_search_ends_within_half_a_count_a_cell_of_pyomos_bound(number, tmp_path):
    """Whole counts alone cost up to that: the bound may have fractions of records."""
    batch, search = searched(number, tmp_path)
    cells, objective, values = search.specification.persons.cells, search.objective, search.people.values
    sorts = np.array(list(itertools.product(*map(range, cells.domain.shape))))
    sorts = sorts[~within_any(cells.domain, cells.zeros, sorts)]
    leaves, sorts = np.repeat(np.arange(3), len(sorts)), np.tile(sorts, (3, 1))
    present = np.array(
        [
            (values[search.people.leaf == leaf] == sort).all(axis=1).sum()
            for leaf, sort in zip(leaves, sorts, strict=True)
        ]
    )
    counted, weight = counts_in(cells, objective, leaves, sorts), objective.weight.astype(float)
    assert present.sum() == 150
    assert objective.residual == pytest.approx(present @ counted + batch.objective(search.ancestors).residual)
    gain = possible_gain(RecordProblem(leaves, present, counted, objective.residual, weight), "highs")
    assert -1e-6 <= gain <= 0.5**2 * weight.sum()


def test_the_audit_passes_the_search_and_stops_one_that_does_not_move(tmp_path, monkeypatch):
    batch, search = searched(1, tmp_path)
    assert all(audit(search, "highs", seeded_rng(n))[0]["settled_excess"] <= 1 for n in range(4))
    monkeypatch.setattr("tallyveil.estimate.records.audit.sweep", lambda *arguments: 0)
    idle = RecordSearch(batch, replace(search.people, values=np.zeros_like(search.people.values)), {})
    assert max(audit(idle, "highs", seeded_rng(n))[0]["settled_excess"] for n in range(4)) > 1
