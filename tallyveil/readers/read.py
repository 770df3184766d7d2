"""Read a source: choose each file's table, and keep its values out of every error."""

import errno
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from tallyveil.errors import UnreadableFile
from tallyveil.readers.batch import Batch, OpenTable, Request
from tallyveil.readers.column import map_distinct
from tallyveil.readers.fixed import Layout
from tallyveil.readers.formats import ArrowTable, Opener
from tallyveil.readers.header import Alias, aliased, fold, locate, matches, resembles
from tallyveil.readers.packing import Stored
from tallyveil.readers.sources import Source, paths_of

T = TypeVar("T")


def read_header(
    source: Source,
    expected: Sequence[str] = (),
    *,
    scratch: Path,
    encoding: str | None = None,
    aliases: Mapping[str, Alias] | None = None,
    layout: Layout | None = None,
) -> tuple[str, ...]:
    """The first file's column names as written, stripped.

    `expected` names help to find the header under title rows, and the table among several sheets. A file
    with no header gives its first record, so treat the result as confidential.
    """
    file, part = _files(source)[0]
    with ExitStack() as cleanup:
        table = _guarded(file, partial(_open, part, file, Opener(expected, scratch, cleanup, encoding, layout), ()))
        return tuple(name.strip() for name in aliased(table.names, expected, aliases or {}))


def read_batches(
    source: Source,
    required: Sequence[str],
    optional: Sequence[str] = (),
    *,
    scratch: Path,
    batch_rows: int = 2_000_000,
    keep_blank_rows: bool = False,
    encoding: str | None = None,
    keep_missing: bool = False,
    counts: Sequence[str] = (),
    aliases: Mapping[str, Alias] | None = None,
    layout: Layout | None = None,
) -> Iterator[Batch]:
    """Every row of the source, in order, in batches of at most `batch_rows`.

    Blank rows of text files and sheets are passed over. With `keep_blank_rows`, one that has a place for
    every column is a row of blanks; in a file of one column that is any empty line below the header.
    Values that an SPSS, Stata or SAS file declares missing are blanks, or with `keep_missing` their codes.
    `encoding` is that of text which is not Unicode. With a `layout`, text is of fixed width.
    Every cell of a merged range has its value. In the columns `counts` that would multiply it, and is refused.
    `aliases` has, by folded name, the columns that may stand in for absent ones.
    A fault may come after some batches, so use nothing until the last has been read.
    """
    first: tuple[str, set[str]] | None = None
    for file, part in _files(source):
        with ExitStack() as cleanup:
            opener = Opener((*required, *optional), scratch, cleanup, encoding, layout)
            table = _guarded(file, partial(_open, part, file, opener, required))
            header = tuple(name.strip() for name in aliased(table.names, opener.expected, aliases or {}))
            columns = locate(table.file, header, required, optional)
            first = first or (table.file, set(columns))
            if differing := sorted(first[1] ^ set(columns)):
                raise UnreadableFile(
                    f"Only one of {first[0]} and {table.file} has the column {', '.join(differing)}. "
                    "Give all the files the same columns."
                )
            request = Request(columns, batch_rows, keep_blank_rows, keep_missing, counts)
            batches = cleanup.enter_context(closing(_batches(table, request, aliases or {})))
            while batch := _guarded(table.file, partial(next, batches, None)):
                yield replace(batch, header=header)


def _batches(table: OpenTable, request: Request, aliases: Mapping[str, Alias]) -> Generator[Batch, None, None]:
    for batch in table.batches(request):
        for place, (name, at) in enumerate(request.columns.items()):
            if (written := fold(table.names[at])) != fold(name) and (convert := aliases[written].convert):
                converted = map_distinct(batch.text(name), partial(map, convert))
                batch = replace(batch, table=batch.table.set_column(place, name, converted))
        yield batch


def _files(source: Source) -> list[tuple[str, Source]]:
    """Each file of the source, with its name for messages."""
    if not isinstance(source, Path):
        return [("the table", source)]
    paths = _guarded(str(source), partial(paths_of, source))
    if not paths and source.is_dir():
        raise UnreadableFile(
            f"The folder {source} holds no Parquet files. For other files, give a pattern such as {source / '*.csv'}."
        )
    if not paths:
        raise UnreadableFile(f"No file matches {source}. Check the path.")
    distinct = len({path.name for path in paths}) == len(paths)
    return [(path.name if distinct else str(path), path) for path in paths]


def _open(source: Source, file: str, opener: Opener, required: Sequence[str]) -> OpenTable:
    """The file's one table that has the expected columns."""
    if not isinstance(source, Path):
        return ArrowTable(source, file)
    tables = opener.tables(Stored(file, lambda: source.open("rb"), source))
    if not tables:
        raise UnreadableFile(f"{file} is empty. It needs a header row with the column names, then the rows.")

    def merit(table: OpenTable) -> tuple[int, int]:
        if not opener.expected:
            return 0, len(table.names) > 1  # Beside a wider table, a single column is taken for notes.
        return matches(table.names, required), matches(table.names, opener.expected)

    best = max(tables, key=merit)
    if opener.expected and not any(merit(best)):
        return best  # The missing columns are the fault to report.
    for other in tables:
        has_the_columns = merit(other) == merit(best) or (required and merit(other)[0] == merit(best)[0])
        if other is not best and (has_the_columns or _continues(other, best)):
            raise UnreadableFile(
                f"Both {best.file} and {other.file} look like the table to read. Keep only one in the "
                "file. If both hold rows, save each as a file with a header, and name them with a pattern "
                "such as part-*.csv."
            )
    return best


def _continues(other: OpenTable, table: OpenTable) -> bool:
    """Whether `other` may be more of the table's rows, with no header or a misspelt one."""
    if len(other.names) != len(table.names):
        return False
    if matches(other.names, table.names) >= max(1, len(table.names) - 1):
        return True
    return any(resembles(row, table.head) for row in other.head[:1])


def _guarded(file: str, action: Callable[[], T]) -> T:
    """Run `action`. Libraries quote the data in their errors, so none leaves here, even as context."""
    try:
        return action()
    except UnreadableFile as error:
        problem, quoted = str(error), error.quoted
    except MemoryError:
        problem, quoted = f"{file} does not fit in memory. Save it as CSV or Parquet, which are streamed.", ""
    except Exception as error:
        problem, quoted = _explained(file, error), f"{type(error).__name__}: {error}"
    raise UnreadableFile(problem, quoted) from None


def _explained(file: str, error: Exception) -> str:
    if isinstance(error, PermissionError):
        return f"{file} cannot be opened. Check its permissions, and close any program that has it open."
    if isinstance(error, OSError) and error.errno == errno.ENOSPC:
        return f"There is no room to unpack {file}. Free some space on the workspace's disk."
    return f"{file} is cut short or damaged. Copy or export it again."
