"""Names of areas: from a file, through a release, to its readers."""

import shutil
import zipfile
from dataclasses import replace

import pandas as pd
import pytest
from programmes import rehash
from readers.naming import names
from registers import CONFIG, spent, write_register

import tallyveil
from tallyveil.findings import Note
from tallyveil.geography.names import AreaNames
from tallyveil.inputs.names import read_names
from tallyveil.published.opening import Published
from tallyveil.spec.config import load_config
from tallyveil.steps.run import open_run
from tallyveil.steps.screening import described_areas


def names_from(text, release, tmp_path):
    (tmp_path / "names.csv").write_text(text, encoding="utf-8")
    opened, said = Published.open(release), []
    read = read_names(tmp_path / "names.csv", opened.manifest.specification.hierarchy, opened, tmp_path, said.append)
    return [tuple(row.values()) for row in read.to_pylist()], said


@pytest.mark.parametrize(
    ("text", "expected", "note"),
    [
        ("Region;Town;Town Name\n02;1; New  Town\n9;1;Away\n", [("town", "2/1", "New Town")], [1, "listed"]),
        ("region,name\n1,North\n2,South\n", [("region", "1", "North"), ("region", "2", "South")], []),
        ("region,ward,ward_name,nation_name\n2,1,W,N\n", [("nation", "all", "N"), ("ward", "2/01", "W")], ["1/01"]),
        ("level,geoid,name\nsquare,c,Sea\ntown,c,None\n", [("square", "c", "Sea")], [3]),
        ("region,region_name,nation_name\n1,,N\n", [("nation", "all", "N")], ["region_name"]),
        ("geoid,name\n1/2,Two\n", [("town", "1/2", "Two")], [3, "town"]),
    ],
)
def test_forms_of_the_file(gridded, tmp_path, text, expected, note):
    rows, said = names_from(text, gridded, tmp_path)
    assert rows == expected and {finding.kind for finding in said} == ({Note.names_incomplete} if note else set())
    assert names(" ".join(finding.text for finding in said), *note), said


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("town,town_name\n1,One\n", ["town", "town_name", "code"]),
        ("region,town,region_name\n1,1,A\n1,2,B\n", [2, 3, "region"]),
        ("geoid,name\n1,One\n", ["line 2", "level"]),
        ("region,title\n1,A\n", ["town_name", "level", "geoid"]),
        ("region,name\n7,A\n", ["listed"]),
    ],
)
def test_refusals(gridded, tmp_path, text, cause):
    with pytest.raises(tallyveil.ConfigError) as refusal:
        names_from(text, gridded, tmp_path)
    assert names(refusal.value, *cause), refusal.value


@pytest.mark.parametrize("records", ["persons", "units", "households"])
def test_a_copy_of_any_file_of_records_is_refused(tmp_path, records):
    config = load_config(write_register(tmp_path))
    book = tmp_path / "records.xlsx"
    pd.DataFrame({"region": [1], "name": ["Ada Lovelace"]}).to_excel(book, index=False)
    inputs = replace(config.inputs, names=shutil.copyfile(book, tmp_path / "names.xlsx"), **{records: book})
    with open_run(config, tmp_path / "out", 1) as run, pytest.raises(tallyveil.ConfigError, match="confidential"):
        described_areas(replace(run, config=replace(config, inputs=inputs)), tmp_path, lambda: None)


def test_a_name_that_looks_like_a_workbooks_markup_stays_text(gridded, command, tmp_path):
    name = "<r><t>a</t></r></is></c><c><f>1+1</f></c><c><is><r><t>b</t></r>"
    (listed := tmp_path / "names.csv").write_text(f"region,name\n1,{name}\n", encoding="utf-8")
    assert command("export", gridded, "--format", "xlsx", "--names", listed, "--out", tmp_path / "a.xlsx")[0] == 0
    with zipfile.ZipFile(tmp_path / "a.xlsx") as book:
        sheet = book.read("xl/worksheets/sheet2.xml")
    assert b"1+1" in sheet and b"<f>" not in sheet


def test_a_charged_release_gains_names_for_nothing_and_keeps_them(command, home, tmp_path):
    first = tallyveil.release(write_register(tmp_path), tmp_path / "first")
    before, config = spent(home), tmp_path / "release.toml"
    for name, cause in ("people.csv", "confidential"), ("names.csv", "names.csv"):
        config.write_text(CONFIG.replace("[input]", f'[input]\nnames = "{name}"'), encoding="utf-8")
        with pytest.raises(tallyveil.ConfigError, match=cause):
            tallyveil.release(config, tmp_path / "refused")
    (tmp_path / "names.csv").write_text("district,district_name\n1002,Mesa\n")
    assert names(command("check", config)[1], "district (1)", "Mesa")
    (tmp_path / "people.csv").unlink()
    named = tallyveil.release(config, tmp_path / "named")
    assert command("reconcile", named, "--out", tmp_path / "again", "--workers", 1)[0] == 0
    releases = first, named, tmp_path / "again"
    assert [AreaNames.read(release).name("district", "01002") for release in releases] == ["01002", "Mesa", "Mesa"]
    assert spent(home) == before > 0


def test_the_gate_checks_them(published, command, tmp_path):
    path = shutil.copytree(published, tmp_path / "copy") / "names/areas.parquet"
    rows, schema = pd.read_parquet(path), AreaNames.none().rows.schema
    for damage, cause in [
        (lambda: rows.replace("t0-001", "t9").to_parquet(path, index=False, schema=schema), "not listed"),
        (path.unlink, "names/"),
    ]:
        damage()
        status, said = command("export", tmp_path / "copy", "--format", "csv")
        assert status == 2 and names(said, path)
        rehash(tmp_path / "copy")
        status, said = command("verify", tmp_path / "copy", "--workers", 1)
        assert status == 4 and cause in said


def test_the_report_names_its_areas(published):
    assert "<li>R1: <strong>" in (published / "report.html").read_text(encoding="utf-8")


def test_query_names_its_areas(published, command, tmp_path):
    assert "Ærø, t2-001" in command("query", published, "t2-000", "t2-001")[1]
    (tmp_path / "list.csv").write_text("town,region\nt1-000,r1\nt2-000,East\n")
    assert (
        command("query", published, "--file", tmp_path / "list.csv", "--by", "region", "--out", tmp_path / "a")[0] == 0
    )
    assert pd.read_csv(tmp_path / "a").name.unique().tolist() == ["R1", "Ærø"]


def test_the_legacy_layout_takes_names_from_a_flag(small_release, command, tmp_path):
    county = pd.read_parquet(small_release / "areas").county[0]
    (tmp_path / "names.csv").write_text(f"GEOID,NAME\n{county},Doña|Ana\n", encoding="utf-8")
    options = "--format", "pl", "--names", tmp_path / "names.csv", "--out", tmp_path / "pl"
    assert command("export", small_release, *options)[0] == 0
    rows = [line.split("|") for path in tmp_path.glob("pl/*/*geo*") for line in path.read_text("utf-8").splitlines()]
    assert {row[9]: row[87] for row in rows if row[87] != "NOT PRIVATE"} == {county: "NOT PRIVATE: Doña/Ana"}
