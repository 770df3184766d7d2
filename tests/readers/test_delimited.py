import csv
import io
import random

import pytest

from tallyveil.readers import decoding, fold, read_batches, read_header

CLEAN = "id,name\n01,Doña Ana\n02,Coös\n"
VALUES = [("01", "Doña Ana"), ("02", "Coös")]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "latin-1"])
@pytest.mark.parametrize(("delimiter", "end"), [(",", "\n"), (";", "\r\n"), ("\t", "\r"), ("|", "\n")])
def test_encodings_delimiters_and_line_ends(read, encoding, delimiter, end):
    content = CLEAN.replace(",", delimiter).replace("\n", end).encode(encoding)
    assert read(content) == [(2, *VALUES[0]), (3, *VALUES[1])]


@pytest.mark.parametrize(
    ("content", "lines"),
    [
        ("sep=;\nid;name\n01;Doña Ana\n02;Coös", [3, 4]),
        ("Census 2020, by county\n\nid,name\n01,Doña Ana\n02,Coös\n", [4, 5]),
        ("Name;;\n;;\nid;name;x\n01;Doña Ana;1,5\n;;\n\n02;Coös;2,5\n;;\n", [4, 7]),
        ('x," NAME ",Id\n"a\nb",Doña Ana,01\n,Coös,02\n', [2, 4]),
        ("id,name\n01,Doña Ana,\n02,Coös,\n", [2, 3]),
        ("id,name,\n01,Doña Ana\n02,Coös\n", [2, 3]),
        ('"id", "name"\n"01", "Doña Ana"\n"02", "Coös"\n\x1a', [2, 3]),
        (CLEAN.replace("\n", "\r\r\n"), [3, 5]),
    ],
)
def test_layouts(read, content, lines):
    assert read(content) == [(line, *row) for line, row in zip(lines, VALUES, strict=True)]


def test_values_stay_as_written(read):
    rows = read('id,name\n#1, a \nNA,null\n1.60,5" nail\n')
    assert rows == [(2, "#1", " a "), (3, "NA", "null"), (4, "1.60", '5" nail')]


def test_spaces_before_an_opening_quote_are_not_part_of_the_value(read):
    assert read('id,name\n "1", "a, ""b"""\n') == [(2, "1", 'a, "b"')]


def test_a_mark_before_a_quote_does_not_join_rows(read):
    assert read('id,name\n\ufeff"1,a\n2,b\n') == [(2, '\ufeff"1', "a"), (3, "2", "b")]


def test_a_late_first_accent(read, monkeypatch):
    monkeypatch.setattr(decoding, "PIECE", 1000)
    rows = read(("id,name\n" + "1,plain\n" * 20_000 + "2,L\u2019Haÿ €\n").encode("cp1252"))
    assert (len(rows), rows[-1]) == (20_001, (20_002, "2", "L\u2019Haÿ €"))


def test_blank_rows_on_request(read):
    assert read('age\n1\n\n""\n2\n', ["age"]) == [(2, "1"), (5, "2")]
    assert read('age\n1\n\n""\n2\n', ["age"], keep_blank_rows=True) == [(2, "1"), (3, ""), (4, ""), (5, "2")]
    assert read("id,name\n,\n\n1,a\n", keep_blank_rows=True) == [(2, "", ""), (4, "1", "a")]


def test_one_column_with_decimal_commas(read):
    assert read("weight\n67,5\n70,25\n", ["weight"]) == [(2, "67,5"), (3, "70,25")]


def test_a_header_alone_gives_no_rows(read):
    assert read("id,name") == []


def test_optional_columns(read):
    assert read(CLEAN, ["NAME"], ["absent", "id"])[0] == (2, "Doña Ana", "01")
    assert read(CLEAN, [], ["absent"]) == [(2,), (3,)]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", ["empty"]),
        ("\n,,\n \n", ["empty"]),
        ("SECRET,1\nSECRET,2\n", ["column", "id", "name"]),
        ("id,name,ID\n1,SECRET,2\n", ["id", 1, 3]),
        ("id,name\n" + "1,a\n" * 1000 + "2,SECRET,x\n", ["line 1002", 3, 2]),
        ("id,name\n1,a\nSECRET", ["line 3", 1, 2]),
        ("id,name\n1,a\n2,SECRET,\n3,c\n", ["line 3", 2]),
        ("id,name\nrow1,1,SECRET\nrow2,2,b\n", ["line 2", 3]),
        ('id,name\n1,"a\nb"\n\n2,b\n3,SECRET,x\n', ["line 6", 3, 2]),
        ("id,name\n1,a,\n2,b,SECRET\n3,c\n", ["line 3", 2]),
        ('id,name\n1,"' + "SECRET\n" * 200_000 + '"\n', ["line 2", "quote"]),
        ('id,name\n1,a\n2,"SECRET\n3,b\n', ["line 3", "quote"]),
        ('id,name\n1,"SECRET"x\n', ["line 2", "quote"]),
        ('id,name\n1,"SECRET\n2,b\n3,c"\n', ["line 2", "quote", "rows"]),
        ('id,name,"x\n1,SECRET,2\n', ["line 1", "quote"]),
        ("1,SECRET\nid,name\n2,b\n", ["line 1", "line 2", "header"]),
        ("id,name\n1,SECRET\n\ufeffid,name\n2,b\n", ["line 3", "header"]),
        ("id,name\n1,SECRET\n\0\0\0", ["line 3", "byte"]),
        ("id,name\n1," + "SECRET" * 200_000, ["line 2", f"{decoding.MAX_LINE:,}"]),
        (CLEAN.encode() + "3,SECRETé\n".encode("latin-1"), ["line 4", "UTF-8"]),
        ("id,name\n1,Москва\n".encode("cp1251"), ["line 2", "UTF-8"]),
        ("id,name\n1,广州\n2,深圳\n3,成都\n".encode("gbk"), ["input.encoding"]),
        (b"\xef\xbb\xbfx,id,name\n1,2,SECRET\xe9\n", ["line 2", "UTF-8"]),
        (CLEAN.encode("utf-16")[:-1], ["UTF-16", "damaged"]),
        ("<!DOCTYPE html><p>SECRET", ["XML"]),
    ],
    ids=lambda value: ascii(value[:24]),
)
def test_refusals(refusal, content, cause):
    refusal(content, naming=cause)


@pytest.mark.parametrize("encodings", [("utf-8", "latin-1"), ("latin-1", "utf-8")])
def test_encodings_mixed_far_apart(read, monkeypatch, encodings):
    monkeypatch.setattr(decoding, "PIECE", 1000)
    content = (CLEAN + "1,plain\n" * 20_000).encode(encodings[0]) + "3,é\n".encode(encodings[1])
    rows = read(content)
    assert (rows[0], rows[-1]) == ((2, "01", "Doña Ana"), (20004, "3", "é"))


@pytest.mark.parametrize("seed", range(8))
def test_random_files_read_back_across_piece_borders(read, monkeypatch, seed):
    monkeypatch.setattr(decoding, "PIECE", 64)
    draw = random.Random(seed)
    values = ["", "a", "01", "é", "a b", 'x"y', '"', "#", "a;b,c", "x\x0cy", "\u2028z"] * 3 + ["p\nq"]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=",;\t|"[seed % 4], quoting=seed // 4, lineterminator="\n")
    writer.writerow(["id", "x", "name"])
    expected = []
    for number in range(300):
        if draw.random() < 0.05:
            text.write("\n")
        row = [str(number), draw.choice(values), draw.choice(values)]
        expected.append((text.getvalue().count("\n") + 1, row[0], row[2]))
        writer.writerow(row)
    assert read(text.getvalue(), batch_rows=7) == expected


@pytest.mark.parametrize(
    ("content", "names"),
    [
        ("Register, 2024\n\n Id ;Name;Age\n1;a;3,5\n2;b;4,5\n", ("Id", "Name", "Age")),
        ("Register,,\nid,name,age\n1,a,3\n", ("id", "name", "age")),
        (",name\n0,a\n1,b\n", ("", "name")),
        ("weight\n67,5\n70,5\n", ("weight",)),
        ("town\nAlba, IT\nBonn\nCork\n", ("town",)),
        ("id,name\n", ("id", "name")),
    ],
)
def test_header_with_nothing_expected(tmp_path, scratch, content, names):
    (tmp_path / "a.csv").write_text(content)
    assert read_header(tmp_path / "a.csv", scratch=scratch) == names


def test_fold():
    assert fold("\ufeff AN\u0303O\u00a0 de ") == fold("año de")


def test_western_names_are_not_taken_for_another_code_page(read):
    names = ["Tromsø", "Forlì", "Mondovì", "Ísafjörður", "Œuilly", "São João", "L'Haÿ", "Nº 5", "£12", "Tórshavn"]
    content = "id,name\n" + "".join(f"1,{name}\n" for name in names)
    assert [name for _, _, name in read(content.encode("cp1252"))] == names


@pytest.mark.parametrize(
    ("encoding", "name"), [("gbk", "广州"), ("cp1250", "Plzeň"), ("cp1251", "Омск"), ("shift_jis", "ソ表ポ")]
)
def test_a_named_encoding_serves_for_text_that_is_not_unicode(read, encoding, name):
    for saved in encoding, "utf-8", "utf-8-sig", "utf-16":
        assert read(f"id|{name}\r\n1|{name}\r\n".encode(saved), ["id", name], encoding=encoding) == [(2, "1", name)]


@pytest.mark.parametrize("encoding", [None, "cp1250", "gbk"])
@pytest.mark.parametrize("name", ["ñSECRE", "§§±¤", "壯圍鄉"])
def test_utf8_is_never_taken_for_a_code_page(read, encoding, name):
    assert read(f"id,name\n1,{name}\n", encoding=encoding) == [(2, "1", name)]


def test_text_that_the_named_encoding_cannot_read(refusal):
    refusal(b"id,name\n1,a\n2,SECRET\xe9\n", encoding="gbk", naming=["line 3", "gbk"])


@pytest.mark.parametrize("name", ["Pää", "Forlì", "Å"])
def test_a_tiny_file_is_not_taken_for_utf16(read, name):
    for id_ in "1", "22":
        assert read(f"id,name\n{id_},{name}\n") == [(2, id_, name)]


@pytest.mark.parametrize(
    ("saved", "given", "assumed"),
    [("cp1252", None, "Windows-1252"), ("cp1252", "Windows-1252", None), ("utf-8", None, None), ("utf-16", None, None)],
)
def test_an_assumed_code_page_is_reported(tmp_path, scratch, monkeypatch, saved, given, assumed):
    monkeypatch.setattr(decoding, "PIECE", 1000)
    (tmp_path / "a.csv").write_bytes(("id,name\n" + "1,plain\n" * 10_000 + "2,Besançon\n").encode(saved))
    (batch,) = read_batches(tmp_path / "a.csv", ["name"], scratch=scratch, encoding=given)
    assert batch.encoding == assumed
