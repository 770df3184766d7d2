"""With no unit file, the default estimator leaves empty places empty at least as well as the Bureau's."""

import numpy as np
import pandas as pd
import pytest

import tallyveil


def scores(folder, estimator, people, empty):
    """Empty leaves filled, zero cells filled, and the mean errors of totals and of cells."""
    random, count = np.random.default_rng(1), 2400
    sizes = random.lognormal(np.log(people), 0.8, count) * (random.random(count) >= empty)
    shares = random.dirichlet([12, 5, 1, 0.3], count)
    truth, codes = random.poisson(sizes[:, None] * shares), np.array([f"{n // 40:02}{n % 40:02}" for n in range(count)])
    leaf, cell = np.nonzero(truth)
    config = {
        "dataset": "empties",
        "budget": {"epsilon": 3},
        "geography": {"code": "code", "levels": [{"name": "town", "prefix": 2}, {"name": "block", "prefix": 4}]},
        "persons": {"attributes": {"a": {"values": [0, 1]}, "b": {"values": [0, 1]}}},
    }
    persons = pd.DataFrame({"code": codes[leaf], "a": cell // 2, "b": cell % 2, "count": truth[leaf, cell]})
    areas = pd.DataFrame({"code": codes})
    out = tallyveil.release(config, folder / estimator, persons=persons, areas=areas, seed=1, estimator=estimator)
    found = tallyveil.read_tables(out, level="block")["persons"].set_index("geoid").loc[codes].iloc[:, 2:].to_numpy()
    totals, true = found.sum(axis=1), truth.sum(axis=1)
    filled = (totals[true == 0] > 0).mean(), (found[truth == 0] > 0).mean()
    return *filled, np.abs(totals - true).mean(), np.abs(found - truth).sum(axis=1).mean()


@pytest.mark.parametrize(("people", "empty", "cell_error"), [(35, 0.3, 0.9), (1000, 0.02, 1.01)])
def test_empty_leaves_and_zero_cells_stay_so(people, empty, cell_error, tmp_path):
    ours, theirs = (scores(tmp_path, estimator, people, empty) for estimator in ("bayes", "bureau"))
    assert ours[0] <= theirs[0]
    assert ours[1] <= theirs[1] + 0.05
    assert ours[2] <= theirs[2]
    assert ours[3] <= cell_error * theirs[3]


def test_homes_that_are_all_vacant_stay_empty_even_beside_a_hostel(tmp_path):
    """A fifth of the streets have only vacant houses. One in three has a hostel, which can be vacant too."""
    random, count = np.random.default_rng(2), 150
    streets = pd.DataFrame(
        {"town": [f"t{n // 30}" for n in range(count)], "street": [f"s{n:03}" for n in range(count)]}
    )
    units = np.column_stack([random.integers(8, 40, count), np.arange(count) % 3 == 0])
    residents = random.poisson(units * [2.2, 60]) * (random.random(units.shape) > 0.2)
    truth = random.multinomial(residents, [0.2, 0.5, 0.3])
    homes, ages = {"home": {"values": ["house", "hostel"]}}, {"age": {"values": ["young", "adult", "old"]}}
    config = {
        "dataset": "resort",
        "budget": {"rho": 1},
        "geography": {"levels": [{"name": "town"}, {"name": "street"}]},
        "persons": {"attributes": homes | ages},
        "units": {"attributes": homes},
        "residence": {"attribute": "home"},
    }
    typed = streets.merge(pd.DataFrame({"home": homes["home"]["values"]}), how="cross")
    persons = typed.merge(pd.DataFrame({"age": ages["age"]["values"]}), how="cross").assign(count=truth.ravel())
    out = tallyveil.release(config, tmp_path / "out", persons=persons, units=typed.assign(count=units.ravel()), seed=1)
    found = tallyveil.read_tables(out, level="street")["persons_by_home"].set_index("geoid").iloc[:, 2:].to_numpy()
    vacant = (units > 0) & (residents == 0)
    assert vacant.sum(axis=0).min() >= 8
    assert (found[vacant] > 0).mean() <= 0.1
    assert found[residents > 0].all()
