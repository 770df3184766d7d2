"""The evaluation's figures are those of a plain count, and they go nowhere but its own private folder."""

import itertools
import json
import re
import shutil
import stat
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from statistics import mean

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from censuses import ADULT, CHILD, HOUSEHOLD, OCCUPIED, PRISON, Block, Census, block, published, rows_of
from messages import mentions, naming

import tallyveil
from tallyveil.errors import ConfigError, InputRefused, TallyveilError
from tallyveil.evaluation import comparison
from tallyveil.evaluation.comparison import evaluate
from tallyveil.geography.public import PublicFolder
from tallyveil.published.manifest import Manifest, hash_files
from tallyveil.published.opening import Published
from tallyveil.runtime.workers import Workers
from tallyveil.runtime.workspace import Workspace


def mixed(first, second, place=""):
    base = block(adults=first, children=2, homes=3, vacant=1, place=place)
    return Block(base.persons + block(adults=second, race="02").persons, base.units, place)


CENSUS = Census(
    {
        "111": mixed(4, 1, "a"),
        "112": mixed(30, 2, "b"),
        "113": block(place="nobody"),
        "114": block(children=3, homes=1, place="a"),
        "121": block(adults=2, homes=1, facilities={PRISON: 60}, place="a"),
        "122": mixed(1, 240),
        "211": mixed(70, 5, "b"),
        "212": block(vacant=2),
    },
    budget="rho = 0.5",
    has_areas=True,
)
CHILDREN = '[evaluation]\nchildren = { age = "1" }\n'
BLOCKS = [geoid for geoid, contents in CENSUS.blocks.items() if contents.units]
AREAS = {level: lambda geoid, width=width: geoid[:width] or "US" for level, width in CENSUS.levels.items()}
AREAS["place"] = lambda geoid: CENSUS.blocks[geoid].place
TRUTH = CENSUS.records("persons")


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """The configuration; a release of it; and one that was made without its places."""
    folder = tmp_path_factory.mktemp("evaluated")
    config, plain = CENSUS.write(folder / "input"), replace(CENSUS, has_areas=False).write(folder / "plain")
    config.write_text(config.read_text() + CHILDREN)
    return (
        config,
        tallyveil.release(config, folder / "with-places", seed=1, home=folder / "home"),
        tallyveil.release(plain, folder / "<b>$without$", seed=2, estimator="bureau", home=folder / "home"),
    )


def figures(config, releases, out):
    evaluate(config, releases, out, Workspace.open(), Workers())
    return json.loads((out / "evaluation.json").read_text())["releases"]


def count(records, level, test=lambda cell: True):
    """For each area that has a unit, the records that pass a test of their cell."""
    counts = Counter({AREAS[level](geoid): 0 for geoid in BLOCKS})
    for (geoid, *cell), n in records.items():
        counts[AREAS[level](geoid)] += n * test(tuple(cell))
    return {area: n for area, n in counts.items() if area}


def errors(persons, level, test=lambda cell: True):
    true = count(TRUTH, level, test)
    return {area: n - true[area] for area, n in count(persons, level, test).items()}


def absolute(persons, level, tests):
    return sum(mean(map(abs, errors(persons, level, test).values())) for test in tests)


def dissimilarity(records, level, test):
    group, others = count(records, level, test), count(records, level, lambda cell: not test(cell))
    return sum(abs(group[area] / sum(group.values()) - others[area] / sum(others.values())) for area in group) / 2


def near(value):
    return pytest.approx(value, abs=1e-5)


@pytest.mark.usefixtures("no_charts")
def test_every_figure_is_that_of_a_plain_count(made, tmp_path):
    config, *releases = made
    for release, found in zip(releases, figures(config, releases, tmp_path / "out"), strict=True):
        persons, units = published(release, "persons"), published(release, "units")
        assert found["keeps_invariants"] and list(found["levels"]) == list(AREAS)
        assert (found["intervals"] is None) == (Published.open(release).manifest.estimator == "bureau")
        cells = {cell[2:] for cell in persons | TRUTH}
        for level, scores in found["levels"].items():
            assert scores["areas"] == len(count(TRUTH, level))
            assert scores["total"] == near(absolute(persons, level, [bool]))
            assert scores["total_bias"] == near(mean(errors(persons, level).values()))
            assert scores["cells"] == near(
                absolute(persons, level, [lambda c, cell=cell: c[1:] == cell for cell in cells])
            )
            by_age = CENSUS.tables()["persons_by_age"][1]
            assert scores["tables"]["persons_by_age"] == near(absolute(persons, level, by_age))
            assert scores["queries"]["persons"]["age"] == near(absolute(persons, level, by_age[1:]))
        assert found["levels"]["block"]["total"] > 0

        sizes, missed = count(TRUTH, "block"), errors(persons, "block")
        assert [band["from"] for band in found["leaf_sizes"].values()] == [0, 10, 50, 200]
        for band, end in zip(found["leaf_sizes"].values(), (10, 50, 200, 1000), strict=True):
            assert band["bias"] == near(mean(missed[b] for b in BLOCKS if band["from"] <= sizes[b] < end))

        given, possible = count(persons, "block"), {cell[:2] for cell in CENSUS.records("units")}
        every = [(*home, *cell) for home in possible for cell in itertools.product("12", "12", ("01", "02"))]
        zero = [cell for cell in every if not TRUTH[cell]]
        for kind, outcomes in {
            "empty_leaves_filled": [given[b] > 0 for b in BLOCKS if not sizes[b]],
            "zero_cells_filled": [persons[cell] > 0 for cell in zero],
            "inhabited_leaves_emptied": [given[b] == 0 for b in BLOCKS if sizes[b]],
            "other_cells_emptied": [persons[cell] == 0 for cell in +TRUTH],
        }.items():
            assert found["zeros"][kind] == {
                "among": len(outcomes),
                "count": sum(outcomes),
                "share": near(mean(outcomes)),
            }

        group, second = found["groups"]["persons_by_race_0003"], CENSUS.tables()["persons_by_race"][1][2]
        missed = errors(persons, "block", second)
        standings = {"majority": ["122"], "small_minority": ["112", "211"], "absent": ["114", "121", "212"]}
        for standing, blocks in standings.items():
            assert group[standing]["leaves"] == len(blocks)
            assert group[standing]["bias"] == near(mean(missed[b] for b in blocks))
        for level in ("county", "block", "place"):
            index = {
                side: near(dissimilarity(r, level, second)) for side, r in (("true", TRUTH), ("published", persons))
            }
            assert group["dissimilarity"][level] == index

        young, grown = (count(persons, "block", lambda c, age=age: c[:2] == (HOUSEHOLD, age)) for age in (CHILD, ADULT))
        homes = count(units, "block", lambda cell: cell[1] == OCCUPIED)
        residents = {b: young[b] + grown[b] for b in BLOCKS}
        assert found["impossible_leaves"] == {
            "children_only": {"true": 1, "published": sum(young[b] > 0 == grown[b] for b in BLOCKS)},
            "occupancy": {
                "true": 0,
                "published": sum(not homes[b] <= residents[b] <= 99_999 * homes[b] for b in BLOCKS),
            },
        }


@pytest.mark.usefixtures("no_charts")
def test_a_programme_with_units(made, tmp_path):
    config = CENSUS.write(tmp_path)
    config.write_text(made[0].read_text().replace("[persons]", '[persons]\nmeasure = "tables"'))
    release = tallyveil.release(config, tmp_path / "release", seed=1)
    cube, found = figures(config, [made[1], release], tmp_path / "out")
    assert found["measure"] == {"persons": "tables", "units": "cells"} and found["keeps_invariants"]
    persons = published(release, "persons")
    assert found["levels"]["block"]["total"] == near(absolute(persons, "block", [bool]))
    young, grown = (count(persons, "block", lambda c, age=age: c[:2] == (HOUSEHOLD, age)) for age in (CHILD, ADULT))
    assert found["impossible_leaves"] == {
        "children_only": {"true": 1, "published": sum(young[b] > 0 == grown[b] for b in BLOCKS)},
        "occupancy": {"true": 0, "published": 0},
    }
    assert len({scores["zeros"]["zero_table_cells_filled"]["among"] for scores in (cube, found)}) == 1


def with_intervals(release, copy, below, above):
    shutil.copytree(release, copy)
    for path in (copy / "tables").rglob("*.parquet"):
        rows = pq.ParquetFile(path).read().to_pydict()
        ends = {key: rows.pop(key) for key in ("level", "geoid")}
        for column, values in rows.items():
            ends |= {f"{column}_low": [n - below for n in values], f"{column}_high": [n + above for n in values]}
        pq.write_table(pa.table(ends), copy / "intervals" / path.parent.name / path.name, row_group_size=2)
    changed = {"files": hash_files(copy, Workers())}
    Manifest.model_validate(Published.open(copy).manifest.as_json() | changed).write(copy)
    return copy


def test_coverage_counts_the_cells_that_are_not_zero_by_level_and_size(made, tmp_path):
    config, release, plain = made
    found = figures(config, [plain, with_intervals(release, tmp_path / "copy", 1, 3)], tmp_path / "out")
    rows = {(r["level"], r["leaf_size"]): r for r in found[1]["intervals"]["coverage"] if r["table"] == "persons"}
    persons, sizes = published(release, "persons"), count(TRUTH, "block")
    strata = {(level, None): bool for level in AREAS} | {("block", "50 to 199"): lambda b: 50 <= sizes[b] < 200}
    for (level, size), chosen in strata.items():
        missed = [
            error
            for line in CENSUS.tables()["persons"][1]
            for area, error in errors(persons, level, line).items()
            if chosen(area) and count(TRUTH, level, line)[area]
        ]
        margin = min(m for m in range(999) if 10 * sum(abs(error) <= m for error in missed) >= 9 * len(missed))
        row, coverage = rows[level, size], near(mean(-3 <= error <= 1 for error in missed))
        assert (row["cells"], row["coverage"], row["width"]) == (len(missed), coverage, 4)
        assert row["needed_width"] == 2 * margin
    assert f"{rows['block', None]['coverage']:.1%}" in (tmp_path / "out/evaluation.html").read_text()


@pytest.mark.usefixtures("no_charts")
def test_a_release_in_many_parts_with_no_unit_file(tmp_path, monkeypatch):
    """The first part has no place, the last has nobody, and the middle town lies in two."""
    (tmp_path / "areas.csv").write_text(
        "town,street,place\n" + "".join(f"t{n // 400},s{n:04},{'p' * (n > 600)}\n" for n in range(1100))
    )
    (tmp_path / "persons.csv").write_text(
        "street,sex\n" + "".join(f"s{n % 997:04},{'fm'[n % 3 > 0]}\n" for n in range(5000))
    )
    (tmp_path / "c.toml").write_text(
        'dataset = "d"\ninput = { persons = "persons.csv", areas = "areas.csv" }\nbudget.rho = 2\n'
        'area_within.place = "nation"\n'
        'geography.levels = [{ name = "town" }, { name = "street" }]\npersons.attributes.sex.values = ["f", "m"]\n'
    )
    whole = tallyveil.release(tmp_path / "c.toml", tmp_path / "whole", seed=1)
    monkeypatch.setattr("tallyveil.geography.public.VALUES_PER_PART", 1)
    parts = tallyveil.release(tmp_path / "c.toml", tmp_path / "parts", seed=1)
    assert [len(PublicFolder(release).paths) for release in (whole, parts)] == [1, 3]
    assert rows_of(whole / "microdata/persons") == rows_of(parts / "microdata/persons")
    one = figures(tmp_path / "c.toml", [whole], tmp_path / "one")[0]
    monkeypatch.setattr("tallyveil.evaluation.pairing.VALUES_PER_PART", 1)
    three = figures(tmp_path / "c.toml", [parts], tmp_path / "three")[0]
    assert one["levels"]["street"]["areas"] == 1100 and one["levels"]["place"]["areas"] == 1
    assert one | {"name": "", "folder": ""} == three | {"name": "", "folder": ""}
    assert one["impossible_leaves"] == {}


AS_FLOW = """
import sys
from pathlib import Path
from tallyveil.cli.connection import prefect_session

with prefect_session() as session:
    from tallyveil.flows.confidential import evaluate

    session.wait()
    config, *releases, _, out = map(Path, sys.argv[2:])
    evaluate(config, releases, out, 1)
"""


@pytest.mark.parametrize("as_flow", [False, True])
def test_the_figures_reach_neither_the_terminal_nor_prefect_and_cost_nothing(made, tmp_path, home, migrate, as_flow):
    migrate(home)
    program = ["-c", AS_FLOW] if as_flow else ["-m", "tallyveil"]
    command = [sys.executable, *program, "evaluate", *made, "--out", tmp_path / "out"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0 and "CONFIDENTIAL" in done.stdout, done.stderr
    files = list((tmp_path / "out").iterdir())
    assert len(files) == 3 and all("CONFIDENTIAL" in path.read_text() for path in files)
    assert [stat.S_IMODE(path.stat().st_mode) for path in (tmp_path / "out", *files)] == [0o700, 0o600, 0o600, 0o600]
    page = (tmp_path / "out/evaluation.html").read_text()
    assert "&lt;b&gt;$without$" in page and "<b>" not in page and "://" not in page and page.count("<svg") > 2

    found = json.loads((tmp_path / "out/evaluation.json").read_text())["releases"][0]
    index = str(found["groups"]["persons_by_race_0003"]["dissimilarity"]["block"]["true"])
    stored = b"".join(path.read_bytes() for path in home.rglob("*") if path.is_file())
    assert (str(tmp_path / "out").encode() in stored) == as_flow and len(index) > 6
    assert index.encode() not in stored + (done.stdout + done.stderr).encode()
    assert not (home / "ledger.sqlite").exists() and not list((home / "scratch").iterdir())


def test_an_unforeseen_error_stays_in_the_workspace(made, tmp_path, home, monkeypatch):
    monkeypatch.setattr(comparison, "score", lambda job: int("zelda"))
    with pytest.raises(TallyveilError) as caught:
        figures(made[0], [made[1]], tmp_path / "out")
    assert "zelda" not in str(caught.value) and caught.value.__context__ is None
    assert "zelda" in next((home / "errors").iterdir()).read_text()
    assert not (tmp_path / "out").exists() and not list((home / "scratch").iterdir())


def test_the_result_cannot_go_where_releases_are(made, tmp_path):
    config, release, other = made
    (tmp_path / "link").symlink_to(release / "tables")
    for out in (release / "e", other / "new/e", tmp_path / "link/e", config.parent / "releases/e"):
        with pytest.raises(ConfigError, match=naming("confidential", "--out")):
            figures(config, [release], out)
        assert not out.exists()
    with pytest.raises(ConfigError, match=naming(tmp_path, "exists")):
        figures(config, [release], tmp_path)


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ('dataset = "tiny"', 'dataset = "other"', ['"tiny"', '"other"']),
        ('dataset = "tiny"', 'dataset = "tiny"\nperiod = "2031"', ['"tiny"', 2031]),
        ('values = ["01", "02"]', 'values = ["02", "01"]', ["with-places", "release.toml", "attributes"]),
        ("persons.csv", "gone.csv", ["input.persons", "gone.csv"]),
        ('children = { age = "1" }', 'children = { ages = "1" }', ['"ages"', '"age"']),
    ],
)
def test_a_configuration_that_does_not_fit_is_refused(made, tmp_path, old, new, named):
    config = shutil.copytree(made[0].parent, tmp_path / "input") / made[0].name
    config.write_text(config.read_text().replace(old, new))
    with pytest.raises(ConfigError, match=naming(*named)):
        figures(config, [made[1]], tmp_path / "out")


@pytest.mark.usefixtures("no_charts")
def test_other_input_is_flagged_or_refused_and_so_is_a_damaged_release(made, tmp_path):
    release = made[1]
    for number, changed in enumerate([block(children=4, homes=1), block(children=3, homes=2)]):
        config = replace(CENSUS, blocks=CENSUS.blocks | {"114": changed}).write(tmp_path / "input")
        assert not figures(config, [release], tmp_path / str(number))[0]["keeps_invariants"]
        assert re.search(
            r'"banner bad">[^<]*invariants[^<]*with-places', (tmp_path / str(number) / "evaluation.html").read_text()
        )
    config = replace(CENSUS, blocks=CENSUS.blocks | {"113": block(adults=1, homes=1)}).write(tmp_path / "input")
    with pytest.raises(InputRefused) as caught:
        figures(config, [release], tmp_path / "out")
    assert mentions(caught.value.reasons(), "spine", release)
    with pytest.raises(ConfigError, match=naming(tmp_path / "input", "manifest")):
        figures(made[0], [tmp_path / "input"], tmp_path / "out")
    (shutil.copytree(release, tmp_path / "copy") / "microdata/persons/part-00000.parquet").write_bytes(b"")
    with pytest.raises(ConfigError, match=naming("microdata/persons/part-00000.parquet")):
        figures(made[0], [tmp_path / "copy"], tmp_path / "out")


@pytest.mark.usefixtures("no_charts")
def test_a_series_is_compared_with_the_input_of_the_releases_period(tmp_path):
    config = CENSUS.write(tmp_path)
    (tmp_path / "persons.csv").rename(tmp_path / "2030.csv")
    config.write_text(config.read_text().replace("persons.csv", "{period}.csv"))
    release = tallyveil.release(config, tmp_path / "release", seed=1, period="2030", replicates=5)
    (found,) = figures(config, [release], tmp_path / "out")
    assert found["keeps_invariants"] and {row["level"] for row in found["intervals"]["coverage"]} == AREAS.keys()
