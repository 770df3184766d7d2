"""`values_from`: an attribute's codes and labels from a public file. They are written into the specification."""

from pathlib import Path
from tempfile import TemporaryDirectory

from tallyveil.errors import ConfigError, UnreadableFile
from tallyveil.readers import read_batches
from tallyveil.spec.schema import CodeBookSection


def read_code_book(key: str, book: CodeBookSection, path: Path, encoding: str | None) -> dict[str, list[str]]:
    """The attribute's `values`, and its `labels`. A code with no label is its own."""
    named = [book.code, *filter(None, [book.label])]
    label, values, labels = book.label or "label", list[str](), list[str]()
    try:
        with TemporaryDirectory() as scratch:
            for batch in read_batches(path, named, [label][len(named) - 1 :], scratch=Path(scratch), encoding=encoding):
                codes = [code.strip() for code in batch.text(book.code).to_pylist()]
                texts = batch.text(label).to_pylist() if label in batch.table.column_names else codes
                if "" in codes:
                    raise UnreadableFile(f"{batch.file}, line {batch.lines[codes.index('')]} has no code. Remove it.")
                if batch.encoding and not "".join([*codes, *texts]).isascii():
                    raise UnreadableFile(batch.unnamed_encoding)
                values += codes
                labels += [text.strip() or code for code, text in zip(codes, texts, strict=True)]
    except UnreadableFile as error:
        raise ConfigError(f"{key}: {error}") from None
    if not values:
        raise ConfigError(f"{key}: {path.name} has no rows. Give it a row for each code.")
    return {"values": values, "labels": labels}
