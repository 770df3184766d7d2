"""Who is counted: one person a row, or as many as a column says."""

import shlex
from dataclasses import dataclass, field

import numpy as np

from tallyveil.errors import ConfigError
from tallyveil.inputs.codes import read_counts
from tallyveil.inputs.profile import Profile
from tallyveil.inputs.tabulation import (
    could_count,
    dimensions,
    has_repeats,
    is_whole,
    tabulation,
    total_in,
)
from tallyveil.inputs.tally import COUNT_COLUMN
from tallyveil.inputs.totals import FEWEST_PEOPLE
from tallyveil.inputs.words import is_age
from tallyveil.readers import fold
from tallyveil.starter.names import listed

COUNT_WORDS = {COUNT_COLUMN, "n", "freq", "frequency", "persons", "people", "population"}
LARGEST_HOUSEHOLD = 30


@dataclass(frozen=True)
class Counting:
    """How rows count as people.

    `column` is None where each row is one person. `figures` are a table's other numbers, which are no attributes.
    A guess is `in_doubt` where the evidence for it is weak, or a column's name says otherwise.
    """

    column: str | None
    is_guess: bool = False
    in_doubt: bool = False
    figures: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def given_count(profile: Profile, column: str | None, geography: list[str], free: list[str]) -> Counting:
    """The counting for the count column that the user named, if any. `free` are the columns with no other role."""
    if column is None:
        return Counting(None)
    candidates = [column, *(name for name in free if could_count(profile.columns[name], profile.rows))]
    figures = tabulation(profile, geography, dimensions(profile, geography), candidates).figures
    return _one_of(profile, column, figures, is_guess=False, in_doubt=False)


def guess_count(profile: Profile, geography: list[str], free: list[str]) -> Counting:
    """Guess which column holds counts: from the shape of the table where possible, else from the columns' names."""
    columns = profile.columns
    named = [name for name in free if fold(name) in COUNT_WORDS and columns[name].numbers]
    candidates = [name for name in free if name in named or could_count(columns[name], profile.rows)]
    # A release uses a column of this very name, unless it is told of another.
    default = [name for name in free if fold(name) == COUNT_COLUMN]
    if not candidates and not default:
        return Counting(None)
    others, ages = dimensions(profile, geography), list(filter(is_age, columns))
    table = tabulation(profile, geography, others, candidates)
    counts = [name for name in table.figures if is_whole(columns[name])]
    if counts:
        chosen = [name for name in default + named if name in counts]
        if len(counts) > 1 and not chosen:
            raise ConfigError(
                f"Counts stand in several columns: {listed(counts)}. A release reads one. Give each count a row "
                "of its own, with a column that says what it counts. Or name the one to release, such as "
                f"--count {shlex.quote(counts[0])}, or give --no-count if each row is one person."
            )
        in_doubt = not chosen and (bool(named) or not table.is_firm)
        return _one_of(profile, (chosen or counts)[0], table.figures, is_guess=True, in_doubt=in_doubt)
    if table.figures and not default:
        note = f"The rows look like a table's cells, but no column has whole counts: {listed(table.figures)}."
        return Counting(None, True, True, table.figures, [note])
    for name in default + named:
        is_size = _is_like_a_size(profile, name)
        if name in default or not is_size:
            repeats = has_repeats(profile, geography + [other for other in others if other != name])
            note = f"{name} may be a weight or a household's size, as the rows are not clearly a table's cells."
            return Counting(name, True, is_size or repeats, notes=[note] if is_size or repeats else [])
    # Rows that say nothing of a person are more likely to be areas.
    return one_a_row(candidates, in_doubt=not any(columns[name].distinct > 1 for name in others + ages))


def one_a_row(candidates: list[str], in_doubt: bool = False) -> Counting:
    """Each row as one person, which is a guess if any column could be a count."""
    note = f"Each row is taken for one person, though these could be counts: {listed(candidates)}."
    in_doubt |= any(fold(name) in COUNT_WORDS for name in candidates)
    return Counting(None, True, in_doubt, notes=[note]) if candidates else Counting(None)


def _one_of(profile: Profile, column: str, figures: list[str], is_guess: bool, in_doubt: bool) -> Counting:
    others = [name for name in figures if name != column]
    counts = listed([name for name in others if is_whole(profile.columns[name])])
    notes = [f"Counts stand in several columns. Only {column} is counted, and not {counts}."] if counts else []
    return Counting(column, is_guess, in_doubt, others, notes)


def _is_like_a_size(profile: Profile, column: str) -> bool:
    """Whether the column looks like a household's size rather than a count of persons.

    A household's size is never 0, for most people over 1, and seldom large. Small counts are mostly 0 or 1.
    """
    (texts,), rows = profile.tally([column])
    sizes = read_counts(texts)
    is_small = rows[sizes > LARGEST_HOUSEHOLD].sum() < profile.rows / 10
    return profile.rows > FEWEST_PEOPLE and bool(is_small and sizes[rows.argmax()] > 1 and (sizes != 0).all())


def people(profile: Profile, column: str | None) -> tuple[int, int]:
    """How many people the rows stand for, and how many rows have no count that can be read."""
    if column is None:
        return profile.rows, 0
    (texts,), rows = profile.tally([column])
    counts = read_counts(texts)
    return int(np.maximum(counts, 0) @ rows), int(rows[counts < 0].sum())


def total_notes(profile: Profile, column: str, names: list[str]) -> list[str]:
    """A note for each of the columns `names` that has a value whose counts are the sum of the others."""
    return [
        f"In {name}, the counts of {total or 'a blank'} are the sum of the others. "
        "If those rows are totals, delete them, or everybody is counted twice."
        for name in names
        if (total := total_in(profile, column, name)) is not None
    ]
