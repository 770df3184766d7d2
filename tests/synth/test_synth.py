"""The synthetic country obeys the preset's rules and has the shape that its documentation promises."""

import errno
import re
import tomllib

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import typer
from typer.testing import CliRunner

from tallyveil.cli.synth import synth
from tallyveil.errors import ConfigError
from tallyveil.synth import country, synthesize
from tallyveil.synth.plan import draw_plan
from tallyveil.synth.shares import divide_each, owners

GEOGRAPHY = ["TABBLKST", "TABBLKCOU", "TABTRACT", "TABBLKGRP", "TABBLK"]
FILES = ["areas.csv", "boundaries.geojson", "persons.parquet", "release.toml", "units.parquet"]

# Each query finds the records or blocks that break a rule.
FAULTS = {
    "block group": "FROM persons WHERE TABBLKGRP != TABBLK[1] OR TABBLKGRP = '0'",
    "unit's block group": "FROM units WHERE TABBLKGRP != TABBLK[1]",
    "GEOID": r"FROM areas WHERE NOT regexp_full_match(GEOID, '\d{15}')",
    "block listed twice": "SELECT GEOID FROM areas GROUP BY ALL HAVING count(*) > 1",
    "block not listed": "FROM units ANTI JOIN areas USING (GEOID)",
    "person codes": """FROM persons WHERE NOT regexp_full_match(
        RTYPE || GQTYPE_PL || VOTING_AGE || CENHISP || CENRACE,
        '(30|5[1-7])[12][12](0[1-9]|[1-5].|6[0-3])')""",
    "unit codes": "FROM units WHERE NOT regexp_full_match(RTYPE || GQTYPE_PL || HH_STATUS, '20[12]|4[1-7]0')",
    "minor in a nursing facility": "FROM persons WHERE GQTYPE_PL = '3' AND VOTING_AGE = '1'",
    "people for the occupied units": """
        FROM (SELECT GEOID, GQTYPE_PL, count(*) p FROM persons GROUP BY ALL)
        FULL JOIN (SELECT GEOID, GQTYPE_PL, count(*) u FROM units WHERE HH_STATUS != '2' GROUP BY ALL)
        USING (GEOID, GQTYPE_PL) WHERE p IS NULL OR u IS NULL OR p NOT BETWEEN u AND 99999 * u""",
    "place in two counties": """SELECT place FROM areas WHERE place IS NOT NULL
        GROUP BY ALL HAVING count(DISTINCT GEOID[:5]) > 1""",
}


def having(parent, child, count):
    return f"SELECT GEOID[:{parent}] FROM units GROUP BY ALL HAVING count(DISTINCT GEOID[:{child}]) {count}"


def place_splits(width):
    return f"""SELECT GEOID[:{width}] FROM areas GROUP BY ALL
        HAVING count(DISTINCT coalesce(place, '')) > 1"""


# Each query finds something that every country must have.
FEATURES = {
    "several states": having(0, 2, ">= 4"),
    "a state of several counties": having(2, 5, "> 1"),
    "a county of several tracts": having(5, 11, "> 1"),
    "a state of one county": having(2, 5, "= 1"),
    "a chain from county to block group": having(5, 12, "= 1"),
    "every residence type": "SELECT 1 FROM units HAVING count(DISTINCT GQTYPE_PL) = 8",
    "a facility-only block": "SELECT GEOID FROM units GROUP BY ALL HAVING bool_and(RTYPE = '4')",
    "an all-vacant block": "SELECT GEOID FROM units GROUP BY ALL HAVING bool_and(HH_STATUS = '2')",
    "a block with no unit": "FROM areas ANTI JOIN units USING (GEOID)",
    "a rural block": "FROM areas WHERE place IS NULL",
    "a block group that a place splits": place_splits(12),
}


def load(folder):
    db = duckdb.connect(config={"threads": 1})
    for name in ("persons", "units"):
        geoid = "TABBLKST || TABBLKCOU || TABTRACT || TABBLK"
        db.execute(f"CREATE TABLE {name} AS SELECT *, {geoid} GEOID FROM '{folder / name}.parquet'")
    db.execute(f"CREATE TABLE areas AS FROM read_csv('{folder / 'areas.csv'}', all_varchar = true)")
    return db


def found(db, queries):
    return {name for name, query in queries.items() if db.execute(query).fetchone()}


@pytest.mark.parametrize(("people", "seed"), [(500, 0), (500, 1), (777, 2), (3_000, 3), (20_000, 0)])
def test_a_small_country_obeys_every_rule_and_has_every_awkward_case(tmp_path, people, seed):
    synthesize(tmp_path / "country", people, seed)
    db = load(tmp_path / "country")
    assert db.execute("SELECT count(*) FROM persons").fetchone() == (people,)
    assert found(db, FAULTS) == set()
    assert found(db, FEATURES) == set(FEATURES)


def test_many_batches_make_one_country_that_the_summary_describes(tmp_path, monkeypatch):
    monkeypatch.setattr(country, "BATCH_PEOPLE", 2_500)
    progress = []
    made = synthesize(tmp_path / "country", 30_000, on_progress=lambda *call: progress.append(call))
    assert len(progress) > 5 and progress == sorted(progress) and progress[-1] == (30_000, 30_000)

    db = load(tmp_path / "country")
    assert found(db, FAULTS) == set()
    levels = ", ".join(f"count(DISTINCT GEOID[:{width}])" for width in (2, 5, 11, 12, 15))
    areas = db.execute(f"SELECT {levels}, count(DISTINCT place) FROM areas").fetchone()
    assert areas == (made.states, made.counties, made.tracts, made.block_groups, made.blocks, made.places)
    units = db.execute("SELECT countif(RTYPE = '2'), countif(RTYPE = '4'), count(DISTINCT GEOID) FROM units")
    assert units.fetchone() == (made.housing_units, made.facilities, made.blocks_with_a_unit)
    persons = db.execute("SELECT count(*), countif(RTYPE = '5') FROM persons")
    assert persons.fetchone() == (made.people, made.people_in_facilities)


def test_the_files_are_plain_ppmf_with_a_configuration(tmp_path):
    made = synthesize(tmp_path / "new" / "country", 500, seed=7)
    folder = made.config.parent
    assert sorted(path.name for path in folder.iterdir()) == FILES
    for name, columns in (("persons", ["VOTING_AGE", "CENHISP", "CENRACE"]), ("units", ["HH_STATUS"])):
        strings = [(column, pa.string()) for column in [*GEOGRAPHY, "RTYPE", "GQTYPE_PL", *columns]]
        assert pq.read_schema(folder / f"{name}.parquet") == pa.schema(strings)
    assert tomllib.loads(made.config.read_text()) == {
        "dataset": "synthetic-500-seed-7",
        "preset": "us-2020-redistricting",
        "area_kinds": ["place"],
        "split_by": ["place"],
        "input": {
            "persons": "persons.parquet",
            "units": "units.parquet",
            "areas": "areas.csv",
            "boundaries": "boundaries.geojson",
        },
    }


def test_the_seed_decides_the_bytes(tmp_path):
    def contents(name, seed):
        synthesize(tmp_path / name, 2_000, seed)
        return [(tmp_path / name / file).read_bytes() for file in FILES]

    first = contents("first", 1)
    assert contents("again", 1) == first
    assert all(a != b for a, b in zip(contents("other", 2), first, strict=True))


def test_the_data_are_at_least_as_hard_as_rhode_island(tmp_path):
    synthesize(tmp_path / "country", 400_000)
    db = load(tmp_path / "country")

    def cells(width):
        each = f"""SELECT GEOID[:{width}], count(DISTINCT (GQTYPE_PL, VOTING_AGE, CENHISP, CENRACE)) n
            FROM persons GROUP BY ALL"""
        return db.execute(f"SELECT avg(n) FROM ({each})").fetchone()[0]

    assert cells(15) > 5.46 and cells(12) > 28.85  # Rhode Island's means in 2010
    assert db.execute("SELECT count(DISTINCT CENRACE) FROM persons").fetchone()[0] >= 60
    spanning = "SELECT place FROM areas WHERE place > '' GROUP BY ALL HAVING count(DISTINCT GEOID[:11]) > 1"
    assert db.execute(spanning).fetchone()

    by_tract = "SELECT countif(CENRACE = '02'), countif(CENRACE = '01') FROM persons GROUP BY GEOID[:11]"
    counts = np.array(db.execute(by_tract).fetchall())
    dissimilarity = np.abs(np.diff(counts / counts.sum(axis=0))).sum() / 2
    assert dissimilarity > 0.35


def test_the_nation_has_the_real_skew():
    plan = draw_plan(331_000_000, np.random.default_rng(0))
    groups = plan.groups
    people = plan.household_people + np.bincount(plan.sites.group, plan.sites.people, len(groups))
    states, counties = np.bincount(groups.state, people), np.bincount(groups.county, people)
    assert people.sum() == 331_000_000
    assert (len(states), len(counties), groups.tract[-1] + 1) == (51, 3_143, 85_000)
    assert (states.min(), states.max()) == pytest.approx((0.58e6, 39e6), rel=0.03)
    assert counties.min() < 100 and counties.max() == pytest.approx(10e6, rel=0.03)
    assert len(set(groups.tract[groups.county == counties.argmax()])) == pytest.approx(2_500, rel=0.05)
    assert (len(groups), plan.blocks.sum()) == pytest.approx((240_000, 8.1e6), rel=0.01)
    assert plan.sites.people.sum() / people.sum() == pytest.approx(0.025, rel=0.01)
    assert plan.blocks.max() <= 1_000 and (np.diff(groups.geoid) > 0).all()


def test_division_keeps_every_total_and_every_quota():
    rng = np.random.default_rng(0)
    sizes, totals = rng.integers(1, 40, 5_000), rng.integers(0, 300, 5_000)
    weights, group = rng.lognormal(0, 3, sizes.sum()), owners(sizes)
    parts = divide_each(totals, sizes, weights)
    assert (np.bincount(group, parts) == totals).all()
    assert np.abs(parts - weights * (totals / np.bincount(group, weights))[group]).max() <= 1


@pytest.mark.parametrize(
    ("people", "seed", "cause"), [(499, 0, "--people"), (10**9, 0, "--people"), (500, -1, "--seed")]
)
def test_bad_arguments_are_refused(tmp_path, people, seed, cause):
    with pytest.raises(ConfigError, match=cause):
        synthesize(tmp_path / "country", people, seed)
    assert not any(tmp_path.iterdir())


def test_nothing_is_overwritten_even_if_it_appears_meanwhile(tmp_path):
    out = tmp_path / "country"
    for on_progress in (lambda *_: out.mkdir(), None):
        with pytest.raises(ConfigError, match=re.escape(str(out))):
            synthesize(out, 500, on_progress=on_progress)
        assert list(tmp_path.rglob("*")) == [out]


@pytest.mark.parametrize(
    ("failure", "raised"),
    [(OSError(errno.ENOSPC, "No space left"), ConfigError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_a_failure_leaves_nothing(tmp_path, failure, raised):
    def fail(*_):
        raise failure

    with pytest.raises(raised):
        synthesize(tmp_path / "country", 500, on_progress=fail)
    assert not any(tmp_path.iterdir())


def test_the_command_says_what_it_wrote_and_what_to_do_next(tmp_path):
    app = typer.Typer()
    app.command()(synth)
    out = tmp_path / "country"
    result = CliRunner().invoke(app, ["--out", str(out), "--people", "1000", "--seed", "3"])
    assert result.exit_code == 0
    assert " 1,000 " in result.output and f"tallyveil release {out / 'release.toml'}" in result.output
