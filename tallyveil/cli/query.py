"""`tallyveil query`."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from rich.table import Table

from tallyveil.cli.terminal import console, say
from tallyveil.errors import ConfigError
from tallyveil.runtime.atomic import atomic_file, require_new


def query(
    release: Annotated[Path, typer.Argument(metavar="DIR", help="A release's folder.")],
    ids: Annotated[
        list[str] | None, typer.Argument(metavar="[ID]...", help="The district's areas, of any levels.")
    ] = None,
    file: Annotated[Path | None, typer.Option(metavar="PATH", help="A file that lists them instead.")] = None,
    id_column: Annotated[str | None, typer.Option("--id", metavar="COLUMN", help="Its column of ids.")] = None,
    by: Annotated[str | None, typer.Option(metavar="COLUMN", help="Its column that names several districts.")] = None,
    level: Annotated[str | None, typer.Option(metavar="NAME", help="The ids' level, if several have them.")] = None,
    table: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only this table. May be repeated.")] = None,
    column: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only this column. May be repeated.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="PATH", help="Write every line to this new CSV file.")] = None,
) -> None:
    """Give the tables, with 90% intervals, of any list of areas, such as a proposed district."""
    import pyarrow as pa

    from tallyveil.geography.names import AreaNames
    from tallyveil.outputs.seeded import WARNING, destination
    from tallyveil.published import districts, queries
    from tallyveil.published.delimited import write_csv
    from tallyveil.published.opening import Published
    from tallyveil.readers import fold

    if (ids and file) or (not file and (by or id_column)):
        raise ConfigError("Give either ids as arguments, or --file. Only a file takes --id and --by.")
    published = Published.open(release)
    if out:
        require_new(out)
        published.require_outside(out)
    private, margins = published.private, published.manifest.margins_of_error
    hierarchy = published.manifest.specification.hierarchy
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        listed = (
            districts.read_list(hierarchy, published.groupings, file, id_column, by, scratch)
            if file
            else districts.typed(ids or [])
        )
        members = districts.matched(hierarchy, published, replace(listed, level=level) if level else listed)
        rows = queries.count(published, members, table or [], column or [], scratch)
    names = AreaNames.read(published)
    if names:
        named = districts.named(
            names, members, [level for level in published.groupings if fold(level) == fold(by or "")]
        )
        rows = rows.add_column(1, "name", pa.array([named[district] for district in rows["district"].to_pylist()]))
        if not by:
            say(f"Areas: {named['']}")
    if members.others or members.level != hierarchy.smallest or hierarchy.cut_by:
        others = f" They are also ids of {' and '.join(members.others)}: choose with --level." if members.others else ""
        say(f"The ids were read as those of {members.level}.{others}")
    if out:
        with destination(out, private) as target, atomic_file(target) as partial:
            write_csv(partial, [rows], private)
        say(f"Wrote {out}")
    else:
        keys = ["district", *["name"] * bool(names)] if by else []
        shown = Table(*map(str.capitalize, keys), "Column", "Label", box=None)
        for heading in ["Value", *(["Low", "High"] if margins else [])]:
            shown.add_column(heading, justify="right")
        for row in rows.to_pylist():
            if row["count"] != 0 or column:
                numbers = [_shown(row[key]) for key in ("count", "low", "high")[: 3 if margins else 1]]
                numbers[0] = numbers[0] or row["flag"]
                shown.add_row(*(row[key] for key in keys), row["column"], row["label"], *numbers)
        console.print(shown)
        if not column:
            say("Lines with a count of 0 are not shown. --column or --out gives them.")
    if margins:
        say(margins.note)
    else:
        command = f"tallyveil reconcile {release}{published.to_add_intervals} --out NEW"
        say(f"This release has no intervals. To add them: {command}")
    if not private:
        say(WARNING)


def _shown(value: float | None) -> str:
    return "" if value is None else f"{value:,.2f}".removesuffix(".00")
