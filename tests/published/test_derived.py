"""Shares, means and medians, against the published microdata."""

import re
import shutil
import tomllib
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from programmes import microdata, rehash
from readers.naming import names

import tallyveil
from tallyveil.api import as_arrow
from tallyveil.spec.config import config_from
from tallyveil.spec.statistics import Quantile
from tallyveil.steps.terms import measurement_key


def loaded(isles, tmp_path, tables, **changes):
    config, inputs = isles
    frames = {name: as_arrow(name, frame) for name, frame in inputs.items()}
    return config_from(config | {"tables": tables} | changes, tmp_path, tables=frames)


def counts_of(config):
    return {name: table for name, table in config["tables"].items() if not {"share", "mean", "median"} & {*table}}


def test_they_are_those_of_the_microdata(published):
    persons = microdata(published).assign(nation="all")
    homes = persons.groupby(["nation", "region", "town", "home"]).size().rename("people").reset_index()
    middles = {"0-9": 4.5, "10-19": 14.5, "20-39": 29.5, "40-64": 52, "65+": 77}
    tables = tallyveil.read_tables(published, labels=True)
    for name, label, records, values, least, lowest in [
        ("far", "Total", persons, 100 * (persons.born == "far"), 30, "town"),
        ("mean_age", "Total", persons, persons.age.map(middles), 30, "region"),
        ("mean_size", "Total", homes, homes.people, 30, "town"),
        ("size_within", "Total", homes, homes.people[homes.people > 1], 30, "region"),
        ("sexes", "0-19, Total", persons, 100 * (persons.sex == "m")[persons.age < "20"], 30, "region"),
    ]:
        assert tables[name].level.iloc[-1] == lowest
        for level, rows in tables[name].groupby("level"):
            groups = values.groupby(records[level])
            expected = groups.mean().where(groups.size() >= least).reindex(rows.geoid)
            np.testing.assert_allclose(rows[label], expected, atol=0.005001)
    assert 0 < tables["mean_size"].Total.isna().sum() < len(tables["mean_size"])
    flags = tallyveil.read_tables(published, flags=True)
    assert "approximate" in flags["mean_age"].iloc[0, 2] and flags["mean_size"].iloc[0, 2] == ""
    assert (flags["mean_size"].iloc[:, 2] == "base too small").equals(tables["mean_size"].Total.isna())


def test_the_median():
    counts, numbers = np.random.default_rng(0).integers(0, 3, (200, 1, 5)).astype(float), np.arange(5.0)
    counts[:, 0, 1] += 1
    single = Quantile(numbers, numbers, numbers, np.ones(5, bool), np.zeros(5, bool), np.inf, False)
    for at in (0.1, 0.5, 0.9):
        true = [np.quantile(np.repeat(numbers, row[0].astype(int)), at) for row in counts]
        np.testing.assert_allclose(replace(single, at=at).of(counts).values[:, 0], true)
    ends = np.array([[0.0, 1], [0, 10], [0, 5.5]])
    banded = Quantile(*ends, np.array([True, False]), np.zeros(2, bool), np.inf, False)
    found = banded.of(np.array([[[3.0, 10], [11, 10], [0, 0]]]))
    np.testing.assert_array_equal(found.values, [[np.median([0, 0, 0, *range(1, 11)]), 0, np.nan]])
    assert found.approximate[0, :2].tolist() == [True, False]


def test_their_intervals(published, isles):
    values, ends = (tallyveil.read_tables(published, "far", intervals=ask)["far"] for ask in (False, True))
    persons = isles[1]["persons"]
    truth = 100 * (persons.born == "far").groupby(persons.region).mean().drop("r1")  # its base is too small
    low, high = ends.set_index("geoid").loc[truth.index].iloc[:, 1:].to_numpy().T
    assert ((low <= truth) & (truth <= high)).all() and 1 < (high - low).min() < 10
    assert ends.far_0001_low.isna().equals(values.far_0001.isna())


def test_the_gate_holds_an_interval_to_its_value(published, command, tmp_path):
    path = shutil.copytree(published, tmp_path / "copy") / "intervals/mean_age/summary.parquet"
    rows = pd.read_parquet(path)
    rows.assign(mean_age_0001_low=rows.mean_age_0001_high + 1).to_parquet(path, index=False)
    rehash(tmp_path / "copy")
    status, said = command("verify", tmp_path / "copy", "--workers", 1)
    assert status == 4 and "(intervals:" in said


def test_they_and_names_leave_the_measurement_key_alone(isles, tmp_path):
    config, inputs = isles
    bare = config | {"quality": None}, {name: frame for name, frame in inputs.items() if name != "names"}
    keys = {measurement_key(loaded(isles, tmp_path, config["tables"]))}
    assert keys == {measurement_key(loaded(bare, tmp_path, counts_of(config)))}


@pytest.mark.parametrize(
    "table",
    [
        {"median": "age", "down_to": "town"},
        {"share": "work", "by": ["born"]},
        {"share": {"size": "1"}, "where": {"sex": "f"}},
    ],
)
def test_a_refusal_gives_the_table_to_add(isles, tmp_path, table):
    tables = counts_of(isles[0]) | {"new": table}
    with pytest.raises(tallyveil.ConfigError, match="new_counts = ") as refusal:
        loaded(isles, tmp_path, tables)
    added = tomllib.loads(re.search(r"new_counts = .*", str(refusal.value))[0])
    assert loaded(isles, tmp_path, tables | added).specification.derived[0].depth == 2


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ({"mean": "work"}, ["tables.new", "work", "number"]),
        ({"mean": "age", "median": "age"}, ["tables.new", "share", "mean", "median"]),
        ({"share": "sex", "by": ["sex"]}, ["tables.new", "sex", "by"]),
        ({"by": ["sex"], "min_base": 5}, ["tables.new", "min_base"]),
        ({"mean": "age", "prefix": "ages_"}, ["tables", "prefix"]),
        ({"median": "aeg"}, ["aeg", "age"]),
    ],
)
def test_refusals(isles, tmp_path, table, cause):
    with pytest.raises(tallyveil.ConfigError) as refusal:
        loaded(isles, tmp_path, counts_of(isles[0]) | {"new": table})
    assert names(refusal.value, *cause), refusal.value
