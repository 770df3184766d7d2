import pytest
import xlsxwriter

HEADER = ["region", "town", "n"]


@pytest.fixture
def sheet(tmp_path):
    """A workbook whose second sheet has the rows from B1 on, and the ranges merged."""

    def write(rows, *ranges):
        with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
            book.add_worksheet().merge_range("B2:D9", "Notes")
            table = book.add_worksheet("R&D")
            for cells in ranges:
                table.merge_range(cells, "")
            for at, row in enumerate(rows):
                table.write_row(at, 1, row)
        return tmp_path / "a.xlsx"

    return write


def test_every_cell_of_a_range_has_its_value(read, sheet):
    rows = [["People"], HEADER, [101, "Ash", 1], [None, "Elm", 2], ["Oslo", None, 3], [None, None, 4], [None, "Yew", 5]]
    assert read(sheet(rows, "B1:D1", "B3:B4", "B5:C6"), HEADER, counts=["n"]) == [
        (3, "101", "Ash", "1"),
        (4, "101", "Elm", "2"),
        (5, "Oslo", "Oslo", "3"),
        (6, "Oslo", "Oslo", "4"),
        (7, "", "Yew", "5"),
    ]
    assert read(sheet(rows, "B5:C6"), ["town"])[2] == (5, "Oslo")


def test_a_last_record_whose_other_cells_are_blank(read, sheet):
    assert read(sheet([HEADER, ["N", "Ash", 1]], "B2:B3"), HEADER) == [(2, "N", "Ash", "1"), (3, "N", "", "")]


@pytest.mark.parametrize("keep_blank_rows", [False, True])
def test_rows_of_double_height_count_once(read, sheet, keep_blank_rows):
    path = sheet([HEADER, [], ["N", "Ash", 1]], "B1:B2", "C1:C2", "D1:D2", "B3:B4", "C3:C4", "D3:D4")
    assert read(path, HEADER, counts=["n"], keep_blank_rows=keep_blank_rows) == [(3, "N", "Ash", "1")]


def test_a_header_of_two_rows(read, sheet):
    path = sheet([["Place", None, "n"], ["region", "town"], ["N", "Ash", 1]], "B1:C1", "D1:D2")
    assert read(path, HEADER) == [(3, "N", "Ash", "1")]


def test_a_merged_count_is_not_multiplied(refusal, sheet):
    path = sheet([HEADER, ["N", "SECRET", 7], ["N", "Elm"]], "D2:D3")
    refusal(path, HEADER, counts=["n"], naming=["line 3", "n", "merged"])


def test_notes_below_the_table(read, refusal, sheet):
    rows = [HEADER, ["N", "Ash", 1], ["S", "Elm", 2]]
    refusal(sheet([*rows, [], ["SECRET"], ["more"]]), ["town"], naming=["line 5", "note"])
    refusal(sheet([*rows, ["SECRET"]], "B4:D4"), HEADER, naming=["line 4", "note"])
    for records in [["W"]], [[], ["N"]], [[], [7]]:
        assert len(read(sheet(rows + records), HEADER)) == 3
