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
    count: Annotated[str, typer.Option(metavar="COLUMN", help="The column with each row's number of people.")] = "",
    no_count: Annotated[bool, typer.Option("--no-count", help="Each row is one person.")] = False,
    household: Annotated[str, typer.Option(metavar="A,B", help="The column or columns of the household's id.")] = "",
    no_household: Annotated[bool, typer.Option("--no-household", help="Draft no households.")] = False,
    encoding: Annotated[str, typer.Option(metavar="NAME", help="The code page of a file that is not Unicode.")] = "",
    layout: Annotated[str, typer.Option(metavar="A=1-2,B=3", help="The columns of a file of fixed width.")] = "",
    keep: Annotated[str, typer.Option(metavar="TYPE=P", help="A column and value that the persons' rows have.")] = "",
) -> None:
    """Draft a configuration from a file of records. What is not given is guessed, and marked."""
    from tallyveil.readers.decoding import check_encoding
    from tallyveil.runtime.workspace import Workspace
    from tallyveil.starter.guessing import Given
    from tallyveil.starter.writing import draft_config

    if not all(length.isdecimal() for length in listed(prefixes)):
        raise ConfigError("--prefixes takes lengths with commas between, such as 2,5.")
    check_encoding("--encoding", encoding or None)
    lengths = [int(length) for length in listed(prefixes)]
    columns = listed(geography), lengths, listed(attributes)
    rows = _layout(layout), _selection(keep)
    given = Given(*columns, count or None, no_count, encoding or None, listed(household), no_household, *rows)
    drafted = draft_config(file, out, Workspace.open(), given)
    counting, guess = drafted.counting, drafted.guess
    how = f'by the column "{counting.column}"' if counting.column else "one each"
    if guess:
        say(f"Wrote {out} and {drafted.areas}.")
        say(f"  {guess.rows:,} rows stand for {guess.people:,} people, {how}.")
        say(f"  Levels: {' > '.join(level.name for level in guess.areas.levels)}")
        say(f"  Attributes: {', '.join(guess.attributes) or 'none'}")
        if homes := guess.households:
            where = ", numbered within each area" * homes.id_repeats
            key = " and ".join(f'the column "{name}"' for name in homes.key)
            say(f"  Households: {homes.count:,}, by {key}{where}: {', '.join(homes.attributes)}")
            if homes.blanks:
                fate = "They are `outside` households" if homes.outside else "Fill them in, or set `households.outside`"
                say(f"  Rows with no household id: {homes.blanks:,}. {fate}.")
        if guess.programme:
            why = "" if homes else ", as the attributes are too many to cross"
            say(f"  Tables: {len(guess.programme.tables)}{why}. Edit [tables].")
        for name, reason in guess.left_out.items():
            say(f"  Left out: {name} ({reason})")
    else:
        say(f"Wrote {out}. The file has the columns of the US preset, which needs its unit file too: add it there.")
        say(f"  Its rows stand for people, {how}. `check` says how many.")
    for note in drafted.notes:
        say(note)
    if counting.in_doubt:
        say("Who is counted is in doubt. Settle it and delete `count_guessed`, or draft with --count or --no-count.")
    elif counting.is_guess:
        say("Who is counted is a guess. Confirm it and delete `count_guessed`, or draft with --count or --no-count.")
    if guess and guess.areas.is_guess:
        say("The geography is a guess. Confirm it and delete `geography_guessed`, or draft with --geography.")
    if guess and guess.households and guess.households.is_guess:
        say("The households are a guess. Confirm them and delete `household_guessed`, or draft with --no-household.")
    if guess:
        say("For other attributes, edit the file, or draft another with --attributes.")
        say("Both files hold values from the records. Confirm that each is public, then delete its `from_data` line.")
    say(f"Next: tallyveil check {shlex.quote(str(out))}")


def _layout(text: str) -> dict[str, tuple[int, int]]:
    from tallyveil.spec.schema import span

    try:
        return {name.strip(): span(place) for name, place in (column.split("=") for column in listed(text))}
    except ValueError:
        raise ConfigError("--layout takes each column's name and positions, from 1, such as town=1-4,sex=5.") from None


def _selection(text: str) -> dict[str, list[str]]:
    selection: dict[str, list[str]] = {}
    for name, sign, value in (pair.partition("=") for pair in listed(text)):
        if not sign:
            raise ConfigError("--keep takes a column and its value, such as TYPE=P. For several, give TYPE=P,TYPE=G.")
        selection.setdefault(name.strip(), []).append(value.strip())
    return selection


def listed(text: str) -> list[str]:
    """The items of an option that lists them with commas between."""
    return [part.strip() for part in text.split(",") if part.strip()]
