"""The P.L. 94-171 reader and writer, judged by a tabulation that shares no code with them."""

import os
import re
import shutil
import tomllib
import zipfile
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import typer
from typer.testing import CliRunner

from tallyveil.bureau import export_pl, import_pl
from tallyveil.cli.import_pl import import_pl as command
from tallyveil.errors import ConfigError
from tallyveil.published.manifest import hash_files
from tallyveil.published.opening import Published
from tallyveil.runtime.workers import Workers

DATA = Path(os.environ.get("TALLYVEIL_TEST_DATA", Path(__file__).parents[3] / "shared" / "data"))
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the Bureau's files are not in TALLYVEIL_TEST_DATA")

PREFIXES = {"nation": 0, "state": 2, "county": 5, "tract": 11, "block_group": 12, "block": 15}
SIZES = np.array([size for size in range(1, 7) for _ in combinations(range(6), size)])


def race_lines(counts):
    lines = [counts.sum(axis=1)]
    for size in range(1, 7):
        if size == 2:
            lines.append(counts[:, SIZES > 1].sum(axis=1))
        lines += [counts[:, size == SIZES].sum(axis=1), *counts[:, size == SIZES].T]
    return np.column_stack(lines)


def read_records(path):
    frame = pd.read_parquet(path)
    assert (frame.TABBLK.str[0] == frame.TABBLKGRP).all()
    return frame.assign(block=frame.TABBLKST + frame.TABBLKCOU + frame.TABTRACT + frame.TABBLK)


def tabulate(persons, units, blocks):
    """Each table, with a row for each of `blocks`, in the order of the segments."""

    def count(frame, column, size):
        counts = np.zeros((len(blocks), size), dtype=np.int64)
        rows = pd.Index(blocks).get_indexer(frame.block)
        assert (rows >= 0).all()
        np.add.at(counts, (rows, frame[column].astype("int64[pyarrow]").to_numpy(int)), 1)
        return counts[:, 1:]

    tables = {}
    for names, who in {("P1", "P2"): persons, ("P3", "P4"): persons[persons.VOTING_AGE == "2"]}.items():
        everyone = race_lines(count(who, "CENRACE", 64))
        others = race_lines(count(who[who.CENHISP == "1"], "CENRACE", 64))
        tables[names[0]] = everyone
        tables[names[1]] = np.column_stack([everyone[:, 0], everyone[:, 0] - others[:, 0], others])
    homes, types = count(units, "HH_STATUS", 3), count(persons, "GQTYPE_PL", 8)
    tables["H1"] = np.column_stack([homes.sum(axis=1), homes])
    inside, outside = types[:, :4], types[:, 4:]
    tables["P5"] = np.column_stack([types.sum(axis=1), inside.sum(axis=1), inside, outside.sum(axis=1), outside])
    return tables


def imported_tables(folder, blocks):
    """The tables of an import, once it has been checked against the preset's rules."""
    persons, units = read_records(folder / "persons.parquet"), read_records(folder / "units.parquet")
    homes = units.groupby(["block", "GQTYPE_PL"]).size()
    residents = persons.groupby(["block", "GQTYPE_PL"]).size()
    assert (residents <= 99_999 * homes.reindex(residents.index, fill_value=0)).all()
    facilities = homes[homes.index.get_level_values(1) != "0"]
    assert (residents.reindex(facilities.index, fill_value=0) >= facilities).all()
    assert not ((persons.GQTYPE_PL == "3") & (persons.VOTING_AGE == "1")).any()
    assert ((persons.RTYPE == "3") == (persons.GQTYPE_PL == "0")).all()
    assert set(units.RTYPE + units.HH_STATUS) <= {"21", "22", "40"}
    return tabulate(persons, units, blocks)


@pytest.fixture(scope="module")
def release(small_release, tmp_path_factory):
    """A release of two states, one of them invented, with its block tables and areas."""
    random = np.random.default_rng(1)
    blocks = [f"{s}{c}000100{b}" for s in ("03", "44") for c in ("001", "003") for b in ("1000", "1001", "2000")]
    areas = pd.DataFrame({level: [b[:width] or "US" for b in blocks] for level, width in PREFIXES.items()})
    areas["place"] = [b[:2] + "00500" if b[-1] == "0" else "" for b in blocks]
    areas["town"] = [b[:2] + "0100" + b[11] for b in blocks]
    areas["parish"] = "St Mary"
    persons = pd.DataFrame({"block": random.choice(blocks[1:], 2000)})
    for column, codes in {
        "GQTYPE_PL": (0, 8),
        "VOTING_AGE": (1, 3),
        "CENHISP": (1, 3),
        "CENRACE": (1, 64),
    }.items():
        persons[column] = random.integers(*codes, len(persons)).astype(str)
    persons.loc[persons.GQTYPE_PL == "3", "VOTING_AGE"] = "2"
    units = pd.DataFrame({"block": np.repeat(blocks[1:], 9), "HH_STATUS": random.choice(["1", "2"], 99)})
    tables = tabulate(persons, units, blocks)
    folder = tmp_path_factory.mktemp("release")
    for name, counts in tables.items():
        frame = pd.DataFrame(counts).rename(columns=lambda at, n=name: f"{n[0]}00{n[1]}{at + 1:04}")
        (folder / "tables" / name).mkdir(parents=True)
        for level in areas:
            sums = frame.groupby(areas[level].rename("geoid")).sum().drop("", errors="ignore").reset_index()
            sums.assign(level=level)[::-1].to_parquet(folder / "tables" / name / f"{level}.parquet", index=False)
    (folder / "areas").mkdir()
    areas[::-1].to_parquet(folder / "areas" / "part-00000.parquet", index=False)
    vouch_for(folder, small_release)
    return folder, tables, areas


def vouch_for(folder, like):
    """Give a folder another release's manifest, with its own files' hashes."""
    Published.open(like).manifest.model_copy(update={"files": hash_files(folder, Workers())}).write(folder)


@pytest.fixture(scope="module")
def export(release, tmp_path_factory):
    """The release's export, and its summary."""
    folder = tmp_path_factory.mktemp("export") / "pl"
    return folder, export_pl(release[0], folder)


@pytest.fixture
def exported(export, tmp_path):
    """A copy of the export, which a test may change."""
    return shutil.copytree(export[0], tmp_path / "pl")


def fields(path, delimiter="|"):
    return [line.split(delimiter) for line in path.read_text("latin-1").splitlines()]


def test_export_reads_back_unchanged(release, exported, tmp_path):
    _, tables, areas = release
    summary = import_pl(exported, tmp_path / "in")
    assert (summary.states, summary.people, summary.blocks) == (("03", "RI"), 2000, 12)
    np.testing.assert_equal(imported_tables(tmp_path / "in", areas.block), tables)
    assert fields(tmp_path / "in/areas.csv", ",")[1:] == areas[["block", "place", "town"]].values.tolist()
    assert tomllib.loads(summary.config.read_text())["preset"] == "us-2020-redistricting"
    assert set(pq.read_schema(tmp_path / "in/persons.parquet").types) == {pa.string()}


def test_exported_layout(release, export, exported, tmp_path):
    _, tables, areas = release
    assert export[1].left_out == ("parish",)
    header, *segments = (fields(tmp_path / f"pl/ri/ri{part}2020.pl") for part in ("geo", "00001", "00002", "00003"))
    assert [{len(row) for row in rows} for rows in (header, *segments)] == [{97}, {149}, {152}, {15}]
    assert all([row[4] for row in rows] == [row[7] for row in header] for rows in segments)
    people = {row[8]: int(counts[5]) for row, counts in zip(header, segments[0], strict=True)}
    assert list(people.values()) == [int(row[90]) for row in header]
    total = tables["P1"][:, 0]
    assert people["0400000US44"] == total[areas.state == "44"].sum()
    assert people["1600000US4400500"] == total[areas.place == "4400500"].sum()
    assert people["0600000US4400301001"] == total[(areas.town == "4401001") & (areas.county == "44003")].sum()
    assert fields(tmp_path / "pl/us/us000012020.pl")[0][5] == "2000"
    assert sorted(path.name for path in (tmp_path / "pl").iterdir() if path.is_dir()) == ["03", "ri", "us"]
    assert (tmp_path / "pl/README.txt").read_text().startswith("NOT PRIVATE")


@pytest.mark.parametrize(
    ("lost", "cause"),
    [
        ("tables/P5", "tables/P5.*us-2020-redistricting"),
        ("tables/H1/tract.parquet", "tables/H1 .*us-2020-redistricting"),
    ],
)
def test_export_refuses_a_partial_release(release, tmp_path, lost, cause):
    shutil.copytree(release[0], tmp_path / "release")
    (tmp_path / "release" / lost).rename(tmp_path / "lost")
    with pytest.raises(ConfigError, match=rf"{lost}(?!.*us-2020-redistricting)"):
        export_pl(tmp_path / "release", tmp_path / "pl")
    vouch_for(tmp_path / "release", release[0])
    with pytest.raises(ConfigError, match=cause):
        export_pl(tmp_path / "release", tmp_path / "pl")
    assert not (tmp_path / "pl").exists()


def test_the_2010_form_from_a_zip(release, exported, tmp_path):
    _, tables, areas = release
    header = "".join(
        f"PLST  RI{r[2]}00000  {r[7]}11{r[12]}{r[14]:7}{r[17]:9}{r[29]:9}{r[32]:7}{r[34]:9}Doña Ana\r\n"
        for r in fields(exported / "ri/rigeo2020.pl")
    )
    with zipfile.ZipFile(tmp_path / "ri.zip", "w") as archive:
        archive.writestr("rigeo2010.pl", header.encode("latin-1"))
        for number in 1, 2:
            text = (exported / f"ri/ri0000{number}2020.pl").read_text()
            archive.writestr(f"ri0000{number}2010.pl", text.replace("|", ","))
    app = typer.Typer()
    app.command()(command)
    result = CliRunner().invoke(app, [str(tmp_path / "ri.zip"), "--out", str(tmp_path / "in")])
    assert "2010" in result.output.replace(str(tmp_path), "") and "P5" not in result.output
    found = imported_tables(tmp_path / "in", areas.block[6:])
    assert all((found[name] == tables[name][6:]).all() for name in tables.keys() - {"P5"})
    assert fields(tmp_path / "in/areas.csv", ",")[1] == ["440010001001000", "00500", "01001"]


def test_a_block_repeated_under_a_subbarrio_counts_once(exported, tmp_path):
    for path in exported.glob("ri/*.pl"):
        rows = fields(path)
        rows += last_row({2: "755"} if "geo" in path.name else {})(rows[-1:])
        path.write_text("".join("|".join(row) + "\n" for row in rows))
    assert import_pl(exported, tmp_path / "in").people == 2000


def last_row(changes):
    return lambda rows: [*rows[:-1], [changes.get(at, field) for at, field in enumerate(rows[-1])]]


@pytest.mark.parametrize(
    ("part", "damage", "cause"),
    [
        ("00002", lambda rows: rows[:-1], r"^ri000022020\.pl [^0-9]*$"),
        ("00002", lambda rows: [*rows[:-1], rows[-1][:50]], r"ri000022020\.pl, line \d+ .*50 .*152"),
        ("00001", lambda rows: rows[::-1], r"ri000012020\.pl, line 1 .*LOGRECNO 0000001"),
        ("00001", last_row({5: "x"}), r"ri000012020\.pl .*'x'"),
        ("00001", last_row({5: "-1"}), r"ri000012020\.pl.* 440030001002000 .*10,000,000"),
        ("00001", last_row({5: "9999"}), "440030001002000: P1 "),
        ("00002", last_row({149: "0", 150: "0", 151: "0"}), "440030001002000: [^0-9]*$"),
        ("00003", last_row({5: "9999"}), "440030001002000: P5 (?!.*P1)"),
        ("00003", None, r"^rigeo2020\.pl .*ri000032020\.pl"),
        ("geo", lambda rows: [["  "]], r"^rigeo2020\.pl [^0-9]*$"),
        ("geo", None, r"^ri000012020\.pl [^0-9]*$"),
        ("geo", last_row({14: "3"}), r"^rigeo2020\.pl, line \d+ "),
        ("geo", last_row({34: "1000"}), r"^rigeo2020\.pl .*440030001001000"),
    ],
)
def test_import_refuses_damage(exported, tmp_path, part, damage, cause):
    path = exported / f"ri/ri{part}2020.pl"
    if damage:
        path.write_text("".join("|".join(row) + "\n" for row in damage(fields(path))))
    else:
        path.unlink()
    with pytest.raises(ConfigError, match=cause):
        import_pl(exported, tmp_path / "in")
    assert list(tmp_path.iterdir()) == [exported]


def test_nothing_is_overwritten(release, exported):
    for write in export_pl, import_pl:
        with pytest.raises(ConfigError, match=re.escape(str(exported))):
            write(release[0], exported)


@needs_data
def test_providence_2018(tmp_path):
    source = DATA / "providence-2018"
    summary = import_pl(source, tmp_path / "in")
    assert (summary.people, summary.blocks) == (29_225, 569)
    assert "614,053" in summary.assumptions[-1]
    header, *segments = (fields(next(source.glob(f"ri{p}*"))) for p in ("geo", "00001", "00002", "00003"))
    at = [row for row, area in enumerate(header) if area[2] == "750"]
    published = np.hstack([np.array(rows)[at, 5:].astype(int) for rows in segments])
    found = imported_tables(tmp_path / "in", [header[row][9] for row in at])
    assert (np.hstack(list(found.values())) == published).all()


@needs_data
def test_rhode_island_2010(tmp_path):
    source = DATA / "rhode-island-2010"
    summary = import_pl(source / "ri2010.pl.zip", tmp_path / "in")
    assert (summary.people, summary.blocks, summary.facilities) == (1_052_567, 25_181, 102)
    with zipfile.ZipFile(source / "ri2010.pl.zip") as archive:
        header = archive.read("rigeo2010.pl").decode("latin-1").splitlines()
        segments = [pd.read_csv(archive.open(f"ri0000{n}2010.pl"), header=None) for n in (1, 2)]
    blocks = {at: row[27:32] + row[54:60] + row[61:65] for at, row in enumerate(header) if row[8:11] == "750"}
    found = imported_tables(tmp_path / "in", list(blocks.values()))
    assert found.pop("P5")[:, 0].sum() == 31_776
    published = np.hstack([segment.iloc[list(blocks), 5:] for segment in segments])
    assert (np.hstack(list(found.values())) == published).all()
    assert fields(tmp_path / "in/areas.csv", ",") == fields(source / "areas.csv", ",")
