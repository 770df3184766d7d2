"""`tallyveil synth`."""

import shlex
from pathlib import Path
from typing import Annotated, Literal

import typer
from rich.progress import Progress

from tallyveil.cli.terminal import errors


def synth(
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder for the country's files.")],
    people: Annotated[
        int, typer.Option(metavar="N", help="How many people. 331000000 is the size of the United States.")
    ] = 20_000,
    seed: Annotated[int, typer.Option(metavar="N", help="The same seed gives the same country.")] = 0,
    style: Annotated[
        Literal["us", "census"],
        typer.Option(help="us: for the US redistricting preset. census: a programme of tables, with households."),
    ] = "us",
) -> None:
    """Invent a country's census records, with a configuration that releases them."""
    from tallyveil.synth import synthesize, synthesize_census

    with Progress(console=errors, transient=True, disable=not errors.is_terminal) as progress:
        bar = progress.add_task("Writing people", total=people)
        write = synthesize_census if style == "census" else synthesize
        made = write(out, people, seed, lambda done, _: progress.update(bar, completed=done))
    typer.echo(
        f"Wrote {made.describe_records()} to {out}\n{made.describe_areas()}\n"
        f"Release it with: tallyveil release {shlex.quote(str(made.config))} --out DIR"
    )
