"""A grid that cuts across the smallest areas."""

import tomllib

import numpy as np
import pandas as pd
import pytest
from messages import broken_rules, mentions, naming, note
from registers import checked

import tallyveil
from tallyveil.bureau import export_pl
from tallyveil.errors import ConfigError, InputRefused
from tallyveil.estimate.exact import HEADING
from tallyveil.spec.config import config_from
from tallyveil.steps.terms import measurement_key

# 0102 is not cut, E2 crosses the regions, and nobody lives in E4.
PIECES = pd.DataFrame(
    [
        line.split()
        for line in ("0101 E1 W", "0101 E2 W", "0102 E2 W", "0201 E2 W", "0201 E3 X", "0202 E3 X", "0202 E4 X")
    ],
    columns=["tract", "grid", "coarse"],
).assign(region=lambda pieces: pieces["tract"].str[:2])
NAMED = {"levels": [{"name": "region"}, {"name": "tract"}], "cut_by": ["grid"]}
PREFIXES = {
    "code": "tract",
    "digits_only": True,
    "levels": [{"name": "region", "prefix": 2, "column": "region"}, {"name": "tract", "prefix": 4}],
    "cut_by": "grid",
}
CONFIG = tomllib.loads("""
dataset = "census"
area_within.coarse = "nation"
input = { persons = "persons.csv", areas = "areas.csv" }
budget.rho = 1e7
persons.attributes = { sex.values = ["F", "M"], age.values = ["young", "old"] }
tables = { sex = { by = ["sex"], down_to = "grid" }, age = { by = ["age"], down_to = "tract" } }
""") | {"geography": NAMED}


def people():
    random = np.random.default_rng(1)
    homes = PIECES[:-1].sample(300, replace=True, random_state=1)[["tract", "grid"]].reset_index(drop=True)
    return homes.assign(sex=random.choice(["F", "M"], 300), age=random.choice(["young", "old"], 300))


def measured_by(measure):
    return {"persons": CONFIG["persons"] | {"measure": measure}}


def counts(release, table, level):
    return tallyveil.read_tables(release, table, level=level)[table].set_index("geoid").drop(columns="level")


@pytest.fixture
def check(tmp_path, home):
    def run(records=None, areas=PIECES, **keys):
        (people() if records is None else records).to_csv(tmp_path / "persons.csv", index=False)
        areas.to_csv(tmp_path / "areas.csv", index=False)
        try:
            return checked(config_from(CONFIG | keys, tmp_path), home)
        except InputRefused as refusal:
            return f"Refused: {refusal.reasons()}"

    return run


@pytest.fixture(scope="module")
def noisy(tmp_path_factory):
    folder, config = tmp_path_factory.mktemp("grid"), CONFIG | measured_by("tables") | {"budget": {"rho": 0.5}}
    settings = {"persons": people(), "areas": PIECES, "seed": 1, "replicates": 5, "home": folder / "home"}
    return tallyveil.release(config, folder / "release", **settings)


@pytest.mark.parametrize(("geography", "measure"), [(NAMED, "cells"), (PREFIXES, "tables")])
def test_people_stay_in_their_square_and_their_tract(tmp_path, geography, measure):
    config, persons = CONFIG | measured_by(measure) | {"geography": geography}, people()
    release = tallyveil.release(config, tmp_path / "out", persons=persons, areas=PIECES, seed=1)
    for table, level, values in (("sex", "grid", ["F", "M"]), ("age", "tract", ["young", "old"])):
        true = pd.crosstab(persons[level], persons[table]).reindex(PIECES[level].unique(), fill_value=0)[values]
        assert counts(release, table, level).loc[true.index].to_numpy()[:, 1:].tolist() == true.to_numpy().tolist()
    assert list(tallyveil.read_tables(release, level="grid")) == ["sex"]
    microdata = pd.read_parquet(release / "microdata" / "persons")
    assert list(microdata) == ["region", "tract", "grid", "sex", "age"]
    assert (
        microdata.value_counts(["tract", "grid", "sex"]).to_dict()
        == persons.value_counts(["tract", "grid", "sex"]).to_dict()
    )


def test_noisy_squares_and_tracts_are_sums_of_the_same_pieces(noisy):
    pieces = counts(noisy, "sex", "piece").loc[PIECES["tract"] + "/" + PIECES["grid"]]
    for level in ("grid", "coarse", "tract", "region"):
        assert pieces.groupby(PIECES[level].to_numpy()).sum().to_dict() == counts(noisy, "sex", level).to_dict()


def test_the_release_is_verified_and_exported(noisy, command, tmp_path):
    assert command("verify", noisy, "--workers", 1)[0] == 0
    assert any(
        mentions(line, "pieces", "tract and grid") for line in (noisy / "report.html").read_text("utf-8").splitlines()
    )
    assert command("export", noisy, "--format", "csv", "--level", "grid", "--out", tmp_path / "csv")[0] == 0
    assert pd.read_csv(next(tmp_path.glob("csv*/sex.csv")))["geoid"].tolist() == ["E1", "E2", "E3", "E4"]


@pytest.mark.parametrize(
    ("ids", "level", "tables"),
    [(["101", "0201"], "tract", ["sex", "age"]), (["e2", "E3"], "grid", ["sex"]), (["0101/E2"], "piece", ["sex"])],
)
def test_a_query_lists_tracts_squares_or_pieces(noisy, command, tmp_path, ids, level, tables):
    status, said = command("query", noisy, *ids, "--out", tmp_path / "counts.csv")
    assert status == 0 and any(mentions(line, "ids", level) for line in said.splitlines())
    rows = pd.read_csv(next(tmp_path.glob("counts*.csv")), comment="#")
    spelt = [{"101": "0101", "e2": "E2"}.get(name, name) for name in ids]
    assert rows["count"].tolist() == [n for table in tables for n in counts(noisy, table, level).loc[spelt].sum()]


def test_a_query_of_one_tract_has_its_published_intervals(noisy, command, tmp_path):
    assert command("query", noisy, "0201", "--table", "age", "--out", tmp_path / "counts.csv")[0] == 0
    rows = pd.read_csv(next(tmp_path.glob("counts*.csv")), comment="#")
    published = tallyveil.read_tables(noisy, "age", level="tract", intervals=True)["age"].set_index("geoid")
    assert rows[["low", "high"]].to_numpy().ravel().tolist() == published.loc["0201"].tolist()[1:]


def test_a_query_does_not_take_a_piece_for_its_whole_tract(noisy, command, tmp_path):
    (tmp_path / "list.csv").write_text("tract,grid\n0101,E1\n")
    status, said = command("query", noisy, "--file", tmp_path / "list.csv")
    assert status == 2 and mentions(said, "grid", "tract", "--id")
    status, said = command("query", noisy, "--file", tmp_path / "list.csv", "--id", "grid")
    assert status == 0 and any(mentions(line, "ids", "grid") for line in said.splitlines())


def test_units_are_exact_in_each_piece_and_an_uncut_tract_is_measured_once(tmp_path):
    units = people()[["tract", "grid"]][::2]
    config = CONFIG | {"units": {}, "budget": {"rho": 1}, "tables": {"homes": {"universe": "units", "by": []}}}
    release = tallyveil.release(config, tmp_path / "out", persons=people(), units=units, areas=PIECES, seed=1)
    assert counts(release, "homes", "grid")["homes_0001"].to_dict() == units["grid"].value_counts().to_dict() | {
        "E4": 0
    }
    measured = pd.concat(map(pd.read_parquet, release.glob("measurements/*.parquet")))
    assert set(measured["geoid"][measured["level"] == "piece"]) == {"0101/E1", "0101/E2", "0201/E2", "0201/E3"}


def test_the_bureaus_layout_has_whole_blocks(small_country, tmp_path):
    document = tomllib.loads(small_country.read_text(encoding="utf-8"))
    del document["input"]["boundaries"]
    files = {name: pd.read_parquet(small_country.with_name(f"{name}.parquet")) for name in ("persons", "units")}
    files["areas"] = pd.read_csv(small_country.with_name("areas.csv"), dtype=str)
    for name in ("persons", "units"):
        files[name] = files[name].merge(files["persons"].filter(like="TAB")[:1])
    files["areas"] = files["areas"][files["areas"].iloc[:, 0].str[:2] == files["persons"]["TABBLKST"][0]]
    doubled = {name: pd.concat([rows.assign(grid="A"), rows.assign(grid="B")]) for name, rows in files.items()}
    levels = dict.fromkeys(["nation", "state", "county", "tract", "block_group", "block", "piece"], "1/7")
    document |= {"geography": {"cut_by": "grid"}} | {u: {"budget": {"levels": levels}} for u in ("persons", "units")}
    release = tallyveil.release(document, tmp_path / "out", seed=1, **doubled)
    assert export_pl(release, tmp_path / "pl").left_out == ("piece", "grid")
    header = [line.split("|") for path in tmp_path.glob("pl/*/*geo*.pl") for line in path.read_text().splitlines()]
    assert sum(row[2] == "750" for row in header) == len(files["areas"])


def test_check_names_the_pieces_and_splits_nothing(check):
    said = check(budget={"rho": 1})
    assert (
        "tract (4) > piece (7)" in said
        and "grid (4), coarse (2)" in said
        and mentions(said.partition(HEADING)[2], "pieces", "tract", "grid")
    )
    assert "split by" not in said
    assert "grid (4)\n" in check(area_within={})
    said = check(split_by=["coarse"], areas=PIECES.assign(coarse=list("WXWWWXX")))
    assert any(mentions(line, "tract", "5 pieces", "split by coarse") for line in said.splitlines())


def test_the_codes_of_squares_are_read_like_other_codes(check):
    areas, persons = (rows.assign(grid=rows["grid"].str.replace("E", "00")) for rows in (PIECES, people()))
    assert "grid (4)" in check(persons.assign(grid=persons["grid"].astype(float)), areas)
    said = check(persons, areas.assign(grid=areas["grid"].astype(int)), area_widths={"grid": 3})
    assert mentions(note("codes_rewritten", said), "input.areas", "column grid", 3)
    assert "grid (4)" in check(people().assign(grid=lambda rows: " " + rows["grid"].str.lower()))


@pytest.mark.parametrize(
    ("tract", "square", "rule", "place"),
    [("0101", "E3", "unlisted_piece", "line 7"), ("0101", "", "blank_area", "column grid, line 7")],
)
def test_a_record_outside_the_listed_pieces_is_refused(check, tract, square, rule, place):
    persons = people()
    persons.loc[5, ["tract", "grid"]] = tract, square
    said = check(persons)
    assert broken_rules(said) == {rule} and mentions(said, place)


def test_a_slash_does_not_move_a_record_to_another_piece(check):
    areas = pd.DataFrame({"region": "N", "tract": ["A", "A/1"], "grid": ["1", "2"]})
    assert broken_rules(check(people()[:1].assign(tract="A", grid="1/2"), areas, area_within={})) == {"unlisted_piece"}


@pytest.mark.parametrize(
    ("areas", "geography", "rule", "named"),
    [
        (PIECES, {"levels": NAMED["levels"]}, "cut_area", "`geography.cut_by`"),
        (pd.concat([PIECES, PIECES[:1]]), NAMED, "listed_twice", "line 9"),
        (PIECES.assign(region=list("1211222")), NAMED, "two_parents", "areas.csv"),
        (PIECES.drop(columns="grid"), PREFIXES, None, "grid"),
    ],
)
def test_a_wrong_list_is_refused(check, areas, geography, rule, named):
    said = check(areas=areas, geography=geography, tables={}, area_kinds=["grid"], area_within={})
    assert said.startswith("Refused") and {rule} - {None} <= broken_rules(said) and mentions(said, named)


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        (
            {"input": {"persons": "persons.csv", "units": "units.csv"}, "units": {}},
            ["input.areas", "`geography.cut_by`"],
        ),
        ({"geography": NAMED | {"cut_by": ["Tract"]}}, ["geography.cut_by", '"Tract"']),
        ({"geography": NAMED | {"levels": [{"name": "piece"}]}}, ["`cut_by`", '"piece"']),
        ({"persons": CONFIG["persons"] | {"invariant_total": "grid"}}, ["invariant_total", '"grid"']),
        ({"area_within": {"grid": "region"}}, ["area_within", "grid", "`geography.cut_by`"]),
    ],
)
def test_a_wrong_configuration_is_refused(check, keys, named):
    with pytest.raises(ConfigError, match=naming(*named)):
        check(**keys)


def test_each_grid_has_measurements_of_its_own(tmp_path):
    grids = [None, ["grid"], ["coarse"], ["grid", "coarse"]]
    configs = [config_from(CONFIG | {"geography": NAMED | {"cut_by": g}, "tables": {}}, tmp_path) for g in grids]
    assert len(set(map(measurement_key, configs))) == len(grids)
    assert "cut_by" not in configs[0].specification.as_json()["geography"]
