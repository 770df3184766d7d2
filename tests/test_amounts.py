"""Amounts, ratios and hypercubes, from the records to what a reader gets."""

import json
import re
import shutil
import tomllib
from itertools import product
from pathlib import Path

import fastexcel
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from gate.corruptions import edited
from messages import mentions
from programmes import rehash
from pyaxis import pyaxis
from pyjstat import pyjstat

import tallyveil
from tallyveil.errors import ConfigError, TallyveilError
from tallyveil.inputs.codes import plain_numbers
from tallyveil.spec.amounts import Amount
from tallyveil.spec.config import config_from
from tallyveil.spec.period import standard_period

TOWNS = pd.DataFrame([(f"r{r}", f"t{r}{t}") for r in range(4) for t in range(6)], columns=["region", "town"])
BOUNDS = -20_000, 400_000
CONFIG = {
    "dataset": "incomes",
    "period": "2026-3",
    "budget": {"rho": 2},
    "geography": {"levels": [{"name": "region"}, {"name": "town"}]},
    "persons": {
        "attributes": {
            "sex": {"values": ["f", "m"], "labels": ["Women", "Men"]},
            "age": {"bands": {"from": 0, "to": 80, "step": 10}, "maximum": 120},
            "income": {"amount": BOUNDS, "decimal": ".", "unknown": "none"},
        },
        "recodes": {
            "broad": {"of": "age", "bands": [0, 20, 60]},
            "twenties": {"of": "age", "bands": [0, 20, 40, 60, 80]},
        },
    },
    "tables": {
        "cube": {"by": ["sex", "broad", "twenties", "age"]},
        "total": {"sum": "income", "by": ["sex"]},
        "mean": {"mean": "income", "by": ["sex"]},
        "median": {"median": "income", "by": ["sex"]},
        "top": {"quantile": "income", "at": 0.9, "by": ["sex"]},
        "richest": {"quantile": "income", "at": 0.999, "down_to": "nation"},
        "women": {"mean": "income", "where": {"sex": "f"}, "down_to": "region"},
        "mean_age": {"mean": "age", "by": ["sex"]},
        "median_age": {"median": "age", "by": ["sex"]},
        "old": {"ratio": {"age": "60+"}, "to": {"age": "20-59"}, "by": ["sex"]},
    },
}


def invent(count=30_000):
    """Towns differ in income by a factor of four. Some incomes are losses, many are zero, and children have none."""
    random = np.random.default_rng(0)
    town, sex = random.integers(len(TOWNS), size=count), random.choice(["f", "m"], count)
    age = random.triangular(-40, 30, 98, count).astype(int) % 98
    income = random.lognormal(9.3 + 0.06 * town + 0.3 * (sex == "m"), 0.9).round(2)
    income *= random.choice([1, 0, -0.2], count, p=[0.82, 0.15, 0.03])
    return TOWNS.iloc[town].reset_index(drop=True).assign(sex=sex, age=age, income=np.where(age < 10, np.nan, income))


PERSONS = invent()
CLIPPED = PERSONS.assign(income=PERSONS.income.clip(*BOUNDS))
TRUTHS = {
    "total": lambda rows: rows.income.sum(),
    "mean": lambda rows: rows.income.mean(),
    "median": lambda rows: rows.income.median(),
    "top": lambda rows: rows.income.quantile(0.9),
    "mean_age": lambda rows: rows.age.mean(),
    "median_age": lambda rows: rows.age.median(),
    "old": lambda rows: 100 * (rows.age >= 60).sum() / rows.age.between(20, 59).sum(),
}


def release(folder, config=CONFIG, persons=PERSONS, seed=1):
    settings = {"seed": seed, "home": folder / "home", "say": lambda _: None}
    return tallyveil.release(config, folder / "out", persons=persons, areas=TOWNS, **settings)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    return release(tmp_path_factory.mktemp("amounts"))


def read(folder, table, level, **content):
    return tallyveil.read_tables(folder, table, level=level, **content)[table].iloc[:, 2:].to_numpy()


def truth(table, rows):
    return [TRUTHS[table](each) for each in (rows, rows[rows.sex == "f"], rows[rows.sex == "m"])]


def specification(**tables):
    document = CONFIG | {"tables": CONFIG["tables"] | tables, "input": {"persons": "p", "areas": "a"}}
    config = config_from(document, Path())
    config.require_measurable()
    return config.specification


@pytest.mark.parametrize("table", TRUTHS)
def test_intervals_hold_the_value_of_the_records(made, table):
    true, ends = (
        np.array([truth(table, rows) for _, rows in CLIPPED.groupby("town")]),
        read(made, table, "town", intervals=True),
    )
    assert ((ends[:, ::2] <= true) & (true <= ends[:, 1::2])).mean() >= 0.85
    assert np.median(np.diff(ends)[:, ::2] / true) < 0.4 and np.abs(read(made, table, "town") / true - 1).mean() < 0.06


def test_means_keep_their_level_and_their_spread(made):
    assert read(made, "mean", "nation")[0, 0] == pytest.approx(CLIPPED.income.mean(), rel=0.01)
    true = CLIPPED.groupby("town").income.mean()
    assert np.polyfit(np.log(true), np.log(read(made, "mean", "town")[:, 0]), 1)[0] == pytest.approx(1, abs=0.06)


def test_sums_add_up_exactly(made):
    towns, nation = read(made, "total", "town"), read(made, "total", "nation")
    assert (towns.sum(axis=0) == nation).all() and (towns[:, 1:].sum(axis=1) == towns[:, 0]).all()


def test_a_generous_bound_invents_no_millionaires(tmp_path):
    persons = {"attributes": {"income": {"amount": [0, 10**8], "decimal": ".", "unknown": "none"}}}
    out = release(tmp_path, CONFIG | {"persons": persons, "tables": {"mean": {"mean": "income"}}})
    assert read(out, "mean", "nation").item() == pytest.approx(PERSONS.income.clip(0).mean(), rel=0.015)


def test_an_amount_of_households(tmp_path):
    persons = PERSONS[:6_000].assign(home=lambda rows: rows.town + (rows.groupby("town").cumcount() // 2).astype(str))
    persons["rent"] = persons.groupby("home").age.transform("first") * 10 + 200
    households = {"id": "home", "attributes": {"rent": {"amount": [0, 5_000]}}}
    tables = {"sexes": {"by": ["sex"]}, "rent": {"universe": "households", "mean": "rent"}}
    config = CONFIG | {"persons": {"attributes": {"sex": {"values": ["f", "m"]}}}, "households": households}
    outs = [release(tmp_path / str(seed), config | {"tables": tables}, persons, seed) for seed in range(1, 5)]
    true = persons.drop_duplicates("home").rent.mean()
    low, high = np.array([read(out, "rent", "nation", intervals=True)[0] for out in outs]).T / true
    assert low.min() > 0.95 and low.max() <= 1 <= high.min()
    assert (high - low).max() < 0.1
    assert high.mean() < 1.045  # the noise in the empty top bands moves one draw's from 1.025 to 1.055
    assert [read(out, "rent", "nation")[0, 0] for out in outs] == pytest.approx([true] * len(outs), rel=0.01)


def test_a_value_in_an_open_band_is_a_bound_in_every_form(made, command, tmp_path):
    low, high = read(made, "richest", "nation", intervals=True)[0]
    assert np.isnan([high, read(made, "richest", "nation").item()]).all() and 300_000 < low <= BOUNDS[1]
    assert read(made, "richest", "nation", flags=True).item() == (bound := f"at least {low:.0f}")
    for form in ("long", "xlsx", "jsonstat"):
        assert command("export", made, "--format", form, "--table", "richest", "--out", tmp_path / form)[0] == 0
    assert pd.read_csv(tmp_path / "long" / "richest.csv").flag.item() == bound
    sheet = fastexcel.read_excel(tmp_path / "xlsx" / "tables.xlsx").load_sheet("richest", header_row=2).to_pandas()
    assert sheet.richest_0001.item() == bound
    document = json.loads((tmp_path / "jsonstat" / "richest.json").read_text())
    assert (document["value"], document["status"]) == ([None, low, None], {"0": ">="})
    assert bound in command("query", made, "all", "--table", "richest")[1]


@pytest.mark.parametrize(("table", "end"), [("mean", "low"), ("mean", "high"), ("median_age", "low")])
def test_the_gate_stops_an_interval_that_lacks_an_end_for_no_open_band(made, command, tmp_path, table, end):
    copy = shutil.copytree(made, tmp_path / "copy")
    edited(f"intervals/{table}/summary.parquet", {"geoid": "r1"}, **{f"{table}_0001_{end}": None})(copy)
    rehash(copy)
    status, said = command("verify", copy)
    assert status and f"(intervals: intervals/{table}/summary.parquet r1)" in said, said


def test_a_hypercube_has_every_subtotal_and_nested_group_in_every_export(made, command, tmp_path):
    for form in ("long", "sdmx", "jsonstat", "px"):
        assert (
            command("export", made, "--format", form, "--table", "cube", "--level", "region", "--out", tmp_path / form)[
                0
            ]
            == 0
        )
    rows = pd.read_csv(tmp_path / "long" / "cube.csv").set_index(["geoid", "sex", "age"]).sort_index()
    ages = ["_T", "0-19", "0-9", "10-19", "20-59", "20-39", "20-29", "30-39", "40-59", "40-49", "50-59", "60+"]
    ages += ["60-79", "60-69", "70-79", "80+"]
    order = [*product(TOWNS.region.unique(), ["_T", "f", "m"], ages)]
    assert sorted(order) == rows.index.tolist() and rows[["low", "high"]].notna().all(axis=None)
    cube = rows.loc[order].value.to_numpy().reshape(4, 3, -1)
    assert (cube[:, 0] == cube[:, 1:].sum(axis=1)).all() and (
        cube[..., 4] == cube[..., [6, 7, 9, 10]].sum(axis=2)
    ).all()
    true = PERSONS[PERSONS.age.between(20, 59)].groupby("region").size()
    assert np.abs(cube[:, 0, 4] - true).max() < 25
    document, px = (
        (tmp_path / "jsonstat" / "cube.json").read_text(),
        pyaxis.parse(str(tmp_path / "px" / "cube.px"), "utf-8"),
    )
    assert pyjstat.Dataset.read(document).write("dataframe").query("measure == 'Count'").value.tolist() == [*cube.flat]
    assert json.loads(document)["dimension"]["age"]["category"]["child"]["60+"] == ["60-79", "80+"]
    assert px["DATA"].query("measure == 'Count'").DATA.astype(int).tolist() == [*cube.flat]
    assert len(px["METADATA"]["MATRIX"][0]) <= 20 and "AGGREGALLOWED=NO" in (tmp_path / "px" / "cube.px").read_text()
    observations = pd.read_csv(tmp_path / "sdmx" / "cube.csv")
    assert sorted(observations.OBS_VALUE) == sorted(cube.flat) and set(observations.TIME_PERIOD) == {"2026-03"}


def test_a_code_list_has_another_id_once_its_content_differs(made, command, tmp_path):
    ids = []
    for level in ("region", "town"):
        command("export", made, "--format", "sdmx", "--table", "old", "--level", level, "--out", tmp_path / level)
        ids.append({*re.findall(r'id="((?:CL|DSD)_\w+)"', (tmp_path / level / "structure.xml").read_text())})
    assert sorted(each[:-9] for each in ids[0] - ids[1]) == ["CL_AREA", "DSD_OLD"] and len(ids[0] & ids[1]) == 2


def test_a_query_takes_areas_of_any_level_and_gives_statistics(made, command, tmp_path):
    def query(*ids):
        out = tmp_path / f"{'-'.join(ids)}.csv"
        assert command("query", made, *ids, "--out", out)[0] == 0
        return pd.read_csv(out).groupby("table")

    region, mixed = query("r1"), query("r1", "t20", "t21")
    for table in ("cube", "women", "median", "old"):
        rows = region.get_group(table)
        assert (rows["count"] == read(made, table, "region")[1]).all()
        np.testing.assert_allclose(
            rows[["low", "high"]].to_numpy().ravel(), read(made, table, "region", intervals=True)[1]
        )
    assert "women" not in mixed.groups and "richest" not in region.groups
    true = truth("mean", CLIPPED[(CLIPPED.region == "r1") | CLIPPED.town.isin(["t20", "t21"])])
    assert mixed.get_group("mean")["count"].tolist() == pytest.approx(true, rel=0.03)
    assert mentions(command("query", made, "r1", "t10")[1], "twice", "t10")


def test_check_says_what_the_bounds_clip_and_init_drafts_an_amount(command, tmp_path):
    PERSONS.to_csv(tmp_path / "people.csv", index=False, sep=";", decimal=",")
    draft = tmp_path / "draft.toml"
    assert command("init", tmp_path / "people.csv", "--out", draft)[0] == 0
    drafted = tomllib.loads(text := draft.read_text())
    low, high = drafted["persons"]["attributes"]["income"]["amount"]
    assert low <= PERSONS.income.min() and PERSONS.income.max() <= high and "mean_income" in drafted["tables"]
    draft.write_text(re.sub(r".*from_data = true.*", "", re.sub(r"amount = .*", f"amount = {[*BOUNDS]}", text)))
    status, said = command("check", draft)
    below, above = (PERSONS.income < BOUNDS[0]).sum(), (PERSONS.income > BOUNDS[1]).sum()
    assert status == 0 and f"{below} below its bounds, and {above} above" in said, said


@pytest.mark.parametrize(
    ("income", "finding"),
    [(PERSONS.income.fillna(code), "code_as_amount") for code in (9_999_999, 99_999)]
    + [(PERSONS.income / 10**5, "amount_too_coarse")],
)
def test_a_code_or_a_wrong_unit_is_never_counted_in_silence(tmp_path, income, finding):
    with pytest.raises(TallyveilError) as refused:
        release(tmp_path, persons=PERSONS.assign(income=income))
    assert finding in refused.value.findings


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ({"share": {"age": "60+"}, "where": {"age": "20-59"}}, ["always zero", "ratio"]),
        ({"ratio": {"age": "60+"}}, ["to"]),
        ({"quantile": "income"}, ["at"]),
        ({"mean": "income", "by": ["sx"]}, ["sx", "sex"]),
        ({"median": "income", "at": 0.4}, ["at", "quantile"]),
        ({"sum": "income", "min_base": 5}, ["min_base"]),
        ({"by": [], "where": {"income": "10000+"}}, ["bands"]),
    ],
)
def test_a_table_that_cannot_be_meant_is_refused(table, words):
    with pytest.raises(ConfigError) as refused:
        specification(t=table)
    assert mentions(str(refused.value), "tables.t", *words)


def test_only_the_counts_that_are_lacking_are_added_and_titles_say_who_is_counted():
    made = specification(t={"by": ["broad"], "where": {"sex": "f"}})
    assert [table.name for table in made.tables] == ["cube", "t", "income_bands_by_sex"]
    assert made.tables[1].title == "Persons by broad, where sex is Women"


def test_the_bands_of_an_amount_never_change():
    assert Amount(-2, 200).starts("", [100]) == [
        *range(-2, 14),
        *(14, 18, 22, 28, 36, 45, 56, 71, 89, 100, 112, 141, 178, 200),
    ]
    assert len(Amount(0, 1_500_000).starts("", ())) == 50 and Amount(1900, 2020).starts("", ())[:3] == [
        1900,
        1901,
        1904,
    ]


def test_periods_are_written_as_sdmx_knows_them():
    given = ["2026", "2026q1", "2026-3", "2026H2", "2026-W5", "2026-12-31", "2026-13", "spring"]
    assert [*map(standard_period, given)] == [
        "2026",
        "2026-Q1",
        "2026-03",
        "2026-S2",
        "2026-W05",
        "2026-12-31",
        None,
        None,
    ]


def test_only_the_configuration_says_whether_a_mark_parts_thousands():
    texts, nan = pa.array(["1,234", "12,5", "-1,200,000.5", "1.234", "1 234"]), np.nan
    np.testing.assert_equal(plain_numbers(texts, None), [nan, 12.5, nan, nan, nan])
    np.testing.assert_equal(plain_numbers(texts, "."), [1234, nan, -1_200_000.5, 1.234, 1234])
    np.testing.assert_equal(plain_numbers(texts, ","), [1.234, 12.5, nan, 1234, 1234])
