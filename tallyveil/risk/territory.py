"""The areas that are studied, with their true and their released persons, in memory."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from tallyveil import sql
from tallyveil.gate.counts import positions
from tallyveil.inputs.layouts import layout_of
from tallyveil.inputs.reading import CheckedInput
from tallyveil.published.opening import Published
from tallyveil.published.records import read_records
from tallyveil.risk.lines import Lines
from tallyveil.runtime.arrays import Ints
from tallyveil.runtime.parquet import read_file
from tallyveil.runtime.workspace import Workspace
from tallyveil.spec.cells import Records

# Past either of these, whole areas are sampled. The cells are those of every level's lines.
MOST_PEOPLE, MOST_CELLS = 200_000, 10_000_000


@dataclass(frozen=True)
class Sample:
    """`areas` of the `of_areas` of one level were drawn, from a population of `of_people`."""

    level: str
    areas: int
    of_areas: int
    of_people: int


@dataclass(frozen=True, eq=False)
class Territory:
    """The studied areas and their persons.

    `ancestors` is leaves by the depths of `lines`. Records are one a person, in order of leaf.
    Where the input has households, the true records have their `home`.
    """

    lines: Lines
    ancestors: Ints
    true: Records
    released: Records
    sample: Sample | None


def read_territory(
    checked: CheckedInput, release: Published, workspace: Workspace, scratch: Path, random: np.random.Generator
) -> Territory:
    specification, database = release.manifest.specification, checked.database
    levels, spine = specification.hierarchy.names, [release.spine / path.name for path in release.paths]
    database.execute(
        sql.query("risk_leaves", areas=release.paths, spine=spine, levels=levels, pieces=checked.pieces["persons"])
    )
    _require_same_data(checked, release, workspace)
    top, chosen, sample = _draw_areas(checked, release, workspace, random)
    database.register("chosen", pa.table({"id": chosen}))
    columns = [f"level{depth}" for depth in range(top, len(levels))]
    leaves = database.sql(
        f"SELECT * FROM released_leaves WHERE level{top} IN (FROM chosen) ORDER BY {', '.join(columns)}"
    ).to_arrow_table()
    ids = [leaves[column].combine_chunks().cast(pa.string()) for column in columns]
    ancestors = np.column_stack([column.dictionary_encode().indices.to_numpy() for column in ids]).astype(np.int64)
    parts = [release.paths[part] for part in np.unique(leaves["part"].to_numpy())]
    released = Records.joined([_released(release, path, ids[-1], scratch) for path in parts])
    return Territory(Lines.of(specification, top), ancestors, _true(checked, release, ids[-1]), _each(released), sample)


def _require_same_data(checked: CheckedInput, release: Published, workspace: Workspace) -> None:
    specification = release.manifest.specification
    text = sql.query(
        "risk_mismatch",
        pieces=checked.pieces["persons"],
        invariants=sorted(release.invariants.glob("*.parquet")),
        depth=specification.persons.invariant_depth,
        units=specification.units is not None,
    )
    off_the_spine, other_invariants = checked.database.execute(text).fetchall()[0]
    if off_the_spine or other_invariants:
        sign = "records in areas where it has nobody" if off_the_spine else "other figures than it publishes exactly"
        raise workspace.refusal(
            f"{release.path} is a release of other data: the input has {sign}. "
            "Give the configuration and the input that made it."
        )


def _draw_areas(
    checked: CheckedInput, release: Published, workspace: Workspace, random: np.random.Generator
) -> tuple[int, pa.Array, Sample | None]:
    """Draw as many areas as fit from the highest level whose every area does. A root that fits is no sample."""
    specification = release.manifest.specification
    levels, programme = specification.hierarchy.names, Lines.of(specification).programme
    for top, level in enumerate(levels):
        widths = {depth: programme.width_at(depth) for depth in range(top, len(levels))}
        areas = checked.database.sql(sql.query("risk_areas", top=top, widths=widths)).to_arrow_table()
        people, cells = areas["people"].to_numpy(), areas["cells"].to_numpy()
        if people.max() <= MOST_PEOPLE and cells.max() <= MOST_CELLS:
            order = random.permutation(len(areas))
            drawn = order[(people[order].cumsum() <= MOST_PEOPLE) & (cells[order].cumsum() <= MOST_CELLS)]
            sample = Sample(level, len(drawn), len(areas), int(people.sum())) if top else None
            return top, areas["id"].take(drawn), sample
    raise workspace.refusal(
        f"The study holds at most {MOST_PEOPLE:,} people and takes areas whole, and one {levels[-1]} has more. "
        "Study a release that has smaller areas."
    )


def _true(checked: CheckedInput, release: Published, leaves: pa.Array) -> Records:
    """The true persons of these leaves, with the release's attributes, of which the input may have more."""
    source = checked.config.specification
    layout, homes = layout_of(source.persons), source.linkage is not None
    attributes = release.manifest.specification.persons.domain.attributes
    columns = {
        f"attribute{at}": layout.position(source.persons.domain.position(a.name)) for at, a in enumerate(attributes)
    }
    checked.database.register("studied", pa.table({"leaf": leaves, "area": np.arange(len(leaves))}))
    text = sql.query("risk_truth", pieces=checked.pieces["persons"], columns=columns, homes=homes)
    rows = {name: np.asarray(column) for name, column in checked.database.sql(text).fetchnumpy().items()}
    values = np.column_stack([rows[column] for column in columns])
    return _each(Records(rows["area"], values, rows["n"], rows.get("home")))


def _released(release: Published, part: Path, leaves: pa.Array, scratch: Path) -> Records:
    specification, areas = release.manifest.specification, read_file(part)
    hierarchy, persons = specification.hierarchy, specification.persons
    records = read_records(hierarchy, persons, release.microdata(persons.name) / part.name, areas, scratch)[0]
    return records.renumbered(positions(areas[hierarchy.leaf], leaves))


def _each(records: Records) -> Records:
    order = np.argsort(records.area, kind="stable")
    return replace(records, count=None)[np.repeat(order, records.counts[order])]
