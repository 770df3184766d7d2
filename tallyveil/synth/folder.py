"""The folder that an invented country is written to."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

from tallyveil.errors import ConfigError
from tallyveil.runtime.atomic import new_folder

FEWEST_PEOPLE = 500
MOST_PEOPLE = 500_000_000  # much beyond this, two digits cannot number the states

# Called after each batch with the persons written so far and the persons in all.
OnProgress: TypeAlias = Callable[[int, int], None]


@contextmanager
def country_folder(out: Path, people: int, seed: int) -> Iterator[Path]:
    """Check the arguments, and give an empty folder, which becomes `out` if all goes well."""
    if not FEWEST_PEOPLE <= people <= MOST_PEOPLE:
        raise ConfigError(f"--people is {people:,}. Give a number from {FEWEST_PEOPLE} to {MOST_PEOPLE:,}.")
    if seed < 0:
        raise ConfigError(f"--seed is {seed}. Give a whole number that is not negative.")
    try:
        with new_folder(out) as folder:
            yield folder
    except OSError as error:
        raise ConfigError(
            f"Cannot write {out}: {error.strerror or error}. Give --out a writable place with free space."
        ) from error
