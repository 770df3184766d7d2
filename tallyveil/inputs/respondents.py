"""Signs that a row is not one person, or that what is a household's was taken for a person's."""

import json
import math
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import cached_property

import numpy as np

from tallyveil import sql
from tallyveil.errors import UnreadableFile
from tallyveil.findings import Finding, Stop, some
from tallyveil.inputs.codes import read_counts
from tallyveil.inputs.files import InputFile
from tallyveil.inputs.household_ids import guess_id, whole_key
from tallyveil.inputs.layouts import layout_of
from tallyveil.inputs.profile import MOST_COLUMNS, MOST_SAMPLED, UNNAMED, Profile
from tallyveil.inputs.reading import CheckedInput
from tallyveil.inputs.tabulation import cell_key, dimensions, has_repeats, total_in
from tallyveil.inputs.words import is_household, is_sex
from tallyveil.readers import Batch, fold

# Counts share a factor by chance less often than once in so many.
LEAST_ODDS = 10_000
# Fewer rows may well be a table's cells, and too few to prove it.
ENOUGH_ROWS = 50
# The ninth decile of weights over the first. Lognormal weights with a design effect of 3 have 15.
WIDEST_WEIGHTS, WIDEST_FROM_ONE = 100, 30
# Members could agree by chance in fewer households of several, or in fewer that differ from the rest. They may
# disagree in this share of as many as differ, by a slip. So many rows are looked at.
SHARING = {"fewest": 20, "fewest_unusual": 3, "slips": 0.02, "rows": 10**5}


def of_respondents(checked: CheckedInput) -> list[Finding]:
    with ExitStack() as cleanup:
        file = _PersonFile(checked, cleanup)
        signs = _weights, _unused_totals, _household_attributes, _partial_id, _record_types
        return [*(finding for sign in signs for finding in sign(file)), *_stated_once(checked)]


class _PersonFile:
    """The columns of the person file by their role. Names are folded."""

    def __init__(self, checked: CheckedInput, cleanup: ExitStack) -> None:
        self.checked, self.reading, self._cleanup = checked, checked.readings["persons"], cleanup
        hierarchy = checked.config.specification.hierarchy
        self.used = [*dict.fromkeys(map(fold, self.reading.columns))]
        self.geography = [name for name in map(fold, (*hierarchy.columns, hierarchy.code or "")) if name in self.used]
        unused = [fold(name) for name in self.reading.unused][:MOST_COLUMNS]
        self.unused = [name for name in unused if unused.count(name) == 1 and not UNNAMED.fullmatch(name)]

    @cached_property
    def profile(self) -> Profile:
        """The first rows, with those unused columns that can be read."""
        batches = self._first_rows(self.unused)
        if not batches:
            self.unused = [name for name in self.unused if self._first_rows([name])]
            batches = self._first_rows(self.unused)
        database = self._cleanup.enter_context(sql.connect(self.checked.scratch))
        return Profile(batches, [*self.used, *self.unused], database, self.checked.scratch)

    def _first_rows(self, unused: list[str]) -> list[Batch]:
        file, batches = InputFile.of(self.checked.config, "persons", self.checked.scratch), list[Batch]()
        with suppress(UnreadableFile):
            for batch in file.batches([*self.used, *unused], batch_rows=MOST_SAMPLED):
                batches.append(batch)
                if sum(len(each.lines) for each in batches) >= MOST_SAMPLED:
                    break
        return batches


def _weights(file: _PersonFile) -> Iterator[Finding]:
    """A table has one row for each cell. Respondents repeat each other, or differ in more than a table has."""
    reading = file.reading
    if not reading.count_column:
        return
    if reading.factor > 1 and (reading.filled_rows - 1) * math.log(reading.factor) >= math.log(LEAST_ODDS):
        sign = f"every count is a multiple of {reading.factor:,}, as rounded counts are too"
    else:
        profile, count = file.profile, fold(reading.count_column)
        if not _vary_like_weights(profile, count):
            return
        columns = dict.fromkeys([*file.used, *dimensions(profile, file.geography)])
        others = [name for name in columns if name != count and name not in file.geography]
        if has_repeats(profile, file.geography + others):
            sign = "rows repeat each other in all but their count"
        elif profile.sampled >= ENOUGH_ROWS and not cell_key(profile, file.geography, others, file.unused):
            sign = "the rows differ as people do, and not as a table's cells do"
        else:
            return
    yield Finding(
        Stop.weights,
        f'The column "{reading.count_column}" may hold survey weights: {sign}. The noise hides one person, and one '
        "respondent moves a count by a whole weight, so true cells could be read off the release. Give a row for each "
        "respondent, with no weight. If the counts are of people, give each cell one row.",
    )


def _unused_totals(file: _PersonFile) -> Iterator[Finding]:
    """The rows of a table are added up over its unused columns, totals and all."""
    if file.reading.count_column and file.unused and file.profile.rows == file.reading.rows:
        for name in (
            name for name in file.unused if total_in(file.profile, fold(file.reading.count_column), name) is not None
        ):
            yield Finding(
                Stop.rows_of_totals,
                f"In the column \"{name}\", which is not used, one value's counts are the sum of the others'. If those "
                "rows are totals, everybody is counted twice: leave them out with `input.skip`.",
            )


def _vary_like_weights(profile: Profile, column: str) -> bool:
    """Weights are mostly over 1, and near each other. The counts of cells run from single people to crowds."""
    (texts,), rows = profile.tally([column])
    counts = np.repeat(read_counts(texts), rows)
    if not (counts > 0).any():
        return False
    low, middle, high = np.quantile(counts[counts > 0], [0.1, 0.5, 0.9])
    return bool(middle > 1 and high <= low * (WIDEST_WEIGHTS if low > 1 else WIDEST_FROM_ONE))


def _household_attributes(file: _PersonFile) -> Iterator[Finding]:
    """Find attributes that a household's members always share.

    With no [households], any unused column that looks like their id shows who lives with whom.
    """
    specification, database = file.checked.config.specification, file.checked.database
    attributes, members = specification.persons.domain.attributes, {}
    judged = range(specification.persons.types > 1, len(attributes))  # the residence type is the dwelling's by design
    if judged and specification.linkage:
        members['" and "'.join(specification.linkage.key)] = sql.parquet(file.checked.pieces["persons"])
    elif judged and file.unused:
        profile, columns = file.profile, [fold(str(axis.column)) for axis in attributes]
        ids = [*filter(is_household, file.unused)]
        if (guessed := guess_id(profile, file.geography, file.unused)) and guessed not in ids:
            ids.append(guessed)
        keys = [[name] for name in ids] + ([ids] if len(ids) > 1 else [])  # they may be the parts of one id
        for at, key in enumerate(keys):
            members['" and "'.join(key)] = f"members{at}"
            database.register(f"members{at}", profile.members(key, file.geography, columns))
    for column, persons in members.items():
        text = sql.query("input_shared_values", persons=persons, attributes=judged, **SHARING)
        if names := [attributes[at].name for (at,) in database.execute(text).fetchall()]:
            yield Finding(
                Stop.household_attribute,
                f'Persons with the same "{column}" always share {some(names)}. If that describes their household, one '
                "person's move can change it for all, and the noise hides only one changed record. Declare it under "
                "[households.attributes] instead. Tables of persons can still use it.",
            )
            return


def _stated_once(checked: CheckedInput) -> Iterator[Finding]:
    specification, database = checked.config.specification, checked.database
    if not specification.linkage:
        return
    persons, stated = sql.parquet(checked.pieces["persons"]), layout_of(specification.persons).stated
    # Grouping is slow, so it is left for the attributes that are given about as seldom as there are households.
    counts = ", ".join(["count(*)", *(f"count({value})" for value in stated.values())])
    rows, *given = database.execute(f"SELECT {counts} FROM {persons} WHERE household IS NOT NULL").fetchall()[0]
    most = min(rows, 1.1 * database.execute("SELECT count(*) FROM households").fetchall()[0][0])
    queries = {
        name: sql.query("input_stated_once", persons=persons, value=value, **SHARING)
        for (name, value), count in zip(stated.items(), given, strict=True)
        if count < most
    }
    if names := [name for name, text in queries.items() if database.execute(text).fetchall()[0][0]]:
        yield Finding(
            Stop.stated_once,
            f"Just one member of each household has {some(names)}, and the others would be counted as unknown. If that "
            "describes the household, declare it under [households.attributes] instead.",
        )


def _partial_id(file: _PersonFile) -> Iterator[Finding]:
    linkage = file.checked.config.specification.linkage
    if not (linkage and file.unused) or file.reading.count_column:
        return
    profile, key = file.profile, [*map(fold, linkage.key)]
    if parts := [name for name in whole_key(profile, file.geography, key, file.unused) if name not in key]:
        whole = [*parts, *linkage.key]
        yield Finding(
            Stop.household_id_partial,
            f"Persons with one id differ in {some(parts)}, as they would if they lived in several households. If they "
            f"do, set `id = {json.dumps(whole, ensure_ascii=False)}` under [households], or those count as one.",
        )


def _record_types(file: _PersonFile) -> Iterator[Finding]:
    """Find rows of another type of record.

    At a fixed width, a household's own row has other answers in the places of a person's, and so no blanks.

    It shows as one of two values that every household has, where real households include people who live alone.
    """
    config = file.checked.config
    if not (config.specification.linkage and "persons" in config.document.input.layout):
        return
    profile, (*within, last) = file.profile, map(fold, config.specification.linkage.key)
    alone = profile.runs([*file.geography, *within], last, [])
    for name in (name for name, column in profile.columns.items() if column.distinct == 2 and not is_sex(name)):
        both = profile.runs([*file.geography, *within, name], last, [])
        if alone.rows > both.groups > 2 * (1 - SHARING["slips"]) * alone.groups >= 2 * SHARING["fewest"]:
            yield Finding(
                Stop.rows_of_nobody,
                f'Every household has rows with both values of the column "{name}". If that is the type of record, '
                "the households' own rows would be counted as people. Select the persons with `input.keep`.",
            )
