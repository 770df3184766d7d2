"""The margins that a release has by default, against its records."""

import json
import shutil

import households
import numpy as np
import pandas as pd
import pytest
from programmes import PROGRAMME, VALUES, count, invent, programme, rehash, release

import tallyveil
from tallyveil.published.opening import Published

INPUTS = invent(6_000, (12, 1, 17, 20))
AREAS = INPUTS["areas"].assign(ward=[f"w{at % 7}" for at in range(50)])
SETTINGS = {"area_kinds": ["ward"], "area_within": {"ward": "nation"}, "budget": {"rho": 0.2}}
DERIVED = {"far": {"share": {"born": "far"}}, "mean_age": {"mean": "age"}}


def scored(folder, config=PROGRAMME):
    """By table and level: the true cells, the published ones, and the intervals' ends."""
    records, found = INPUTS["persons"].merge(AREAS), {}
    counts, ends = (tallyveil.read_tables(folder, *config["tables"], intervals=each) for each in (False, True))
    for name, table in counts.items():
        for level, rows in table.groupby("level"):
            bounds = ends[name].loc[rows.index].iloc[:, 4:].to_numpy()
            true = count(records, config["tables"][name]["by"], level, rows.geoid)
            found[name, level] = np.stack([true, rows.iloc[:, 3:], bounds[:, ::2], bounds[:, 1::2]])
    return found


def coverage(arrays):
    true, _, low, high = np.hstack([array.reshape(4, -1) for array in arrays])
    return np.mean(((low <= true) & (true <= high))[true > 0])


@pytest.fixture(scope="module", params=["cells", "tables"])
def draws(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    config = programme(**SETTINGS, persons__measure=request.param, tables=PROGRAMME["tables"] | DERIVED)
    inputs = INPUTS | {"areas": AREAS}
    return [release(config, inputs, folder / str(seed), seed=seed, home=folder / "workspace") for seed in (1, 2, 3)]


@pytest.mark.parametrize("level", ["region", "ward", "town"])
def test_intervals_hold_nine_in_ten_and_the_report_gives_the_real_error(draws, level):
    cells = [{name: array for (name, at), array in scored(draw).items() if at == level} for draw in draws]
    assert 0.85 < coverage(array for of_draw in cells for array in of_draw.values()) < 0.99
    real = sum(np.abs(array[1] - array[0]).mean() for of_draw in cells for array in of_draw.values())
    tables = [table for draw in draws for table in json.loads((draw / "report.json").read_text())["accuracy"]["tables"]]
    stated = sum(table["errors"][level]["error"] for table in tables if table["table"] in cells[0])
    assert 1 / 1.3 < stated / real < 1.3


def test_a_share_is_covered(draws):
    true = INPUTS["persons"].groupby("town").born.agg(lambda born: 100 * (born == "far").mean())
    ends = pd.concat(tallyveil.read_tables(each, "far", level="town", intervals=True)["far"] for each in draws).dropna()
    true, low, high = true[ends.geoid].to_numpy(), *ends.iloc[:, 2:].to_numpy().T
    assert len(ends) > 90 and np.mean((low <= true) & (true <= high)) > 0.85 and np.median(high - low) < 25


def test_an_export_has_intervals_for_its_subtotals(draws, command, tmp_path):
    arguments = "--format", "jsonstat", "--table", "born_stage", "--level", "town", "--out", tmp_path / "out"
    assert command("export", draws[0], *arguments)[0] == 0
    exported = json.loads((tmp_path / "out" / "born_stage.json").read_text())
    value, low, high = np.reshape(exported["value"], exported["size"])[:, 1:, 0].transpose(2, 0, 1)
    true = count(INPUTS["persons"], ["born"], "town", exported["dimension"]["area"]["category"]["index"])
    assert ((low <= value) & (value <= high)).all() and coverage([np.stack([true, value, low, high])]) > 0.85
    assert np.mean(high - low) < 6 * np.abs(value - true).mean()  # a normal error needs 4.1


def test_an_only_child_has_its_parents_intervals(draws):
    rows = tallyveil.read_tables(draws[0], "born_stage", intervals=True)["born_stage"].set_index("geoid")
    assert rows.loc["r1"].iloc[1:].tolist() == rows.loc["t1-000"].iloc[1:].tolist()


def test_replicates_check_the_margins_and_leave_them_as_they_are(draws, command, tmp_path):
    assert command("reconcile", draws[0], "--out", tmp_path / "out", "--replicates", 6, "--workers", 1)[0] == 0
    before, after = (Published.open(folder).manifest for folder in (draws[0], tmp_path / "out"))
    assert {
        name: digest for name, digest in before.files.items() if name.startswith("intervals/")
    }.items() <= after.files.items()
    counts = json.loads((tmp_path / "out" / "report.json").read_text())["accuracy"]["by_level"]["town"]["tables"]
    ratios = [counts[figure] / counts["replicated"][figure] for figure in ("error", "margin")]
    assert 0.7 < min(ratios) < max(ratios) < 1.4
    assert "6 replicates" in (tmp_path / "out" / "report.html").read_text()


@pytest.mark.parametrize("has_errors", [True, False])
def test_an_extension_has_intervals_for_the_counts_that_it_repeats(has_errors, tmp_path):
    attributes, tables = PROGRAMME["persons"]["attributes"], PROGRAMME["tables"]
    held = {name: tables[name] for name in ("ages", "stage_work")}
    first = programme(persons__attributes={name: attributes[name] for name in ("sex", "work", "age")}, tables=held)
    earlier = release(first | {"budget": {"rho": 0.2}}, INPUTS, tmp_path / "1")
    before = scored(earlier, first)
    if not has_errors:
        shutil.rmtree(earlier / "errors")
        rehash(earlier)
    added = {"born_stage": tables["born_stage"], "work": {"by": ["work"]}}
    config = programme(extends=str(earlier), persons={"attributes": {"born": attributes["born"]}}, tables=added)
    after = scored(release(config, INPUTS, tmp_path / "2"), {"tables": held | added})
    assert all((after[key] == array).all() for key, array in before.items()) == has_errors
    for name in (*held, *added):
        arrays = [array for (table, _), array in after.items() if table == name]
        true, published, low, high = np.hstack([array.reshape(4, -1) for array in arrays])
        assert coverage(arrays) > 0.82 and np.mean(high - low) < 8 * np.abs(published - true).mean()


@pytest.mark.parametrize("seed", [2, 3])
def test_a_small_group_of_many_empty_cells_is_little_inflated_and_its_interval_shows_it(seed, tmp_path):
    random = np.random.default_rng(0)
    age = random.integers(0, 90, 20_000)
    work = np.where(random.random(len(age)) < np.clip((age - 50) / 20, 0, 0.95), "retired", "not")
    persons = pd.DataFrame({"town": "t", "age": age, "work": work, "sex": random.choice(VALUES["sex"], len(age))})
    attributes = {
        "sex": {"values": VALUES["sex"]},
        "age": {"bands": list(range(90)), "maximum": 89},
        "work": {"values": ["retired", "not"]},
    }
    young = {"lines": [{"where": {"work": "retired", "age": "0-29"}}, {"by": ["sex", "age", "work"]}]}
    config = programme(
        geography={"levels": [{"name": "town"}]},
        persons={"measure": "tables", "attributes": attributes},
        tables={"young": young},
        budget={"rho": 0.05},
    )
    inputs = {"persons": persons, "areas": pd.DataFrame({"town": ["t"]})}
    folder, plain = (
        release(config, inputs, tmp_path / name, estimator=name, seed=seed) for name in ("bayes", "bureau")
    )
    counts, ends = (tallyveil.read_tables(folder, intervals=each)["young"].iloc[0] for each in (False, True))
    assert counts["young_0001"] < 0.5 * tallyveil.read_tables(plain)["young"].young_0001[0]
    assert ends["young_0001_low"] == 0


def test_the_bureaus_estimator_has_intervals_from_replicates_even_for_a_share_of_nobody(tmp_path):
    config = programme(
        tables=PROGRAMME["tables"] | {"far": {"share": {"born": "far"}, "min_base": 5}}, budget={"rho": 0.05}
    )
    folder = release(config, invent(), tmp_path / "out", estimator="bureau", replicates=5)
    values, ends = (tallyveil.read_tables(folder, "far", intervals=each)["far"] for each in (False, True))
    assert Published.open(folder).manifest.margins_of_error.source == "replicates" and not (folder / "errors").exists()
    assert (values.far_0001 == 0).any() and (ends.far_0001_high > ends.far_0001_low)[values.far_0001.notna()].all()


@pytest.mark.parametrize(
    ("mechanism", "epsilon", "kind"), [("discrete_laplace", 250, "noisy"), ("discrete_laplace", 10**5, "exact")]
)
def test_counts_are_called_exact_only_where_the_noise_is_next_to_none(mechanism, epsilon, kind, tmp_path):
    folder = release(programme(budget={"mechanism": mechanism, "epsilon": epsilon}), invent(), tmp_path / "out")
    tables = json.loads((folder / "report.json").read_text())["accuracy"]["tables"]
    assert {table["errors"]["town"]["kind"] for table in tables if table["table"] == "born_stage"} == {kind}


def test_odd_tables_have_intervals(tmp_path):
    """One cell, tables of persons by their household at two depths, and units that the invariants settle."""
    inputs = households.invent()
    tables = households.CENSUS["tables"] | {
        "girls": {"by": ["age", "sex"], "where": {"age": "child", "sex": "f"}},
        "owners": {"by": ["tenure"], "down_to": "nation"},
    }
    folder = release(households.census(tables=tables), inputs, tmp_path / "homes")
    assert tallyveil.read_tables(folder, intervals=True).keys() == tables.keys()
    persons = INPUTS["persons"][:300]
    units = pd.concat([persons[::3], persons.drop_duplicates("town")])[["region", "town"]]
    config = programme(
        persons__measure="cells", units={}, tables={"homes": {"universe": "units", "by": []}, "sexes": {"by": ["sex"]}}
    )
    folder = release(config, {"persons": persons, "units": units}, tmp_path / "units")
    ends = tallyveil.read_tables(folder, "homes", intervals=True)["homes"]
    assert (ends.homes_0001_low == ends.homes_0001_high).all()
