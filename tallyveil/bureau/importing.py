"""Public P.L. 94-171 files as stand-in input for a release, in the columns and codes of the Bureau's PPMF."""

import csv
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tallyveil.bureau.layout import GEOID_PARTS
from tallyveil.bureau.reading import Area, StateFiles, find_states, read_blocks
from tallyveil.bureau.stand_in import PERSON_SHAPE, VACANT, BlockCells, joined, stand_in
from tallyveil.errors import ConfigError
from tallyveil.runtime.arrays import Ints
from tallyveil.runtime.atomic import new_folder, require_new

_CONFIG = """\
# Stand-in records, rebuilt from public P.L. 94-171 tables. They are not the confidential census records.
{notes}
dataset = "{dataset}"
preset = "us-2020-redistricting"
area_kinds = ["place", "town"]
split_by = ["place"]
area_within = {{ place = "nation", town = "nation" }}  # one code is one area, even across counties
area_widths = {{ place = {width}, town = {width} }}

[input]
persons = "persons.parquet"
units = "units.parquet"
areas = "areas.csv"
"""
_GEOGRAPHY = dict(zip(("TABBLKST", "TABBLKCOU", "TABTRACT", "TABBLKGRP", "TABBLK"), GEOID_PARTS.values(), strict=True))
_ROWS_AT_ONCE = 1_000_000

# Each column's numbers, and the width to which they are padded.
Codes = dict[str, tuple[Ints, int]]


@dataclass(frozen=True)
class ImportSummary:
    """What an import wrote. `assumptions` are sentences on what the files could not settle."""

    config: Path
    states: tuple[str, ...]
    blocks: int
    people: int
    housing_units: int
    facilities: int
    assumptions: tuple[str, ...]


def import_pl(source: Path, out: Path) -> ImportSummary:
    """Write persons.parquet, units.parquet, areas.csv and release.toml into the new folder `out`.

    `source` is a zip or a folder, with the files of one state or several in the 2010 or the 2020 form.
    """
    require_new(out)
    states = find_states(source)
    tally: Counter[str] = Counter()
    try:
        with new_folder(out) as folder:
            coverage = _write_records(states, folder, tally)
            assumptions = (*_assumptions(states, tally), *coverage)
            names = "-".join(s.postal_code for s in states) if len(states) < 4 else f"{len(states)}-states"
            notes = "".join(f"# {assumption}\n" for assumption in assumptions)
            config = _CONFIG.format(notes=notes, dataset=f"pl-{states[0].year}-{names}", width=7 if states[1:] else 5)
            (folder / "release.toml").write_text(config, encoding="utf-8")
    except OSError as error:
        raise ConfigError(f"Cannot write {out}: {error}. Give --out a writable place with room.") from None
    return ImportSummary(
        config=out / "release.toml",
        states=tuple(state.postal_code.upper() for state in states),
        blocks=tally["blocks"],
        people=tally["people"],
        housing_units=tally["housing_units"],
        facilities=tally["facilities"],
        assumptions=assumptions,
    )


def _write_records(states: list[StateFiles], folder: Path, tally: Counter[str]) -> list[str]:
    """Write a state at a time, and give a note on each state that the files cover only in part."""
    notes = []
    seen: dict[str, str] = {}
    with (
        open_microdata(folder / "persons.parquet", person_codes) as write_persons,
        open_microdata(folder / "units.parquet", unit_codes) as write_units,
        (folder / "areas.csv").open("w", encoding="utf-8", newline="") as text,
    ):
        listed = csv.writer(text, lineterminator="\n")
        listed.writerow(["GEOID", "place", "town"])
        for files in states:
            name = files.header.name
            persons, units, areas, population = _read_state(files, tally)
            for code in {geoid[:2] for geoid, _, _ in areas}:
                if seen.setdefault(code, name) != name:
                    raise ConfigError(f"{seen[code]} and {name} both hold state {code}. Keep one of them.")
            write_persons(persons)
            write_units(units)
            for geoid, *codes in areas:
                # These codes are unique only within a state.
                prefix = geoid[:2] if len(states) > 1 else ""
                listed.writerow([geoid, *(code and prefix + code for code in codes)])
            if population not in (None, people := int(persons.counts.sum())):
                notes.append(
                    f"The blocks in {name} hold {people:,} people, and its row for the state has "
                    f"{population:,}. The blocks are taken to be the whole state."
                )
    return notes


def _read_state(files: StateFiles, tally: Counter[str]) -> tuple[BlockCells, BlockCells, list[Area], int | None]:
    """Read a state's persons, units and blocks, and the population in its own row."""
    records, areas = [], []
    for blocks in read_blocks(files):
        records.append(stand_in(blocks, tally))
        areas += blocks.areas
    if not areas:
        raise ConfigError(f"{files.header.name} has no blocks (summary level 750). Use the state's full files.")
    areas.sort()
    for one, other in pairwise(areas):
        if one[0] == other[0]:
            raise ConfigError(f"{files.header.name} has block {one[0]} twice. Download the files again.")
    persons, units = map(joined, zip(*records, strict=True))
    return persons, units, areas, blocks.state_population


def _assumptions(states: list[StateFiles], tally: Counter[str]) -> list[str]:
    result = f"That gives {tally['facilities']:,} facilities with {tally['in_facilities']:,} people."
    notes = []
    if not all(state.is_2020_form for state in states):
        notes.append(
            "The 2010 form has no group-quarters table. A block with people and no occupied unit, or with "
            "more than 6 x occupied units + 20 people, is given a facility of type 7 that holds all but "
            f"three people for each occupied unit. {result}"
        )
    if any(state.is_2020_form for state in states):
        notes.append(
            "P5 counts people and not facilities. A block is given one facility of each type that has "
            f"residents. {result}"
        )
    notes.append(
        "The tables do not say who lives in group quarters. Residents are drawn at random from the block, "
        "adults first, or minors first for juvenile facilities."
    )
    if tally["at_odds"]:
        notes.append(
            f"{tally['at_odds']:,} blocks have more occupied units than household residents, or household "
            "residents and only vacant units. They are kept as published."
        )
    return notes


def person_codes(cells: Ints) -> Codes:
    kind, adult, hispanic, race = np.unravel_index(cells, PERSON_SHAPE)
    return {
        "RTYPE": (np.where(kind > 0, 5, 3), 1),
        "GQTYPE_PL": (kind, 1),
        "VOTING_AGE": (adult + 1, 1),
        "CENHISP": (hispanic + 1, 1),
        "CENRACE": (race + 1, 2),
    }


def unit_codes(cells: Ints) -> Codes:
    facility = cells > VACANT
    return {
        "RTYPE": (np.where(facility, 4, 2), 1),
        "GQTYPE_PL": (np.where(facility, cells - 1, 0), 1),
        "HH_STATUS": (np.where(facility, 0, cells + 1), 1),
    }


def _block_codes(geoids: Ints) -> Codes:
    widths = {name: part.stop - part.start for name, part in _GEOGRAPHY.items()}
    return {name: (geoids // 10 ** (15 - _GEOGRAPHY[name].stop) % 10**width, width) for name, width in widths.items()}


@contextmanager
def open_microdata(path: Path, codes: Callable[[Ints], Codes]) -> Iterator[Callable[[BlockCells], None]]:
    names = [*_GEOGRAPHY, *codes(np.zeros(0, dtype=np.int64))]
    schema = pa.schema([(name, pa.dictionary(pa.int32(), pa.string())) for name in names])

    def write(records: BlockCells) -> None:
        group = np.cumsum(records.counts) // _ROWS_AT_ONCE
        for cells in np.split(np.arange(len(group)), np.flatnonzero(np.diff(group)) + 1):
            coded = _block_codes(records.geoids[cells]) | codes(records.cells[cells])
            file.write_table(pa.table([_repeated(*column, records.counts[cells]) for column in coded.values()], names))

    # With no Arrow schema stored, readers see plain strings.
    with pq.ParquetWriter(path, schema, compression="zstd", store_schema=False) as file:
        yield write


def _repeated(numbers: Ints, width: int, counts: Ints) -> pa.Array:
    distinct, index = np.unique(numbers, return_inverse=True)
    text = pa.array([f"{number:0{width}}" for number in distinct.tolist()], pa.string())
    return pa.DictionaryArray.from_arrays(np.repeat(index.astype(np.int32), counts), text)
