"""`tallyveil export`."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer

from tallyveil.cli.terminal import say, tell
from tallyveil.errors import ConfigError

FORMATS = "A web site; CSV with a row an area, or a row a count; a workbook; JSON-stat; SDMX; PX; or P.L. 94-171."


def export(
    releases: Annotated[
        list[Path], typer.Argument(metavar="DIR", help="A release's folder. A site takes one for each period.")
    ],
    form: Annotated[
        Literal["site", "csv", "long", "xlsx", "jsonstat", "sdmx", "px", "pl"], typer.Option("--format", help=FORMATS)
    ],
    out: Annotated[
        Path | None, typer.Option(metavar="PATH", help="A new folder, or .xlsx file. Default: beside the release.")
    ] = None,
    table: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only this table. May be repeated.")] = None,
    level: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only this level. May be repeated.")] = None,
    names: Annotated[
        Path | None, typer.Option(metavar="PATH", help="A public file of the areas' names, in place of the release's.")
    ] = None,
    agency: Annotated[str | None, typer.Option(metavar="ID", help="For SDMX, your agency's id.")] = None,
    boundaries: Annotated[
        Path | None, typer.Option(metavar="PATH", help="For a site, a public GeoJSON file in place of the release's.")
    ] = None,
    texts: Annotated[
        Path | None, typer.Option(metavar="PATH", help="For a site, a TOML file of its language and your own texts.")
    ] = None,
) -> None:
    """Write a release's tables as a web site, or in another format."""
    from tallyveil.bureau import export_pl
    from tallyveil.geography.names import AreaNames
    from tallyveil.geography.public import BOUNDARIES, NAMES
    from tallyveil.outputs.seeded import WARNING, destination
    from tallyveil.published.delimited import export_csv, export_long
    from tallyveil.published.figures import figures_of
    from tallyveil.published.jsonstat import export_jsonstat
    from tallyveil.published.opening import Published
    from tallyveil.published.px import export_px
    from tallyveil.published.sdmx import AGENCY, export_sdmx
    from tallyveil.published.tables import Selection
    from tallyveil.published.workbook import export_xlsx
    from tallyveil.runtime.atomic import new_folder
    from tallyveil.site.export import export_site, in_series, site_wording
    from tallyveil.steps.naming import description_for

    if form == "pl" and (table or level):
        raise ConfigError("The P.L. 94-171 layout holds every table and level. Remove --table and --level.")
    if agency is not None and form != "sdmx":
        raise ConfigError("Only --format sdmx has an agency. Remove --agency.")
    if form != "site" and (boundaries or texts or releases[1:]):
        raise ConfigError("Only --format site takes --boundaries, --texts or several releases. Remove them.")
    *earlier, published = in_series([Published.open(path) for path in releases])
    release, whole = published.path, published.path.resolve()
    specification = published.manifest.specification
    named = AreaNames(description_for(published, NAMES, names, tell)) if names else None
    selection = Selection.of(published, table or (), level or (), named)
    out = out or Path(f"{whole}.xlsx" if form == "xlsx" else f"{whole}-{form}")
    for each in (*earlier, published):
        each.require_outside(out)
    outlines = description_for(published, BOUNDARIES, boundaries, tell) if boundaries else None
    writers: dict[str, Callable[[Selection, Path], None]] = {
        "site": partial(export_site, earlier=earlier, boundaries=outlines, wording=site_wording(texts, tell)),
        "csv": export_csv,
        "long": export_long,
        "xlsx": export_xlsx,
        "jsonstat": export_jsonstat,
        "sdmx": partial(export_sdmx, agency=agency or AGENCY),
        "px": export_px,
    }
    try:
        if form == "pl":
            left_out = [*export_pl(release, out, selection.names).left_out, *(t.name for t in specification.derived)]
            if left_out:
                say(f"Left out, as the layout has no place for them: {', '.join(left_out)}.")
        elif form == "xlsx" and out.suffix.lower() != ".xlsx":
            with destination(out, published.private) as target, new_folder(target) as folder:
                export_xlsx(selection, folder / "tables.xlsx")
        else:
            writers[form](selection, out)
    except OSError as error:
        raise ConfigError(f"Cannot export to {out}: {error}. Check the permissions and free space.") from None
    exported = {each.name for each in selection.tables}
    if not table and (higher := [name for name in specification.document.tables if name not in exported]):
        say(f"Left out, as they stop at a higher level: {', '.join(higher)}.")
    if form != "pl" and (bare := [figures.table.name for figures in figures_of(selection) if not figures.assessed]):
        say(
            f"Reliability is not assessed in {', '.join(bare)}, for want of intervals or standard errors. "
            f"To add intervals: tallyveil reconcile {release}{published.to_add_intervals} --out NEW"
        )
    say(f"Wrote {out}" + f"\nOpen {(out / 'index.html').resolve().as_uri()}" * (form == "site"))
    if not published.private:
        say(WARNING)
