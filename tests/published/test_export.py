"""`export`, on real releases."""

import shutil
import zipfile

import fastexcel
import pandas as pd
import pytest
from readers.naming import names
from registers import AREAS, CONFIG, people, write_register

import tallyveil
from tallyveil.bureau import export_pl, import_pl
from tallyveil.synth import synthesize

FORMULA = '=HYPERLINK("x")'


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    persons, areas = (frame.replace("Luna", FORMULA) for frame in (people(), AREAS))
    config = write_register(folder, persons, areas, CONFIG.replace('"Female"', '"@SUM(1;-2)"'))
    return tallyveil.release(config, folder / "release", seed=1, home=folder / "workspace")


def test_csv(release, command, tmp_path):
    status, printed = command("export", release, "--format", "csv", "--out", tmp_path / "csv")
    assert status == 0 and "NOT PRIVATE" in printed and (tmp_path / "csv" / "NOT-PRIVATE.txt").exists()
    for name, table in tallyveil.read_tables(release).items():
        found = pd.read_csv(tmp_path / "csv" / f"{name}.csv", dtype={"geoid": str})
        assert set(found.pop("warning")) == {"NOT PRIVATE"}
        assert found.to_dict() == table.replace(FORMULA, f"'{FORMULA}").to_dict()
    labels = pd.read_csv(tmp_path / "csv" / "column-labels.csv").set_index("column").label
    assert labels["persons_by_sex_0002"] == "'@SUM(1;'-2)"


def test_xlsx(release, command, tmp_path):
    assert command("export", release, "--format", "xlsx", "--out", tmp_path / "a.xlsx")[0] == 0
    book = fastexcel.read_excel(tmp_path / "a.xlsx")
    for name, table in tallyveil.read_tables(release).items():
        assert book.load_sheet(name, header_row=2).to_pandas().to_dict() == table.to_dict()
    title, labels = book.load_sheet("persons_by_sex", header_row=None, n_rows=2).to_pandas().to_numpy().tolist()
    assert "NOT PRIVATE" in title[0] and labels[2:] == ["Total", "@SUM(1;-2)", "Male"]
    with zipfile.ZipFile(tmp_path / "a.xlsx") as archive:
        assert not any(b"<f>" in archive.read(name) for name in archive.namelist())


def test_one_table_at_one_level(release, command, tmp_path):
    options = "--table", "persons_by_age", "--level", "district", "--out", tmp_path / "csv"
    assert command("export", release, "--format", "csv", *options)[0] == 0
    values, ends = (pd.read_csv(path, dtype=str) for path in (tmp_path / "csv").glob("persons*"))
    assert sorted(values.geoid) == sorted(ends.geoid) == AREAS.district.tolist()


def test_tables_that_stop_at_different_levels(command, tmp_path):
    text = CONFIG.replace("[persons.attributes]", '[persons]\nmeasure = "tables"\n[persons.attributes]')
    text += '[tables]\nP1 = { by = ["age", "origin"], down_to = "county" }\nsexes = { by = ["sex"] }\n'
    release = tallyveil.release(write_register(tmp_path, config=text), tmp_path / "release", seed=1)
    tables = tallyveil.read_tables(release)
    assert set(tables["sexes"].level) - set(tables["P1"].level) == {"district"}
    assert list(tallyveil.read_tables(release, level="district")) == ["sexes"]
    for name, options, expected in [
        ("all", (), tables),
        ("low", ("--level", "district"), {"sexes": tables["sexes"].query("level == 'district'")}),
        ("two", ("--level", "district", "--level", "county"), {n: t[t.level != "nation"] for n, t in tables.items()}),
    ]:
        for form, out in ("csv", tmp_path / name), ("xlsx", tmp_path / f"{name}.xlsx"):
            status, printed = command("export", release, "--format", form, *options, "--out", out)
            assert status == 0 and names(printed, "P1") == (name == "low")
        book = fastexcel.read_excel(tmp_path / f"{name}.xlsx")
        assert book.sheet_names[1:] == [table + end for table in expected for end in ("", " intervals")]
        assert set(pd.read_csv(tmp_path / name / "column-labels.csv").table) == expected.keys()
        for table, rows in expected.items():
            in_csv = pd.read_csv(tmp_path / name / f"{table}.csv", dtype={"geoid": str}).drop(columns="warning")
            in_book = book.load_sheet(table, header_row=2).to_pandas()
            assert in_csv.to_dict("list") == in_book.to_dict("list") == rows.to_dict("list")
    status, printed = command("export", release, "--format", "csv", "--table", "P1", "--level", "district")
    assert status == 2 and names(printed, "P1", "county")
    status, printed = command("export", release, "--format", "pl")
    assert status == 2 and names(printed, "block", "P1", "county")


def test_the_legacy_layout_of_a_programme(tmp_path):
    config = synthesize(tmp_path / "input", people=500).config
    queries = 'budget.queries = { hhgq = 0.5, "voting_age*hispanic*race" = 0.5 }'
    config.write_text(f'{config.read_text()}\n[persons]\nmeasure = "tables"\n{queries}\n')
    release = tallyveil.release(config, tmp_path / "whole", seed=1)
    export_pl(release, tmp_path / "pl")
    rows = [
        line.split("|") for path in (tmp_path / "pl").glob("*/*geo2020.pl") for line in path.read_text().splitlines()
    ]
    blocks = tallyveil.read_tables(release, "P1", level="block")["P1"].set_index("geoid").P0010001
    assert {row[9]: int(row[90]) for row in rows if row[2] == "750"} == blocks.to_dict()


def test_refusals(release, command, tmp_path):
    damaged = shutil.copytree(release, tmp_path / "damaged")
    (lost := next(damaged.glob("tables/persons/part-*"))).unlink()
    for words, named in [
        ((release, "--format", "pl"), ["us-2020-redistricting"]),
        ((release, "--format", "csv", "--level", "distrct"), ["distrct", "district"]),
        ((release, "--format", "csv", "--out", release / "csv"), [release / "csv", "--out"]),
        ((release, "--format", "csv", "--out", damaged), [damaged, "--out"]),
        ((damaged, "--format", "xlsx"), [lost]),
        ((tmp_path, "--format", "csv"), [tmp_path, "manifest.json"]),
    ]:
        status, printed = command("export", *words)
        assert status == 2 and names(printed, *named), printed


def test_the_legacy_layout_reads_back_unchanged(small_release, command, tmp_path):
    assert command("export", small_release, "--format", "pl", "--out", tmp_path / "pl")[0] == 0
    headers = [line for path in (tmp_path / "pl").glob("*/*geo2020.pl") for line in path.read_text().splitlines()]
    assert {line.split("|")[87] for line in headers} == {"NOT PRIVATE"} and (tmp_path / "pl/NOT-PRIVATE.txt").exists()
    assert (tmp_path / "pl").stat().st_mode & 0o077 == 0
    config = import_pl(tmp_path / "pl", tmp_path / "in").config
    config.write_text(config.read_text() + "\n[budget]\nrho = 1e9\n")
    again = tallyveil.release(config, tmp_path / "again", seed=1)
    before, after = (tallyveil.read_tables(folder, level="block") for folder in (small_release, again))
    assert list(before) == ["P1", "P2", "P3", "P4", "P5", "H1"] and before["P5"].P0050001.sum() > 0
    for name, table in before.items():
        pd.testing.assert_frame_equal(after[name], table)


def test_no_reader_takes_a_release_whose_counts_were_edited(small_release, command, tmp_path):
    copy = shutil.copytree(small_release, tmp_path / "copy")
    path = copy / "tables" / "P1" / "part-00000.parquet"
    rows = pd.read_parquet(path)
    rows.assign(P0010001=rows.P0010001 + 1).to_parquet(path, index=False)
    for read in (tallyveil.read_tables, lambda release: export_pl(release, tmp_path / "pl")):
        with pytest.raises(tallyveil.ConfigError, match=r"tables/P1/part-00000\.parquet"):
            read(copy)
    for words in (
        *(("export", copy, "--format", form) for form in ("pl", "csv", "xlsx")),
        ("query", copy, rows.geoid[0]),
    ):
        status, said = command(*words)
        assert status == 2 and names(said, path), words
    assert [path.name for path in tmp_path.iterdir()] == ["copy"]
