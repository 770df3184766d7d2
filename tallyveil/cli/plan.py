"""`tallyveil plan`."""

import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tallyveil.cli.release import ConfigFile, Period
from tallyveil.cli.terminal import console, say

if TYPE_CHECKING:
    from tallyveil.planning.wording import Chapter, Grid

TARGET = 'Find the smallest budget for this, as in "tract totals within 5, 95% of the time". Repeat it for more.'
RESERVE = "The part of a proposed budget that is spread evenly, so that every count stays measured."


def plan(
    config: ConfigFile,
    target: Annotated[list[str] | None, typer.Option(help=TARGET)] = None,
    epsilon: Annotated[list[float] | None, typer.Option(help="A budget to compare. Repeat it for more.")] = None,
    reserve: Annotated[float, typer.Option(help=RESERVE)] = 0.02,
    out: Annotated[Path, typer.Option(help="The page with the charts. It replaces an earlier plan.")] = Path(
        "plan.html"
    ),
    periods: Annotated[int | None, typer.Option(metavar="N", help="Plan a series of so many periods.")] = None,
    lifetime: Annotated[float | None, typer.Option(metavar="EPSILON", help="The budget of all those periods.")] = None,
    period: Period = None,
    json: Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")] = False,
) -> None:
    """Predict each table's error, and choose a budget. Reads no person file, and spends nothing."""
    from tallyveil.planning.formats import as_json, require_free, write_page
    from tallyveil.planning.plan import make_plan
    from tallyveil.planning.wording import sections
    from tallyveil.runtime.workspace import Workspace
    from tallyveil.spec.config import load_config

    loaded = load_config(config, period)
    require_free(out)
    made = make_plan(loaded, Workspace.open(), target or (), epsilon or (), reserve, periods, lifetime)
    write_page(made, out)
    if json:
        say(as_json(made))
        return
    say(f'Plan for "{made.dataset}". The person file was not opened, and nothing was spent.')
    say(f"Charts, and every table at every budget: {out}")
    for section in sections(made):
        _show(section)
    if not target:
        noisy = [subject for subject, accuracy in made.present.accuracy.items() if accuracy.is_noisy]
        totals = (made.tables[0].name, loaded.specification.hierarchy.leaf)
        table, level = totals if totals in noisy or not noisy else noisy[0]
        say(f'\nTo find the smallest budget for a target, add: --target "{level} {table} within 5, 95% of the time"')


def _show(section: "Chapter") -> None:
    console.print(f"\n{section.title}", style="bold")
    width = min(console.width, 110)
    for part in section.parts:
        if part.kind == "grid":
            say(_aligned(part))
        elif part.kind == "code":
            say("\n" + part.text.rstrip())
        else:
            first, rest = {"item": ("- ", "  "), "note": ("Note: ", "")}.get(part.kind, ("", ""))
            text = textwrap.fill(part.text, width, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False)
            console.print(text, style="yellow" if part.kind == "note" else None)


def _aligned(grid: "Grid") -> str:
    """The grid as aligned text. Unlike rich's tables, this never shortens a figure to fit the terminal."""
    rows = [grid.header, *grid.rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(["", row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows)
