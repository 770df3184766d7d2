import gzip

import pytest

from tallyveil.readers import decoding

LAYOUT = {"ID": (1, 3), "x": (4, 4), "name": (5, 10)}


@pytest.mark.parametrize("saved", ["utf-8", "utf-8-sig", "utf-16", "cp1250"])
def test_columns_are_cut_by_characters(read, monkeypatch, saved):
    monkeypatch.setattr(decoding, "PIECE", 16)
    content = '007ňPlzeň |\r\n\r\n 12;"a, b\r\n  3\r\n'.encode(saved)
    for packed in content, gzip.compress(content):
        assert read(packed, layout=LAYOUT, encoding="cp1250") == [(1, "007", "Plzeň"), (3, "12", '"a, b'), (4, "3", "")]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("0011SECRET\n0021SECRET\n003ñSECRE\n", ["line 3", "ASCII"]),
        ("0011SECRET\n0021SEC\n003ñSE\n004ñSECRE\n", ["line 3", "ASCII"]),
        ("0011SECRET\n" * 200 + "0021SEC", ["line 201", "name", "input.layout"]),
        ("0011SECRE\n" * 2, ["line 1", "name", "input.layout"]),
        ("0011SECRET" * 3, ["line 1", "records"]),
        ("0011SECRET\n" * 200 + "0011SECRET" * 2, ["line 201", "records"]),
        ("0011\n0022\n", ["name", "input.layout"]),
    ],
)
def test_a_layout_that_does_not_fit(refusal, content, cause):
    refusal(content, layout=LAYOUT, naming=cause)


def test_letters_after_the_last_column_move_nothing(read):
    assert read("0011SECRET ab\n0021SECRET cd\n0031SECRET ñ\n", layout=LAYOUT)[2] == (3, "003", "SECRET")


def test_a_line_that_is_alone_in_the_last_piece_is_like_any_other(read, monkeypatch):
    monkeypatch.setattr(decoding, "PIECE", 40)
    assert len(read(("0011SECRET" + "x" * 20 + "\n") * 3, layout=LAYOUT)) == 3


def test_a_missing_layout_is_named(refusal):
    refusal("0011SECRET\n0021SECRET\n", naming=["input.layout"])
