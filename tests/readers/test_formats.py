import datetime
import gzip
import zipfile
from decimal import Decimal
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
import xlsxwriter

from tallyveil.inputs.codes import read_counts
from tallyveil.inputs.frames import as_arrow
from tallyveil.readers import exists, paths_of, read_batches, read_header
from tallyveil.readers.packing import MAX_RATIO

CUT_SHORT = ["people.csv", "short"]
CSV = "id,name\n1001,Doña Ana\n1002,\n"
FRAME = pd.DataFrame({"ID": [1001.0, 1002.0, 1.6], "x": [1, 2, 3], "Name": ["Doña Ana", "", "c"]})
WRITERS = {
    "parquet": lambda frame, path: frame.to_parquet(path),
    "sav": pyreadstat.write_sav,
    "zsav": lambda frame, path: pyreadstat.write_sav(frame, path, compress=True),
    "dta": pyreadstat.write_dta,
    "old.dta": lambda frame, path: frame.astype({"ID": "float32"}).to_stata(path, version=114),
    "xpt": pyreadstat.write_xport,
}


def zipped(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def workbook(path, *sheets, corner=(0, 0)):
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd"}) as book:
        for rows in sheets:
            sheet = book.add_worksheet()
            for at, row in enumerate(rows):
                sheet.write_row(corner[0] + at, corner[1], row)
    return path


@pytest.mark.parametrize("kind", WRITERS)
def test_typed_formats_plain_and_packed(read, tmp_path, kind):
    path = tmp_path / f"people.{kind}"
    WRITERS[kind](FRAME, path)
    content = path.read_bytes()
    expected = [(1, "1001", "Doña Ana"), (2, "1002", ""), (3, "1.6", "c")]
    for source in path, gzip.compress(content), zipped(tmp_path / "a.zip", {path.name: content}):
        assert read(source) == expected
    assert read(path, batch_rows=1) == read(path, batch_rows=2) == expected


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.parametrize("kept", [0.5, 0.9])
def test_typed_formats_cut_short(refusal, tmp_path, kind, kept):
    path = tmp_path / f"people.{kind}"
    WRITERS[kind](pd.DataFrame({"ID": [float(n) for n in range(3000)], "name": "SECRET"}), path)
    content = path.read_bytes()
    refusal(content[: int(len(content) * kept) // 80 * 80 + 7], batch_rows=1000, naming=CUT_SHORT)


def test_a_sas_data_set(read, refusal):
    """No Python library writes the format. This is FRAME, converted from Stata's by the ReadStat program."""
    packed = Path(__file__).with_name("people.sas7bdat.gz").read_bytes()
    content = gzip.decompress(packed)
    expected = [(1, "1001", "Doña Ana"), (2, "1002", ""), (3, "1.6", "c")]
    assert read(content) == read(content, batch_rows=1) == read(packed) == expected
    refusal(content[:-100], naming=CUT_SHORT)


def test_declared_missing_values(read, scratch, tmp_path):
    frame = pd.DataFrame({"id": [99.0, None, -8.0, 5.0], "name": ["a", "NA", "", "b"], "x": [99.0] * 4})
    path = tmp_path / "a.sav"
    pyreadstat.write_sav(frame, path, missing_ranges={"id": [99, {"lo": -9, "hi": -1}], "name": ["NA"]})
    assert read(path) == [(1, "", "a"), (2, "", ""), (3, "", ""), (4, "5", "b")]
    assert read(path, keep_missing=True) == [(1, "99", "a"), (2, "", "NA"), (3, "-8", ""), (4, "5", "b")]
    batches = read_batches(path, ["ID", "name", "x"], scratch=scratch, keep_missing=True, batch_rows=2)
    assert [batch.missing for batch in batches] == [{"ID": {"99"}, "name": {"NA"}}, {"ID": {"-8"}}]
    pyreadstat.write_dta(pd.DataFrame({"id": [1.0, "a"]}), tmp_path / "a.dta", missing_user_values={"id": ["a"]})
    for keep in False, True:
        assert read(tmp_path / "a.dta", ["id"], keep_missing=keep) == [(1, "1"), (2, ".a" * keep)]


@pytest.mark.parametrize("kind", ["old.dta", "dta", "xpt"])
def test_statistical_files_that_declare_no_encoding(read, refusal, scratch, tmp_path, kind):
    path = tmp_path / f"a.{kind}"
    WRITERS[kind](pd.DataFrame({"ID": [1.0], "name": ["########"]}), path)
    content = path.read_bytes()
    chinese = content.replace(b"########", "呼和浩特".encode("gbk"))
    assert read(chinese, encoding="gbk") == [(1, "1", "呼和浩特")]
    refusal(chinese, naming=["input.encoding"])
    path.write_bytes(content.replace(b"########", "Besançon".encode("cp1252")))
    (batch,) = read_batches(path, ["name"], scratch=scratch)
    assert (batch.encoding, batch.table["name"].to_pylist()) == ("Windows-1252", ["Besançon"])


@pytest.mark.parametrize("kind", ["sav", "dta"])
def test_a_declared_encoding_is_obeyed(read, tmp_path, kind):
    WRITERS[kind](FRAME, tmp_path / "a")
    assert read(tmp_path / "a", encoding="cp1251")[0] == (1, "1001", "Doña Ana")


def test_long_strings_of_stata(read, tmp_path):
    pd.DataFrame({"id": ["Омск"], "name": ["Doña"]}).to_stata(tmp_path / "a.dta", version=118, convert_strl=["id"])
    assert read(tmp_path / "a.dta") == [(1, "Омск", "Doña")]


def test_a_rounded_float_cannot_pass_for_an_exact_number(read):
    rows = read(pa.table({"id": pa.array([16_777_215.0, 16_777_217.0, 20_000_001.0], pa.float32())}), ["id"])
    assert (read_counts(pa.array([text for _, text in rows])) >= 0).tolist() == [True, False, False]
    mixed = as_arrow("persons", pd.DataFrame({"id": ["01", 1001.0, float(2**53 + 1), 2**53 + 1]}))
    assert mixed["id"].to_pylist() == ["01", "1001", "9.00719925474099e+15", "9007199254740993"]


def test_a_transport_file_of_two_data_sets(refusal, tmp_path):
    pyreadstat.write_xport(FRAME, tmp_path / "a.xpt")
    content = (tmp_path / "a.xpt").read_bytes()
    refusal(content + content[240:], naming=["data sets"])


@pytest.mark.parametrize(
    ("values", "text"),
    [
        (pa.array([1001, None, 2**62]), ["1001", "", str(2**62)]),
        (pa.array([1001.0, float("nan"), None, 1.6, -0.0]), ["1001", "", "", "1.6", "0"]),
        (pa.array([440070006002028.0, 1e17]), ["440070006002028", "1.00000000000000e+17"]),
        (pa.array([1.6, 44007000600.0], pa.float32()), ["1.6", "4.400700e+10"]),
        (pa.array([True, False, None]), ["true", "false", ""]),
        (pa.array([Decimal("1000.00"), Decimal("1.60"), Decimal("0.05")]), ["1000.00", "1.60", "0.05"]),
        (pa.array([Decimal(1001), Decimal(0), Decimal("1.5"), None], pa.decimal128(38, 9)), ["1001", "0", "1.5", ""]),
        (pa.array(["01", None], pa.large_string()), ["01", ""]),
        (pa.DictionaryArray.from_arrays(pa.array([1, None], pa.int8()), [5.0, 7.0]), ["7", ""]),
        (pa.array([datetime.datetime(2020, 4, 1)]), ["2020-04-01"]),
        (pa.nulls(2), ["", ""]),
    ],
)
def test_values_as_text(read, tmp_path, values, text):
    table = pa.table({"id": values})
    pq.write_table(table, tmp_path / "a.parquet")
    assert read(table, ["id"]) == read(tmp_path / "a.parquet", ["id"]) == list(enumerate(text, 1))


def test_values_that_are_not_text(refusal):
    refusal(pa.table({"id": [["SECRET"]]}), ["id"], naming=["id", "lists"])
    refusal(pa.table({"id": [b"SECRET\xff"]}), ["id"], naming=["id", "UTF-8"])


def test_workbook(read, scratch, tmp_path):
    values = [1001, "01001", 1e-10, 440070006002028, 12345678901234567, True, datetime.date(2020, 4, 1)]
    rows = [["People"], [], ["x", " ID", "name"], [], *(["x", value, "NA"] for value in values)]
    path = workbook(tmp_path / "a.xlsx", [["Notes"], ["None"]], rows, [], corner=(2, 1))
    text = ["1001", "01001", "1e-10", "440070006002028", "1.23456789012346e+16", "true", "2020-04-01"]
    assert read(path) == read(path.read_bytes()) == [(at, value, "NA") for at, value in enumerate(text, 7)]
    for expected in ["id"], []:
        assert read_header(path, expected, scratch=scratch) == ("x", "ID", "name")


@pytest.mark.parametrize("second", [[["id", "name"], [2, "b"]], [[2, "b"], [3, "c"]], [["id", "nmae"], [2, "b"]]])
def test_a_table_split_over_sheets_or_members(refusal, tmp_path, second):
    first = [["id", "name"], [1, "SECRET"]]
    refusal(workbook(tmp_path / "a.xlsx", first, second), naming=["sheet 1", "sheet 2"])
    files = {f"{n}.csv": "".join(f"{a},{b}\n" for a, b in rows) for n, rows in enumerate([first, second])}
    refusal(zipped(tmp_path / "a.zip", files), naming=["0.csv", "1.csv"])


@pytest.mark.parametrize(
    ("row", "column", "cause"),
    [
        (2, 1, ["line 3", "name", "#N/A"]),
        (900_000, 9000, ["cells"]),
        (2**20 - 1, 0, ["1,048,576"]),
    ],
)
def test_workbook_faults(refusal, tmp_path, row, column, cause):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["id", "name"])
        sheet.write_formula(row, column, "=NA()", None, "#N/A")
    refusal(tmp_path / "a.xlsx", naming=cause)


def test_errors_in_a_column_that_is_not_read_make_no_rows(read, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["id", "name", "x"])
        sheet.write_row(1, 0, [1, "a"])
        for row in 1, 2:
            sheet.write_formula(row, 2, "=NA()", None, "#N/A")
    assert read(tmp_path / "a.xlsx") == [(2, "1", "a")]


def test_packed_text(read, tmp_path):
    extras = {"README.txt": "Read me, please.\n", "guide.pdf": "%PDF-1.4", "__MACOSX/._a.csv": b"\0\5"}
    archive = zipped(tmp_path / "a.zip", {**extras, "data/a.csv": CSV})
    assert read(archive) == read(gzip.compress(CSV.encode("utf-16"))) == read(CSV)


def test_packed_text_cut_short(refusal, tmp_path):
    content = ("id,name\n" + "".join(f"{n},SECRET\n" for n in range(30_000))).encode()
    refusal(gzip.compress(content)[:-4], naming=CUT_SHORT)
    refusal(zipped(tmp_path / "a.zip", {"a.csv": content}).read_bytes()[:-30], naming=CUT_SHORT)


def test_packing_beyond_the_limit(refusal, tmp_path):
    content = b"id,name\n" + b"1,1\n" * 6_000_000
    refusal(zipped(tmp_path / "a.zip", {"a.csv": content}), naming=[MAX_RATIO])
    refusal(gzip.compress(b"PAR1\x15" + content), naming=[MAX_RATIO])


def test_patterns_and_folders(read, refusal, tmp_path):
    folder = tmp_path / "data [2020]"
    (folder / "deep").mkdir(parents=True)
    (folder / "b.csv").write_text("name;id;age\nb;2;5\n")
    (folder / "a.csv").write_text("id,name\n1,a\n")
    (folder / "~$a.csv").write_text("lock")
    assert read(folder / "*.csv") == [(2, "1", "a"), (2, "2", "b")]
    refusal(folder / "*.csv", ["id"], ["age"], naming=["a.csv", "b.csv", "age"])
    refusal(folder, naming=[folder, "Parquet"])
    refusal(folder / "*.tsv", naming=[folder / "*.tsv"])
    assert not exists(folder / "c.csv") and exists(pa.table({}))
    for name in "0.parquet", "deep/000001_0", "_metadata":
        FRAME.to_parquet(folder / name)
    assert paths_of(folder) == [folder / "0.parquet", folder / "deep/000001_0"]
    assert len(read(folder)) == 6


@pytest.mark.parametrize(("shown", "count"), [("%td", 366), ("%tdDD/NN/CCYY", 366), ("%tc", 366 * 86_400_000)])
def test_a_stata_date_is_read_year_first_however_it_is_shown(tmp_path, read, shown, count):
    pyreadstat.write_dta(pd.DataFrame({"id": [float(count), None]}), tmp_path / "a.dta", variable_format={"id": shown})
    assert read(tmp_path / "a.dta", ["id"]) == [(1, "1961-01-01"), (2, "")]
