"""Releases that follow the period before, against the truth and against the same noise released alone."""

import json
import shutil
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from households import WITH_UNITS, census, errors, group, invent, linked, units_of
from messages import mentions
from registers import contents, spent
from steps.changing import TOWNS, counts_in, covered, document, error, of_towns, release

import tallyveil
from tallyveil.errors import ConfigError
from tallyveil.gate.verification import verify
from tallyveil.privacy.ledger import Ledger
from tallyveil.published.opening import Published
from tallyveil.runtime.atomic import sha256, write_json
from tallyveil.runtime.workers import Workers
from tallyveil.runtime.workspace import Workspace
from tallyveil.spec.period import is_after

LAST = 3


@pytest.fixture(scope="module", params=["cells", "tables"])
def series(request, tmp_path_factory):
    """A folder with the years 0 to LAST, each following the one before, and the last once more as `alone`."""
    folder, config, past = tmp_path_factory.mktemp("series"), document(request.param), None
    for year in range(LAST + 1):
        past = release(folder, config, year, counts_in(year), follows=past)
    release(folder, config, LAST, counts_in(LAST), name="alone")
    return folder, config


def within(folder, part):
    return {path: data for path, data in contents(folder).items() if path.parts[0] == part}


def failed(folder):
    return {verdict.name for verdict in verify(folder, Workers()).verdicts if not verdict.passed}


def test_counts_gain_and_their_intervals_stay_true(series):
    following, alone, counts = series[0] / str(LAST), series[0] / "alone", counts_in(LAST)
    assert error(following, counts) < 0.7 * error(alone, counts)
    assert 0.87 <= covered(following, counts).mean() <= 0.98
    widths = [np.diff(of_towns(each, intervals=True)[0])[:, ::2].mean() for each in (following, alone)]
    assert widths[0] < 0.75 * widths[1]


def test_a_change_is_the_published_difference_and_its_interval_holds_the_true_one(series):
    before, now = (series[0] / str(year) for year in (LAST - 1, LAST))
    change, low, high = np.moveaxis(of_towns(now, changes=True)[0].reshape(len(TOWNS), -1, 3), 2, 0)
    true = counts_in(LAST) - counts_in(LAST - 1)
    assert (change == of_towns(now)[0] - of_towns(before)[0]).all()
    assert ((low <= true) & (true <= high)).mean() >= 0.87
    assert (high - low).mean() < np.diff(of_towns(now, intervals=True)[0])[:, ::2].mean()
    with pytest.raises(ConfigError, match="follows"):
        tallyveil.read_tables(series[0] / "alone", changes=True)


def test_the_measurements_and_the_unbiased_estimates_are_free_of_the_past(series):
    for part in ("measurements", "estimates"):
        assert within(series[0] / str(LAST), part) == within(series[0] / "alone", part) != {}


def test_a_release_does_not_grow_with_the_series(series):
    third, fourth = (contents(series[0] / str(year)) for year in (LAST - 1, LAST))
    assert third.keys() == fourth.keys()
    assert sum(map(len, fourth.values())) < 1.05 * sum(map(len, third.values()))


@pytest.mark.parametrize("year", [1, LAST])
def test_it_is_verified_and_reconciled_without_the_period_before(series, year, tmp_path, command):
    copy = shutil.copytree(series[0] / str(year), tmp_path / "copy")
    assert not failed(copy)
    assert command("reconcile", copy, "--out", tmp_path / "again", "--workers", "1")[0] == 0
    assert contents(tmp_path / "again") == contents(copy)


def test_an_unrelated_past_does_no_harm(series, tmp_path):
    other, counts = release(tmp_path, series[1], 0, counts_in(0, country=1)), counts_in(LAST)
    following = release(tmp_path, series[1], LAST, counts, follows=other)
    assert error(following, counts) < 1.03 * error(series[0] / "alone", counts)
    assert covered(following, counts).mean() >= 0.87
    assert max(each.weight for each in Published.open(following).manifest.follows.weights if each.level == "town") < 0.1


def test_a_town_that_doubles_or_empties_is_not_smoothed_and_leads_the_report(series, tmp_path):
    counts, doubled, emptied = counts_in(LAST + 1), [3, 24, 45], [17, 38, 59]
    counts[doubled], counts[emptied], shocked = 2 * counts[doubled], 0, [*doubled, *emptied]
    alone = release(tmp_path, series[1], LAST + 1, counts, name="alone")
    following = release(tmp_path, series[1], LAST + 1, counts, follows=series[0] / str(LAST))
    cells = [np.abs(of_towns(each)[0] - counts)[shocked] for each in (following, alone)]
    totals = [np.abs(of_towns(each)[1][:, 0] - counts.sum(axis=1))[shocked] for each in (following, alone)]
    assert cells[0].mean() < 1.1 * cells[1].mean() and totals[0].mean() < 1.1 * totals[1].mean() + 1
    assert covered(following, counts)[shocked].mean() >= 0.85
    assert error(following, counts) < 0.75 * error(alone, counts)
    (towns,) = [
        e for e in json.loads((following / "report.json").read_text())["change"]["levels"] if e["level"] == "town"
    ]
    assert {each["area"] for each in towns["largest"]} <= {TOWNS[at][1] for at in shocked}
    assert len(towns["largest"]) == 8


def test_what_matches_of_a_changed_register_is_used_and_the_rest_is_named(series, tmp_path):
    towns, counts = [*TOWNS[:57], ("r5", "t5new"), ("r6", "t6far")], counts_in(LAST + 1)[:59]
    config = series[1] | {"tables": series[1]["tables"] | {"sexes": {"by": ["sex"]}}}
    alone = release(tmp_path, config, LAST + 1, counts, towns, name="alone")
    following = release(tmp_path, config, LAST + 1, counts, towns, follows=series[0] / str(LAST))
    assert error(following, counts) < 0.75 * error(alone, counts)
    changes = of_towns(following, changes=True)[0]
    assert np.isnan(changes[57:]).all() and not np.isnan(changes[:57]).any()
    assert list(tallyveil.read_tables(following, changes=True)) == ["age_sex"]
    for said in (
        " ".join(Published.open(following).manifest.follows.unmatched),
        (following / "report.html").read_text(),
    ):
        assert mentions(said, "t5new", "t6far", "r6", "t57", "t59", "sexes")


def test_a_coarser_table_another_order_and_the_other_engine_still_gain(series, tmp_path):
    attributes = {"age": series[1]["persons"]["attributes"]["age"], "sex": {"values": ["m", "f"]}}
    (measure,) = {"cells", "tables"} - {series[1]["persons"]["measure"]}
    persons = {
        "measure": measure,
        "attributes": attributes,
        "recodes": {"wide": {"of": "age", "bands": [0, 20, 40, 60]}},
    }
    config = document(measure, persons=persons, tables={"age_sex": {"by": ["sex", "wide"]}})
    counts = counts_in(LAST + 1)
    alone = release(tmp_path, config, LAST + 1, counts, name="alone")
    following = release(tmp_path, config, LAST + 1, counts, follows=series[0] / str(LAST))
    wide = counts.reshape(-1, 2, 4, 2).sum(axis=3)[:, ::-1].reshape(-1, 8)
    assert error(following, wide) < 0.85 * error(alone, wide)
    assert Published.open(following).manifest.follows.new_tables == ["age_sex"]


def test_a_past_with_other_levels_is_used_where_it_has_them(series, tmp_path):
    coarse = series[1] | {"geography": {"levels": [{"name": "region"}]}}
    following = release(tmp_path, coarse, LAST + 1, counts_in(LAST + 1), follows=series[0] / str(LAST))
    finer = release(tmp_path, series[1], LAST + 2, counts_in(LAST + 2), follows=following)
    for each in (following, finer):
        weights = {weight.level: weight.weight for weight in Published.open(each).manifest.follows.weights}
        assert weights["region"] > 0.1 and not weights.get("town")
        assert not tallyveil.read_tables(each, level="region", changes=True)["age_sex"].isna().any(axis=None)
    assert np.isnan(of_towns(finer, changes=True)[0]).all()


def test_replicates_agree_with_the_margins(series, tmp_path):
    out = release(tmp_path, series[1], LAST, counts_in(LAST), follows=series[0] / str(LAST - 1), replicates=5)
    margins = json.loads((out / "manifest.json").read_text())["margins_of_error"]
    stated, rerun = (
        next(each["error"] for each in margins[key] if (each["level"], each["table"]) == ("town", "age_sex"))
        for key in ("errors", "replicated")
    )
    assert 0.7 < rerun / stated < 1.3
    assert within(out, "tables") == within(series[0] / str(LAST), "tables")


def test_the_bureaus_estimator_draws_on_no_past_and_can_be_followed(tmp_path):
    config = document("cells")
    first = release(tmp_path, config, 0, counts_in(0), estimator="bureau")
    second = release(tmp_path, config, 1, counts_in(1), estimator="bureau", follows=first)
    change, low, _ = np.moveaxis(of_towns(second, changes=True)[0].reshape(len(TOWNS), -1, 3), 2, 0)
    assert (change == of_towns(second)[0] - of_towns(first)[0]).all() and np.isnan(low).all()
    assert not Published.open(second).manifest.follows.weights
    third = release(tmp_path, config, 2, counts_in(2), follows=second)
    assert Published.open(third).manifest.follows.weights[-1].weight > 0.3


def test_a_past_that_must_not_be_followed_is_refused_before_the_charge(series, tmp_path):
    (folder, config), counts = series, counts_in(LAST)
    damaged = shutil.copytree(folder / "1", tmp_path / "damaged")
    next((damaged / "estimates").rglob("*.parquet")).write_bytes(b"")
    uneven, candidate = (shutil.copytree(folder / "0", tmp_path / name) for name in ("uneven", "other/runs/release"))
    (tmp_path / "other" / "locks").mkdir()
    manifest = json.loads((uneven / "manifest.json").read_text())
    manifest["partitions"][-1][-1] += 1
    write_json(uneven / "manifest.json", manifest)
    cases = {
        "candidate": (config, candidate, 1),
        "do not fit": (config, uneven, 1),
        "NOT PRIVATE": (config, folder / "1", None),
        '"register".*"births"': (config | {"dataset": "births"}, folder / "1", 1),
        "fails its hashes": (config, damaged, 1),
        "same period": (config, folder / str(LAST), 1),
        "manifest.json": (config, tmp_path, 1),
    }
    for cause, (own, past, seed) in cases.items():
        with pytest.raises(ConfigError, match=cause):
            release(tmp_path, own, LAST, counts, follows=past, seed=seed)
    with pytest.raises(ConfigError, match="after 2021"):
        release(tmp_path, config, 1, counts, follows=folder / "2")
    assert spent(tmp_path / "workspace") == 0 and not (tmp_path / str(LAST)).exists()


def test_following_costs_nothing_and_a_correction_rewrites_nothing(tmp_path):
    config, home = document("cells"), tmp_path / "workspace"
    Ledger(Workspace.open(home).ledger).set_limit("register", Fraction(1), "a series")
    first = release(tmp_path, config, 0, counts_in(0), seed=None)
    second = release(tmp_path, config, 1, counts_in(1), seed=None, follows=first)
    assert spent(home) == 2 * Fraction("0.15")
    before = contents(first), contents(second)
    corrected = release(tmp_path, config | {"revision": 2}, 0, counts_in(0) + 1, name="corrected", seed=None)
    again = release(tmp_path, config, 1, counts_in(1), name="again", seed=None, follows=corrected)
    assert spent(home) == 3 * Fraction("0.15")
    assert (contents(first), contents(second)) == before and not failed(second)
    assert [Published.open(each).manifest.follows.revision for each in (second, again)] == [1, 2]


def _shift(name):
    return lambda rows: rows.set_column(rows.column_names.index(name), name, pc.add(rows[name], 50))


def _negative_variances(rows):
    lists = rows[-1].combine_chunks()
    negated = pa.ListArray.from_arrays(lists.offsets, pc.negate(lists.values))
    return rows.set_column(rows.num_columns - 1, rows.schema[-1], negated)


@pytest.mark.parametrize(
    ("pattern", "spoil", "rule"),
    [
        ("changes/age_sex/summary.parquet", _shift("age_sex_0002"), "changes"),
        ("changes/age_sex/part-*.parquet", _shift("age_sex_0002_low"), "changes"),
        ("past/tables/age_sex/part-*.parquet", _shift("age_sex_0002"), "past_carried"),
        ("accumulated/persons/level-02-*.parquet", _negative_variances, "accumulated"),
    ],
)
def test_the_gate_notices_a_spoilt_file_under_a_mended_hash(series, tmp_path, pattern, spoil, rule):
    copy = shutil.copytree(series[0] / str(LAST), tmp_path / "copy")
    path, manifest = next(copy.glob(pattern)), json.loads((copy / "manifest.json").read_text())
    pq.write_table(spoil(pq.read_table(path)), path)
    manifest["files"][path.relative_to(copy).as_posix()] = sha256(path)
    write_json(copy / "manifest.json", manifest)
    assert rule in failed(copy)


@pytest.mark.parametrize("with_units", [False, True])
def test_households_gain_and_stay_made_of_their_persons(tmp_path, with_units):
    config = census(budget={"rho": 0.5}, **WITH_UNITS if with_units else {})
    inputs, past = invent(3_000, towns=(20, 20)), None
    inputs |= {"units": units_of(inputs["persons"])} if with_units else {}
    settings = {"seed": 1, "home": tmp_path / "workspace", "say": lambda _: None, **inputs}
    for year in range(4):
        past = tallyveil.release(config, tmp_path / str(year), period=str(year), follows=past, **settings)
    alone = tallyveil.release(config, tmp_path / "alone", period="3", **settings)
    linked(config, past)
    found = [errors(config, each, inputs["persons"], group(inputs["persons"])) for each in (past, alone)]
    ratios = {name: np.divide(*(np.abs(each[name, "town"]).mean() for each in found)) for name in ("people", "sizes")}
    assert ratios["people"] < 0.75 and ratios["sizes"] < 0.95  # the towns' households are alike, so the prior is good
    assert {each.universe for each in Published.open(past).manifest.follows.weights} >= {"persons", "households"}


def test_a_table_of_other_people_in_the_same_place_has_no_changes(tmp_path):
    past = None
    for year, sexes in enumerate([["f", "m"], ["m", "f"]]):
        tables = {"first": {"by": ["age"], "where": {"sex": sexes[0]}}, "men": {"by": ["age"], "where": {"sex": "m"}}}
        config = document("cells", tables=tables)
        config["persons"]["attributes"]["sex"]["values"] = sexes
        past = release(tmp_path, config, year, counts_in(year), follows=past)
    assert list(tallyveil.read_tables(past, changes=True)) == ["men"]


@pytest.mark.parametrize("pair", ["2025 2024", "10 9", "FY2025 FY2024", "2024-10 2024-9", "2025-Jan 2024-Dec"])
def test_periods_are_ordered_only_where_their_names_show_it(pair):
    assert is_after(*pair.split()) and not is_after(*pair.split()[::-1])
    assert not any(is_after(*each.split()) for each in ("2024-Mar 2024-Apr", "12-2024 01-2025", "Q4-2024 Q1-2025"))
