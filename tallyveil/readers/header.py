"""Finding the header among a table's first rows, and the asked columns in it."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from tallyveil.errors import UnreadableFile

Row: TypeAlias = Sequence[str]

HEAD_ROWS = 200
_TITLE_ROWS = 100
_NUMBER = re.compile(r"[-+]?\d[\d.,]*")
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\u2060"))


def fold(name: str) -> str:
    """The form in which names are compared: without case, stray spaces or Unicode variants."""
    return " ".join(unicodedata.normalize("NFKC", name).translate(_INVISIBLE).casefold().split())


class Alias(NamedTuple):
    """The name under which a column is read if that is asked for and absent, and any conversion of its values."""

    name: str
    convert: Callable[[str], str] | None = None


def aliased(names: Row, asked: Sequence[str], aliases: Mapping[str, Alias]) -> list[str]:
    """The header, with each column that stands in for an asked one renamed. `aliases` is keyed by folded name."""
    wanted = set(map(fold, asked))
    absent = wanted - set(map(fold, names))
    renamed = {key: alias.name for key, alias in aliases.items() if key not in wanted and fold(alias.name) in absent}
    return [renamed.get(fold(name), name) for name in names]


def is_blank(row: Row) -> bool:
    return not "".join(row).strip()


def matches(row: Row, names: Sequence[str]) -> int:
    """How many of `names` are in the row."""
    return len(set(map(fold, row)) & set(map(fold, names)))


class Likeness(NamedTuple):
    """How much a row looks like the header. Earlier fields count for more."""

    expected_names: int
    no_numbers: bool
    spans_the_rows: bool
    several_names: bool


def find_header(head: Sequence[Row], expected: Sequence[str]) -> tuple[int, Likeness] | None:
    """The first of the rows that look most like a header, or None if all are blank."""
    filled = [(index, row) for index, row in enumerate(head) if not is_blank(row)]
    if not filled:
        return None
    # On a tie the later width wins, as titles come first.
    usual = Counter(len(row) for _, row in reversed(filled)).most_common(1)[0][0]
    reaches = sorted(_reach(row) for _, row in filled)
    reach = reaches[len(reaches) // 2]

    def likeness(row: Row) -> Likeness:
        cells = [cell for cell in row if cell.strip()]
        found = matches(cells, expected)
        spans = len(row) == usual and _reach(row) >= reach and 2 * len(cells) >= reach
        several = len(cells if found else row) > 1
        return Likeness(found, found > 0 or not all(map(_is_number, cells)), spans, several)

    return max(((index, likeness(row)) for index, row in filled[:_TITLE_ROWS]), key=lambda pair: pair[1])


def resembles(row: Row, records: Sequence[Row]) -> bool:
    """Whether a row could be one more of these records."""
    records = [record for record in records if not is_blank(record)]
    if is_blank(row) or not records:
        return False
    if _shape(row) in {_shape(record) for record in records} and any(map(_is_number, row)):
        return True
    shared = sum(
        bool(cell.strip()) and any(at < len(record) and record[at] == cell for record in records)
        for at, cell in enumerate(row)
    )
    return shared > 0 and _reach(row) in {_reach(record) for record in records}


def refuse_records_above(file: str, head: Sequence[Row], lines: Sequence[int], header: int) -> None:
    """Refuse a record among the titles, which are passed over. A sort that moved the header leaves some there."""
    for row, line in zip(head[:header], lines, strict=False):
        if resembles(row, head[header + 1 :]):
            raise UnreadableFile(
                f"{file}, line {line}: this looks like a record, but the header is below it, on line "
                f"{lines[header]}. Move the header above all records, or delete the line if it is a title.",
                repr(list(row)),
            )


def repeated_header(file: str, line: int) -> UnreadableFile:
    return UnreadableFile(
        f"{file}, line {line}: the header appears again, as when files are pasted together. Delete the "
        "line, or keep the files apart and name them with a pattern such as part-*.csv."
    )


def locate(file: str, names: Row, required: Sequence[str], optional: Sequence[str]) -> dict[str, int]:
    """The position of each asked column that is present."""
    folded = [fold(name) for name in names]
    quoted = f"The header was read as {list(names)!r}"
    if missing := [name for name in required if fold(name) not in folded]:
        raise UnreadableFile(
            f"{file} has no column {', '.join(missing)}. Add or rename it, and check that the file has a "
            "header row with the column names. A file of fixed width has none, and needs its columns in input.layout."
            + " Accents are misread if the file is in a code page that is not named."
            * (not "".join(missing).isascii()),
            quoted,
        )
    present = [name for name in (*required, *optional) if fold(name) in folded]
    for name in present:
        places = [str(at + 1) for at, found in enumerate(folded) if found == fold(name)]
        if len(places) > 1:
            raise UnreadableFile(
                f"{file} has the column {name} more than once (columns {' and '.join(places)}). "
                "Delete or rename all but one.",
                quoted,
            )
    return {name: folded.index(fold(name)) for name in present}


def _is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell.strip()) is not None


def _reach(row: Row) -> int:
    """The number of cells up to the last one that is filled."""
    return max((at + 1 for at, cell in enumerate(row) if cell.strip()), default=0)


def _shape(row: Row) -> tuple[bool, ...]:
    return tuple(map(_is_number, row[: _reach(row)]))
