"""`tallyveil init`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from tallyveil.cli.terminal import say
from tallyveil.errors import ConfigError


def init(
    file: Annotated[Path, typer.Argument(help="The records: one row a person, or rows with a count.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The new configuration.")] = Path("release.toml"),
    geography: Annotated[str, typer.Option(metavar="A,B", help="The columns of areas, largest first.")] = "",
    prefixes: Annotated[str, typer.Option(metavar="2,5", help="For one code column: each level's length.")] = "",
    attributes: Annotated[str, typer.Option(metavar="A,B", help="The columns to count people by.")] = "",
) -> None:
    """Draft a configuration from a file of records. What is not given is guessed."""
    from tallyveil.drafting import draft_config
    from tallyveil.workspace import Workspace

    if not all(length.isdecimal() for length in _split(prefixes)):
        raise ConfigError("--prefixes takes lengths with commas between, such as 2,5.")
    lengths = [int(length) for length in _split(prefixes)]
    drafted = draft_config(file, out, Workspace.open(), _split(geography), lengths, _split(attributes))
    if guess := drafted.guess:
        say(f"Wrote {out} and {drafted.areas}.")
        say(f"  Levels: {' > '.join(level.name for level in guess.levels)}")
        say(f"  Attributes: {', '.join(guess.attributes) or 'none'}")
        if guess.count:
            say(f"  Each row stands for the number of people in: {guess.count}")
        for name, reason in guess.left_out.items():
            say(f"  Left out: {name} ({reason})")
        say("If that is wrong, edit the file, or draft another with --geography and --attributes.")
        say("Both files hold values from the records. Confirm that each is public, then delete its `from_data` line.")
    else:
        say(f"Wrote {out}. The file has the columns of the US preset, which needs its unit file too: add it there.")
    say(f"Next: tallyveil check {shlex.quote(str(out))}")


def _split(text: str) -> list[str]:
    return [part.strip() for part in text.split(",") if part.strip()]
