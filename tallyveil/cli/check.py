"""`tallyveil check`."""

from pathlib import Path
from typing import Annotated

import typer

from tallyveil.cli.terminal import say, tell

ConfigFile = Annotated[Path, typer.Argument(help="The configuration, a TOML file.")]
Period = Annotated[str | None, typer.Option(metavar="NAME", help="The period, in place of the configuration's.")]


def check(config: ConfigFile, period: Period = None) -> None:
    """Say what was understood of the input, and fail on whatever would stop a release. Spends nothing."""
    from tallyveil.spec.config import load_config, require_confirmed

    loaded = load_config(config, period, unconfirmed=True)
    from tallyveil.runtime.workspace import Workspace
    from tallyveil.steps.check import check as screen

    new = screen(loaded, Workspace.open(), say, tell)
    require_confirmed(loaded.document)
    charge = "It would be a new charge" if new else "It is charged already, and would reuse its measurements"
    say(f"The input passes every check, and nothing stops a release. {charge}. Nothing was spent.")
