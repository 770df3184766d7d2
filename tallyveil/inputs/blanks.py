"""Find rows that say nothing of a person, such as those of households or of vacant dwellings among the persons."""

from collections.abc import Mapping
from dataclasses import dataclass

import duckdb
import numpy as np

from tallyveil import sql
from tallyveil.inputs.faults import EXAMPLES
from tallyveil.inputs.words import is_sex

# Persons leave every answer blank by chance too. More rows than so many standard deviations above that are no persons.
DEVIATIONS = 4


@dataclass(frozen=True)
class Impersonal:
    """So many `rows` are blank in all the `columns` that tell the other rows apart. `origins` are the first few."""

    columns: list[str]
    rows: int
    origins: list[int]


def impersonal_rows(database: duckdb.DuckDBPyConnection, relation: str, values: Mapping[str, str]) -> Impersonal | None:
    """`relation` has `n` and `origin`. `values` gives each column's SQL, which is null for a blank.

    The rows that fill some one column are taken for the persons, and whatever varies among them for what is personal.
    A record type does not vary among them, and neither does a column that only the households' rows fill. A sex is
    personal even if just one sex answers the other questions.
    """
    text = sql.query("input_blank_patterns", relation=relation, values=values.values(), examples=EXAMPLES)
    patterns = database.sql(text).to_arrow_table()
    rows = patterns["n"].to_numpy()
    filled, low, high = (
        np.column_stack([patterns[f"{fact}{at}"].to_numpy() for at in range(len(values))])
        for fact in ("filled", "low", "high")
    )
    found = []
    for persons in filled.T:
        stated = filled[persons]
        personal = low[persons].min(0, initial=low.max(), where=stated) < high[persons].max(0, initial=0, where=stated)
        personal |= [is_sex(name) for name in values] & stated.any(axis=0)
        empty = ~filled[:, personal].any(axis=1)
        by_chance = rows.sum() * np.prod(rows @ ~filled[:, personal] / rows.sum())
        if personal.sum() > 1 and rows[empty].sum() > by_chance + DEVIATIONS * by_chance**0.5:
            origins = np.sort(patterns["origins"].filter(empty).combine_chunks().flatten())[:EXAMPLES].tolist()
            columns = [name for name, is_personal in zip(values, personal, strict=True) if is_personal]
            found.append(Impersonal(columns, int(rows[empty].sum()), origins))
    # Of two types of record, each is blank where the other is not. Persons are the more numerous.
    return min(found, key=lambda each: each.rows, default=None)
