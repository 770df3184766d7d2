"""Files as people save them give, byte for byte, the seeded measurements and the geography of a clean file."""

import gzip
import re
import unicodedata
import zipfile

import pandas as pd
import pyreadstat
import pytest
from censuses import Census, block
from registers import AREAS, CONFIG, counted, people, write_register

import tallyveil


def text(encoding="utf-8", above="", **options):
    return lambda frame, path: path.write_bytes((above + frame.to_csv(index=False, **options)).encode(encoding))


def changed(change, save=None):
    return lambda frame, path: (save or text())(change(frame), path)


def as_numbers(frame):
    return frame.astype({name: float for name in ("district", "age", "sex") if name in frame})


def zipped(frame, path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("README.txt", "The register.\n")
        archive.writestr("table.csv", frame.to_csv(index=False))


def workbook(frame, path):
    with path.open("wb") as file, pd.ExcelWriter(file, engine="xlsxwriter") as book:
        as_numbers(frame).to_excel(book, index=False, startrow=2)
        book.sheets["Sheet1"].write(0, 0, "The register")


def with_empty_rows(frame, path):
    path.write_text(frame.to_csv(index=False).replace("\nLuna", "\n\n,\nLuna") + "\n\n", encoding="utf-8")


BOTH_FILES = {
    "semicolons, Windows-1252, CRLF": text("cp1252", sep=";", lineterminator="\r\n"),
    "tabs, UTF-16": text("utf-16", sep="\t"),
    "pipes, Latin-1, CR": text("latin-1", sep="|", lineterminator="\r"),
    "a mark and title rows": text("utf-8-sig", above="Population register\nExtract of 1 January\n\n"),
    "empty rows": with_empty_rows,
    "gzip": lambda frame, path: path.write_bytes(gzip.compress(frame.to_csv(index=False).encode())),
    "zip": zipped,
    "xlsx": workbook,
    "Parquet": lambda frame, path: frame.astype({"district": int}).to_parquet(path),
    "SPSS": changed(as_numbers, pyreadstat.write_sav),
    "Stata": changed(as_numbers, pyreadstat.write_dta),
    "SAS": changed(as_numbers, pyreadstat.write_xport),
    "1001.0": changed(as_numbers),
    "headers and order": changed(lambda frame: frame.iloc[::-1, ::-1].rename(columns=lambda name: f" {name.upper()} ")),
}
PERSON_FILE = {
    "labels": lambda frame: frame.replace({"1": " FEMALE", "2": "male "}).assign(age=frame.age),
    "case and accents": lambda frame: frame.map(lambda value: unicodedata.normalize("NFD", value.upper())),
    "extra columns, no parent": lambda frame: frame.drop(columns="county").assign(name='O\'Neil, "Jo"', id=frame.index),
    "counted rows": lambda frame: pd.concat([counted(frame), frame[:1].assign(district="01001", count=0)]),
}


def measured(config):
    """Every table that the steps after `measure` are given, which is all that they know of the input."""
    home = config.parent / "workspace"
    with tallyveil.open_release(config, config.parent / "out", seed=1, home=home) as steps:
        steps.prepare()
        steps.measure()
    (run,) = (folder.parent for folder in home.glob("seeded/*/measurements"))
    folders = [sorted((run / name).rglob("*.parquet")) for name in ("measurements", "geography")]
    assert all(folders)
    return {path.relative_to(run): path.read_bytes() for paths in folders for path in paths}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return measured(write_register(tmp_path_factory.mktemp("clean")))


@pytest.mark.parametrize("form", BOTH_FILES)
def test_a_form_of_both_files(form, clean, tmp_path):
    config = write_register(tmp_path)
    BOTH_FILES[form](people(), tmp_path / "people.csv")
    BOTH_FILES[form](AREAS, tmp_path / "areas.csv")
    if re.search("1252|Latin", form):  # Doña Ana is published as it is read
        with pytest.raises(tallyveil.InputRefused) as refused:
            measured(config)
        assert refused.value.findings == ("guessed_encoding",)
        config.write_text(config.read_text(encoding="utf-8").replace("[input]", '[input]\nencoding = "cp1252"'))
    assert measured(config) == clean


@pytest.mark.parametrize("form", PERSON_FILE)
def test_a_form_of_the_records(form, clean, tmp_path):
    assert measured(write_register(tmp_path, PERSON_FILE[form](people()))) == clean


def test_a_pattern_of_counted_files(clean, tmp_path):
    config = write_register(tmp_path, config=CONFIG.replace('"people.csv"', '"part-*"\ncount = "n"'))
    counted(people()[:50], "n").to_parquet(tmp_path / "part-1")
    text("cp1252", sep=";")(counted(people()[50:], "N"), tmp_path / "part-2")
    assert measured(config) == clean


def test_one_record_less_gives_other_measurements(clean, tmp_path):
    assert measured(write_register(tmp_path, people()[1:])) != clean


def in_parts(frame):
    spans = {"TABBLKST": (0, 2), "TABBLKCOU": (2, 5), "TABTRACT": (5, 11), "TABBLK": (11, 15)}
    return frame.drop(columns="GEOID").assign(**{n: frame.GEOID.str[a:b].astype(int) for n, (a, b) in spans.items()})


def test_forms_of_a_geoid(tmp_path):
    census = Census({"111": block(5, 2, homes=3), "112": block(9, homes=4), "121": block(1, homes=1)}, preset=True)
    forms = {
        "parts without zeros": in_parts,
        "prefixed": lambda frame: frame.assign(GEOID="7500000US" + frame.GEOID),
        "a number": lambda frame: frame.astype(float),
    }
    clean = measured(census.write(tmp_path / "clean"))
    for name, change in forms.items():
        config = census.write(tmp_path / name)
        for path in config.parent.glob("*.csv"):
            text(float_format="%.1f")(change(pd.read_csv(path, dtype=str)), path)
        assert measured(config) == clean, name
