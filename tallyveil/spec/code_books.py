"""`values_from`: an attribute's codes and labels from a public file. They are written into the specification."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from tallyveil.errors import ConfigError, UnreadableFile
from tallyveil.readers import Batch, fold, read_batches
from tallyveil.spec.schema import CodeBookSection


def read_code_book(key: str, book: CodeBookSection, path: Path, encoding: str | None) -> dict[str, list[str]]:
    """The attribute's `values` and `labels`. No error quotes the file, which may be records given by mistake."""
    named, rows = [*dict.fromkeys([book.code, book.label or book.code])], dict[str, tuple[str, str]]()
    try:
        with TemporaryDirectory() as scratch:
            optional = [] if book.label else ["label"]
            for batch in read_batches(path, named, optional, scratch=Path(scratch), encoding=encoding):
                _add_rows(batch, book, rows)
    except UnreadableFile as error:
        raise ConfigError(f"{key}: {error}") from None
    if not rows:
        raise ConfigError(f"{key}: {path.name} has no rows. Give it a row for each code.")
    values, labels = map(list, zip(*rows.values(), strict=True))
    return {"values": values, "labels": distinct_labels(values, labels)}


def _add_rows(batch: Batch, book: CodeBookSection, rows: dict[str, tuple[str, str]]) -> None:
    """A code with no label is its own. A row may be repeated whole, but not where it has more, as a record would."""
    label, has_more = book.label or "label", len([*filter(None, batch.header)]) > batch.table.num_columns
    if label not in batch.table.column_names:
        if has_more:
            raise UnreadableFile(
                f"{batch.file} has further columns, and none is called label. Name the one with the labels, as in "
                f'{{ file = "...", label = "Title" }}. For no labels, set label = "{book.code}".'
            )
        label = book.code
    codes, labels = ([text.strip() for text in batch.text(name).to_pylist()] for name in (book.code, label))
    if batch.encoding and not "".join([*codes, *labels]).isascii():
        raise UnreadableFile(batch.unnamed_encoding)
    for line, code, text in zip(batch.lines, codes, labels, strict=True):
        if not code:
            raise UnreadableFile(f"{batch.file}, line {line} has no code. Remove it.")
        if code.casefold() in rows and (has_more or rows[code.casefold()] != (code, text or code)):
            raise UnreadableFile(f"{batch.file}, line {line} repeats an earlier code. Give each code one row.")
        rows[code.casefold()] = code, text or code


def distinct_labels(values: Sequence[str], labels: Sequence[str]) -> list[str]:
    """The labels, where one that would name two values has its code after it. A number may be another's code."""
    pairs = list(zip(values, labels, strict=True))
    names = Counter(name for code, label in pairs for name in {fold(label), fold(label if code.isdecimal() else code)})
    return [f"{label} (code {code})" if label != code and names[fold(label)] > 1 else label for code, label in pairs]
