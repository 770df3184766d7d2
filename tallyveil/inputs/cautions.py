"""Findings in input that has passed the checks of its rows. They name columns, lines and public areas."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from tallyveil import sql
from tallyveil.errors import UnreadableFile
from tallyveil.findings import Finding, Note, Stop, some
from tallyveil.inputs.faults import EXAMPLES
from tallyveil.inputs.files import InputFile
from tallyveil.inputs.layouts import layout_of
from tallyveil.inputs.misreadings import of_misreadings
from tallyveil.inputs.names import read_in_code_page
from tallyveil.inputs.profile import impersonal_rows
from tallyveil.inputs.reading import CheckedInput
from tallyveil.inputs.respondents import of_respondents
from tallyveil.inputs.rows import LINES_PER_FILE, Reading
from tallyveil.inputs.tally import ID_SEPARATOR
from tallyveil.inputs.words import is_age, is_birth, is_sex

LARGE_HOUSEHOLD = 40
# Two files of fewer records could be the same by chance.
FEWEST_COPIED = 5
# Units match the persons where they are this near them in this share of the leaves, which hold at least so many.
MATCHING = {"near": 0.1, "share": 0.8, "fewest": 5}
ID_SIGNS: dict[str, tuple[Stop | Note, str]] = {
    "spellings": (
        Stop.household_id_spellings,
        "ids in one area differ only in case or leading zeros, and count as two. Spell them one way.",
    ),
    "digits": (
        Stop.household_id_digits,
        "every long id ends as it would if a spreadsheet or a floating-point type had rounded it, which joins "
        "households. Export the ids from their source as text.",
    ),
    "placeholder": (
        Stop.household_id_placeholder,
        "an id is unlike the others, in its form or its number of members. If it stands for no household, its people "
        "would be counted as one. Say who they are in `households.outside`, or give them their ids.",
    ),
    "alone": (Stop.households_of_one, "every household has one member. Name the household's id, not the person's."),
    "large": (
        Note.large_household,
        f"a household has over {LARGE_HOUSEHOLD} members. If its id stands for an institution or for none, "
        "say who they are in `households.outside`. If it is right, set `households.max_size`.",
    ),
}


def describe_rows(checked: CheckedInput, name: str) -> str:
    reading = checked.readings[name]
    rows = f"{name.capitalize()}: {reading.rows:,} rows of {some(reading.files)}"
    rows += f", and {reading.left_out:,} left out by input.keep or input.skip" * bool(reading.left_out)
    if name == "areas":
        return rows
    how = f'by the column "{reading.count_column}"' if reading.count_column else "one each"
    records = f"{reading.records:,} {'people' if name == 'persons' else name}"
    if name == "persons" and checked.config.specification.households:
        count = checked.database.execute("SELECT coalesce(sum(n), 0) FROM household_types").fetchall()[0][0]
        how += f", in {count:,} households"
    return f"{rows}\n  {reading.rows:,} rows stand for {records}, {how}"


def columns_left_out(checked: CheckedInput) -> Iterator[Finding]:
    unsaid = "areas" in checked.readings and checked.config.document.area_kinds is None
    if unsaid and (unused := checked.readings["areas"].unused):
        text = f"Not published from input.areas: {some(unused)}. Name any public kind of area in `area_kinds`."
        yield Finding(Note.columns_left_out, text)


def of_records(checked: CheckedInput) -> list[Finding]:
    """The findings on what is measured, which cannot be mended once it is charged."""
    found = [each for name, reading in reversed(checked.readings.items()) for each in _reading(checked, name, reading)]
    found += [
        *_impersonal(checked),
        *_copies(checked),
        *_totals(checked),
        *_units(checked),
        *_occupancy(checked),
        *_households(checked),
    ]
    return [*found, *of_respondents(checked), *of_kinds(checked, checked.split_by), *_restarting_kinds(checked)]


def accented_area(checked: CheckedInput) -> str:
    """The path of the leaf with the most accents, which shows whether an encoding was understood."""
    ancestors = ", ".join(f"level{depth}" for depth in range(1, len(checked.config.specification.hierarchy.names)))
    text = (
        f"SELECT concat_ws(' > ', {ancestors}) AS path FROM leaves ORDER BY length(path) - strlen(path), path LIMIT 1"
    )
    return str(checked.database.execute(text).fetchall()[0][0])


def _reading(checked: CheckedInput, name: str, reading: Reading) -> Iterator[Finding]:
    if reading.encoding:
        published = []
        if name == ("areas" if "areas" in checked.readings else "units"):  # other files' texts are only looked up
            kinds = (f"min(kind{k}) FILTER (length(kind{k}) < strlen(kind{k}))" for k in range(len(checked.kinds)))
            published = [accented_area(checked), *(_first(checked, kind) or "" for kind in kinds)]
        yield read_in_code_page(f"input.{name}", reading.encoding, published)
    if name == "persons" and reading.count_column and checked.config.inputs.count is None:
        yield Finding(
            Note.count_by_name,
            f'The column "{reading.count_column}" was taken as each row\'s number of people, by its name alone. If it '
            f'is, confirm that with `count = "{reading.count_column}"` under [input]. If not, rename it.',
        )
    rewritten = {column: f"some codes were padded with leading zeros to {to}." for column, to in reading.padded.items()}
    dropped = "the codes are written as numbers with decimals, which were dropped."
    for column, text in (*rewritten.items(), *((column, dropped) for column in sorted(reading.shortened))):
        yield Finding(Note.codes_rewritten, f"input.{name}, column {column}: {text}")
    yield from of_misreadings(checked.config.specification, name, reading.misreadings)


def _impersonal(checked: CheckedInput) -> Iterator[Finding]:
    """Find rows that say nothing of a person.

    In a table of counts, the people of whom nothing is known are a cell like any other.
    """
    persons = checked.config.specification.persons
    if checked.readings["persons"].count_column or sum(bool(axis.unknown) for axis in persons.domain.attributes) < 2:
        return
    found = impersonal_rows(checked.database, sql.parquet(checked.pieces["persons"]), layout_of(persons).stated)
    if found and not _differ_in_sex_or_age(checked, found.origins):
        axes = [persons.domain.axes[name] for name in found.columns]
        skip = ", ".join(
            " = ".join(json.dumps(each, ensure_ascii=False) for each in (axis.column, ["", *axis.unknowns]))
            for axis in axes
        )
        yield Finding(
            Stop.rows_of_nobody,
            f"{_lines(checked, found.origins)}: {found.rows:,} rows have no answer in {some(found.columns)}, and would "
            "be counted as people. If they stand for households or vacant dwellings, leave them out under [input]: "
            f"`skip.persons = {{ {skip} }}`.",
        )


def _differ_in_sex_or_age(checked: CheckedInput, origins: list[int]) -> bool:
    """Whether the unused columns show these rows to be people, as children are in a table of occupations."""
    names = [name for name in checked.readings["persons"].unused if is_sex(name) or is_age(name) or is_birth(name)]
    file, lines = _places(checked, origins)
    with suppress(UnreadableFile):
        for batch in InputFile.of(checked.config, "persons", checked.scratch).batches(names) if names else ():
            rows = np.isin(batch.lines, lines)
            if batch.file == file and rows.any():
                return any(len(batch.text(name).filter(rows).unique()) > 1 for name in names)
    return False


def _copies(checked: CheckedInput) -> Iterator[Finding]:
    for universe in checked.config.specification.universes:
        reading = checked.readings.get(universe.name)
        if universe.kind.made_of_persons or not reading or len(reading.files) < 2:
            continue
        facts = {"record": layout_of(universe).record(), "lines_per_file": LINES_PER_FILE}
        text = sql.query("input_copies", pieces=checked.pieces[universe.name], fewest=FEWEST_COPIED, **facts)
        for (origins,) in checked.database.execute(text).fetchall():
            first, *others = (checked.files[origin // LINES_PER_FILE] for origin in origins)
            yield Finding(
                Stop.file_twice,
                f"{first} repeats the records of {some(others) or 'the other files together'}, so they would count "
                f"twice. Move the copy away, or narrow the pattern in input.{universe.name}.",
            )


def _totals(checked: CheckedInput) -> Iterator[Finding]:
    for total in checked.totals:
        yield Finding(
            Stop.rows_of_totals,
            f"Column {total.column}, {_lines(checked, total.origins)}: the counts are the sum of the others'"
            f"{'' if total.everywhere else ' in most places, or nearly so'}, so these rows look like totals, and their "
            f'people count twice. Remove them, or if they are no totals, add "{total.name}" to `input.no_totals`.',
        )


def _households(checked: CheckedInput) -> Iterator[Finding]:
    if section := checked.config.specification.document.households:
        facts = {"parts": range(len(section.key)), "separator": ID_SEPARATOR, "examples": EXAMPLES}
        facts["lines_per_file"] = LINES_PER_FILE
        text = sql.query("input_household_cautions", large=section.max_size or LARGE_HOUSEHOLD, **facts)
        for sign, part, origins in checked.database.execute(text).fetchall():
            (kind, problem), columns = ID_SIGNS[sign], some(section.key) if part is None else section.key[part]
            yield Finding(kind, f"Column {columns}, {_lines(checked, origins)}: {problem}")


def _units(checked: CheckedInput) -> Iterator[Finding]:
    specification = checked.config.specification
    if not (residence := specification.residence):
        return
    alike = checked.database.execute(sql.query("input_units_like_persons", **MATCHING)).fetchall()
    # Where units are declared to hold exactly one, their people are exact on purpose, and are announced as such.
    if types := [at for (at,) in alike if not residence.least[at] == residence.most[at] == 1]:
        which = f" of the type {some([residence.labels[at] for at in types])}" * (len(residence.codes) > 1)
        yield Finding(
            Stop.units_match_persons,
            f"Nearly every {specification.hierarchy.leaf} has as many units{which} as people. Units are published "
            "exactly, so these populations would be too, with no protection. Give a file with a row for each dwelling "
            "or facility, or remove [units] and give a public list of areas as input.areas.",
        )


def _occupancy(checked: CheckedInput) -> Iterator[Finding]:
    specification = checked.config.specification
    residence, units = specification.residence, specification.units
    if not (residence and units and residence.occupied is not None):
        return
    kind, cells = units.type_of_cell[residence.occupied][0], np.flatnonzero(residence.occupied).tolist()
    pieces, most = checked.pieces["units"], residence.most[kind]
    text = sql.query("input_occupancy", pieces=pieces, cells=cells, kind=kind, most=most, examples=EXAMPLES)
    for contradiction, count, origins in checked.database.execute(text).fetchall():
        yield Finding(
            Note.persons_contradict_units,
            f"Persons and units contradict each other. Areas of the level {specification.hierarchy.leaf} with "
            f"{contradiction}: {count:,} ({_lines(checked, origins)}). The default estimator makes the units fit "
            "the persons. Correct the records, or `residence.occupied`.",
        )


def of_kinds(checked: CheckedInput, kinds: list[str]) -> Iterator[Finding]:
    """An extension has the kinds of area that are published already, so nothing is found in them."""
    document, names = checked.config.document, checked.config.specification.hierarchy.names
    if not kinds or document.earlier:
        return
    # Large areas of one kind may well cross small ones of another, so only the highest level that divides is judged.
    depth = _dividing_depth(checked)
    for kind in kinds:
        text = sql.query("input_kind", kind=checked.kinds.index(kind), depth=depth)
        crossing, example, numbers, varied = checked.database.execute(text).fetchall()[0]
        if numbers and varied and kind not in checked.declared_codes:
            yield Finding(
                Stop.kind_is_a_count,
                f'The column "{kind}" of input.areas looks like a count, and a kind of area is published exactly. '
                "Leave it out of `area_kinds`. If it is a public code, give its width in `area_widths`.",
            )
        elif crossing and kind not in checked.within:
            code, first, last = example
            yield Finding(
                Stop.kind_in_two_areas,
                f"{kind} {code} lies in more than one {names[depth]}, such as {first} and {last}, and would be "
                f"published as one area (such codes in all: {crossing:,}). To keep them apart, put "
                f'`area_within = {{ "{kind}" = "{names[depth]}" }}` at the top of the configuration. '
                f'If it is one area, name "{document.geography.root}" there instead.',
            )


def _restarting_kinds(checked: CheckedInput) -> Iterator[Finding]:
    """Kinds of area that are numbered anew in each area of a level below the highest, or below `area_within`."""
    names = checked.config.specification.hierarchy.names
    for at, kind in enumerate(() if checked.config.document.earlier else checked.kinds):
        above = checked.within.get(kind, _dividing_depth(checked))
        for depth in range(len(names) - 2, above, -1) if above else ():
            if checked.database.execute(sql.query("input_kind_restarts", kind=at, depth=depth)).fetchall()[0][0]:
                yield Finding(
                    Stop.kind_in_two_areas,
                    f"The codes of {kind} start again in each {names[depth]}, and areas that share one would be "
                    f'published as one. To keep them apart, set `area_within = {{ "{kind}" = "{names[depth]}" }}`.',
                )
                break


def _dividing_depth(checked: CheckedInput) -> int:
    """The highest level above the leaves that has several areas, or 0."""
    depths = range(1, len(checked.config.document.geography.levels))
    return next((depth for depth in depths if _first(checked, f"count(DISTINCT level{depth}) > 1")), 0)


def _first(checked: CheckedInput, aggregate: str) -> Any:
    return checked.database.execute(f"SELECT {aggregate} FROM leaves").fetchall()[0][0]


def _places(checked: CheckedInput, origins: list[int]) -> tuple[str, list[int]]:
    """The file of the first of these rows, and the lines of those that are in it."""
    file = origins[0] // LINES_PER_FILE
    return checked.files[file], [origin % LINES_PER_FILE for origin in origins if origin // LINES_PER_FILE == file]


def _lines(checked: CheckedInput, origins: list[int]) -> str:
    file, lines = _places(checked, origins)
    return f"{file}, line {', '.join(map(str, lines))}"
