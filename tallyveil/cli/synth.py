"""`tallyveil synth`."""

from pathlib import Path
from typing import Annotated

import typer


def synth(
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder for the country's files.")],
    people: Annotated[
        int, typer.Option(metavar="N", help="How many people. 331000000 is the size of the United States.")
    ] = 20_000,
    seed: Annotated[int, typer.Option(metavar="N", help="The same seed gives the same country.")] = 0,
) -> None:
    """Invent a country's census records, with a configuration that releases them."""
    import shlex

    from rich.console import Console
    from rich.progress import Progress

    from tallyveil.synth import synthesize

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        bar = progress.add_task("Writing people", total=people)
        made = synthesize(out, people, seed, lambda done, _: progress.update(bar, completed=done))
    typer.echo(
        f"Wrote {made.people:,} people, {made.housing_units:,} housing units "
        f"and {made.facilities:,} facilities to {out}\n"
        f"{made.states:,} states, {made.counties:,} counties, {made.tracts:,} tracts, "
        f"{made.block_groups:,} block groups, {made.blocks:,} blocks, {made.places:,} places\n"
        f"Release it with: tallyveil release {shlex.quote(str(made.config))} --out DIR"
    )
