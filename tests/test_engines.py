"""What the `Engine` protocol promises, of each engine on the same census."""

import json
from dataclasses import replace
from itertools import chain

import numpy as np
import pytest
import scipy.sparse as sp
from programmes import LEVELS, PROGRAMME, count, invent, measured, programme

from tallyveil.engines import ENGINES, engine_of
from tallyveil.engines.forecasts import forecasts, outline_of
from tallyveil.engines.replicates import run_replicates
from tallyveil.engines.topdown import estimate
from tallyveil.forecast.spine import spine_of
from tallyveil.geography.public import PublicFolder
from tallyveil.runtime.arrays import sum_rows
from tallyveil.runtime.workers import Workers
from tallyveil.spec.options import ESTIMATORS, Options

INPUTS, TABLE = invent(2_500, towns=[4] * 10 + [1]), "stage_work"
BY = PROGRAMME["tables"][TABLE]["by"]
each_estimator = pytest.mark.parametrize("estimator", ESTIMATORS)


class Case:
    """One set of measurements, reconciled at most once by each estimator."""

    def __init__(self, folder, **changes):
        with measured(programme(**changes), INPUTS, folder) as run:
            self.estimation, self.geography, self.folder = run.candidate().estimation, run.geography, folder
        self.specification, self.tree = self.estimation.specification, self.estimation.tree
        self.persons, self.solving = self.specification.persons, {}
        self.table = next(table for table in self.specification.tables if table.name == TABLE)

    def solved(self, estimator="bayes"):
        estimation = replace(self.estimation, folder=self.folder / estimator, options=Options(estimator))
        if estimator not in self.solving:
            self.solving[estimator] = estimate(estimation, Workers())
        return estimation

    def counts(self, estimation, depth):
        return estimation.solution.read("persons", depth, range(self.tree.size(depth)))

    def truth(self, depth, by=BY):
        ids = self.tree.ids(depth, range(self.tree.size(depth))).to_pylist() if depth else ["all"]
        return count(INPUTS["persons"], by, LEVELS[depth], ids)

    def error(self, estimation, depth):
        return (self.counts(estimation, depth) @ self.table.matrix).toarray()[:, 1:] - self.truth(depth)


@pytest.fixture(scope="module", params=ENGINES)
def measure(request):
    return request.param


@pytest.fixture(scope="module")
def case(measure, tmp_path_factory):
    return Case(tmp_path_factory.mktemp(measure), persons__measure=measure)


def test_every_way_of_measuring_has_an_engine_for_every_estimator(case, measure):
    assert {name: engine_of(case.persons, name) for name in ESTIMATORS} == ENGINES[measure]


@each_estimator
def test_counts_are_whole_add_up_and_keep_the_invariants_and_zeros(case, estimator):
    nation, regions, towns = (case.counts(case.solved(estimator), depth).toarray() for depth in range(3))
    assert towns.dtype.kind == "i" and towns.min() == 0 and not towns[:, ~case.persons.allowed].any()
    assert np.array_equal(sum_rows(towns, case.tree.parents(2, range(41)), 11), regions)
    assert np.array_equal(regions.sum(axis=0), nation[0])
    assert np.array_equal(case.persons.headcounts(sp.csr_array(regions)), case.truth(1, ["sex"]).sum(axis=1))


@each_estimator
def test_records_of_any_leaves_give_their_counts(case, estimator):
    estimation, leaves = case.solved(estimator), range(3, 17)
    records = engine_of(case.persons, estimator).records(estimation.solution, case.persons, leaves)
    counts = case.persons.cells.tabulate(records, len(leaves)).toarray()
    assert counts.any() and np.array_equal(counts, case.counts(estimation, 2).toarray()[3:17])


@each_estimator
def test_solving_again_keeps_the_counts_and_the_account_of_them(case, estimator):
    estimation = case.solved(estimator)
    before = case.counts(estimation, 2).toarray()
    assert json.dumps(estimate(estimation, Workers())) == json.dumps(case.solving[estimator])
    assert np.array_equal(case.counts(estimation, 2).toarray(), before)


def test_pooling_brings_the_regions_nearer_than_the_bureaus_estimator(case):
    bayes, bureau = (np.abs(case.error(case.solved(name), 1)).mean() for name in ("bayes", "bureau"))
    assert bayes < bureau


def test_estimates_are_unbiased_and_have_the_variances_that_are_stated_and_forecast(case):
    engine, spine = engine_of(case.persons), spine_of(case.tree, PublicFolder(case.geography), ())
    (forecast,) = forecasts(case.specification, outline_of(case.specification, spine), [case.table], ["town"])
    for jobs in case.solved().jobs("persons"):  # each level needs the one above
        found = [engine.infer(job).estimates(case.table) for job in jobs]
    values = np.vstack([each.values.T for each in found])
    variances = np.vstack([each.variances[each.which] for each in found])
    scores = (values[:, 1:] - case.truth(2)) / np.sqrt(variances[:, 1:])
    assert abs(scores.mean()) < 0.2 and scores.std() == pytest.approx(1, abs=0.15)
    assert forecast.accuracy[TABLE, "town"].standard_error == pytest.approx(np.sqrt(variances.mean()), rel=0.03)


@each_estimator
def test_its_own_counts_are_near_the_measurements_and_an_inflated_town_is_not(case, estimator, tmp_path):
    estimation, engine = case.solved(estimator), engine_of(case.persons, estimator)

    def far_off(estimation, depth):
        flags = (flags for job in estimation.jobs("persons")[depth] for _, flags in engine.far_off(job, 0.0))
        return set(chain(*map(np.flatnonzero, flags)))

    assert not any(far_off(estimation, depth) for depth in range(3))
    wrong, towns = replace(estimation, folder=tmp_path), case.counts(estimation, 2).toarray()
    towns[5] += 10 * towns.max(axis=0)
    wrong.solution.write("persons", case.tree.partitions(1)[0], case.counts(estimation, 1))
    wrong.solution.write("persons", case.tree.partitions(2)[0], sp.csr_array(towns))
    assert far_off(wrong, 2) == {5}


def test_a_replicate_keeps_the_parents_and_errs_about_as_much_as_the_release(case):
    estimation = replace(case.solved(), options=Options(replicates=5))
    errors = []
    for replicate in run_replicates(estimation, Workers()):
        truth = replicate.stand_in(case.persons, 2).read("persons", 2, range(41))
        assert np.array_equal(truth.sum(axis=0), case.counts(estimation, 0).toarray()[0])
        errors.append(abs((case.counts(replicate.estimation, 2) - truth) @ case.table.matrix)[:, 1:].mean())
    assert np.mean(errors) == pytest.approx(np.abs(case.error(estimation, 2)).mean(), rel=0.3)


@each_estimator
def test_with_next_to_no_noise_the_table_is_that_of_the_records(measure, estimator, tmp_path):
    case = Case(tmp_path, persons__measure=measure, budget={"rho": 1e9}, tables={TABLE: {"by": BY}})
    assert not any(case.error(case.solved(estimator), depth).any() for depth in range(3))
