"""Group the checked persons into households, and check those. Ids go no further than the pieces of persons."""

import json
from collections.abc import Mapping
from itertools import chain
from pathlib import Path

import numpy as np

from tallyveil import sql
from tallyveil.errors import UnreadableFile
from tallyveil.inputs.faults import EXAMPLES
from tallyveil.inputs.files import InputFile
from tallyveil.inputs.layouts import layout_of
from tallyveil.inputs.rows import LINES_PER_FILE
from tallyveil.inputs.tally import Tallier
from tallyveil.readers import fold
from tallyveil.runtime.arrays import Ints
from tallyveil.spec.cells import Values
from tallyveil.spec.specification import Specification
from tallyveil.spec.zeros import within

ROWS_PER_PIECE = 1_000_000


def own_attributes(specification: Specification, files: Mapping[str, InputFile]) -> tuple[list[str], list[str]]:
    """The households' attributes that members share in the person file, and those in the file of households."""
    linkage = specification.linkage
    assert linkage
    header = files["households"].header(linkage.key) if "households" in files else ()
    columns = {name: fold(str(linkage.households.axes[name].column)) for name in linkage.own}
    listed = [name for name in columns if columns[name] in map(fold, header)]
    shared = [name for name in columns if name not in listed]
    if "households" in files and shared:
        of_persons = files["persons"].header(linkage.key)
        for name in (name for name in shared if columns[name] not in map(fold, of_persons)):
            raise UnreadableFile(
                f'Neither the file of households nor that of persons has the column "{columns[name]}". '
                f"Add it to one, or name the right one as households.attributes.{name}.column."
            )
    return shared, listed


def group_households(
    specification: Specification, tallier: Tallier, pieces: Mapping[str, list[Path]], shared: list[str]
) -> list[Path]:
    """Pieces like those of any programme. There are none if a rule between rows is broken."""
    linkage, residence, database = specification.linkage, specification.residence, tallier.database
    assert linkage
    domain, listed = linkage.households, pieces.get("households")
    boxes = {**linkage.counted, **{name: chosen.box for name, chosen in linkage.chosen.items()}}
    selections = {
        domain.position(name): {linkage.persons.position(attribute): sorted(box[attribute]) for attribute in box}
        for name, box in boxes.items()
    }
    taken = {domain.position(name): linkage.persons.position(one.axis.name) for name, one in linkage.chosen.items()}
    columns = {domain.position(name): str(domain.axes[name].column) for name in shared}
    unknown = {at: axis.values.index(axis.unknown) for at, axis in enumerate(domain.attributes) if axis.unknown}
    facts = {"selections": selections, "taken": taken, "shared": columns, "unknown": unknown}
    database.execute(sql.query("input_households", persons=pieces["persons"], **facts))
    text = sql.query(
        "input_household_faults",
        repeats=linkage.id_repeats,
        largest=linkage.largest,
        shared=columns,
        listed=listed,
        units=pieces.get("units"),
        occupied=np.flatnonzero(residence.occupied).tolist() if residence and residence.occupied is not None else None,
        lines_per_file=LINES_PER_FILE,
        examples=EXAMPLES,
    )
    for rule, column, _, count, origins, values in database.execute(text).fetchall():
        setting = f"the largest size of {linkage.largest:,}" if rule == "household_too_large" else ""
        tallier.note_origins(rule, column, count, origins, values, setting)
    return [] if tallier.faults else _pieces(specification, tallier, listed)


def _pieces(specification: Specification, tallier: Tallier, listed: list[Path] | None) -> list[Path]:
    linkage, universe, pieces = specification.linkage, specification.households, list[Path]()
    assert linkage and universe
    names = [axis.name for axis in universe.domain.attributes]
    columns = [
        f"{'count' if name in linkage.counted else 'member' if name in linkage.chosen else 'own'}{at}"
        for at, name in enumerate(names)
    ]
    key = "leaf, household" if linkage.id_repeats else "household"
    source = f"households JOIN {sql.parquet(listed)} USING ({key})" if listed else "households"
    text = f"SELECT {', '.join(['households.leaf', 'households.origin', *columns])} FROM {source}"
    batches = tallier.database.sql(text).to_arrow_reader(ROWS_PER_PIECE)
    # The empty piece lets an input with nobody in a household be measured like any other.
    for batch in chain([batches.schema.empty_table()], batches):
        values, origins = np.empty((len(batch), len(names)), np.int32, order="F"), batch["origin"].to_numpy()
        for at, name in enumerate(names):
            found = batch[columns[at]].to_numpy()
            if chosen := linkage.chosen.get(name):
                found = np.take([*chosen.value_of, chosen.none], found)
            values[:, at] = linkage.band(name, found) if name in linkage.counted else found
        _note_zeros(specification, tallier, values, origins)
        piece = {"leaf": batch["leaf"], "origin": origins, "n": np.ones(len(batch), np.int64)}
        pieces.append(
            tallier.write(
                "grouped", len(pieces), piece | layout_of(universe).columns(values, np.zeros(len(batch), bool))
            )
        )
    return pieces


def _note_zeros(specification: Specification, tallier: Tallier, values: Values, origins: Ints) -> None:
    """Each zero that some of these households lie in, named as the configuration writes it."""
    section, domain = specification.document.households, specification.templates.linkage.households
    assert section
    for zero in section.structural_zeros:
        broken = np.flatnonzero(within(domain, domain.box("", zero), values))
        codes = (json.dumps(codes[0] if len(codes) == 1 else codes, ensure_ascii=False) for codes in zero.values())
        setting = f"the zero {{ {', '.join(map('{} = {}'.format, zero, codes))} }}"
        for file in np.unique(origins[broken] // LINES_PER_FILE).tolist():
            rows = broken[origins[broken] // LINES_PER_FILE == file]
            first = rows[np.argsort(origins[rows])[:EXAMPLES]]
            examples = [
                {a.name: a.values[v] for a, v in zip(domain.attributes, values[row], strict=True)} for row in first
            ]
            tallier.note_origins("household_zero", "", len(rows), origins[first].tolist(), examples, setting)
