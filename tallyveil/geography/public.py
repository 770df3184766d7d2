"""The public files `areas`, `spine` and `invariants`, cut into parts of consecutive leaves."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tallyveil import sql
from tallyveil.runtime.parquet import part_name, read_file, write_file
from tallyveil.spec.hierarchy import NESTED_SEPARATOR, Hierarchy
from tallyveil.spec.specification import Specification

FOLDERS = ("areas", "spine", "invariants")
TOTALS = "totals.parquet"
# What describes the areas, and is no part of what is measured. A release may have a folder of each, with one file.
NAMES, BOUNDARIES, DESCRIPTION_FILE = "names", "boundaries", "areas.parquet"
DESCRIPTIONS = {
    NAMES: pa.schema([("level", pa.string()), ("geoid", pa.string()), ("name", pa.string())]),
    BOUNDARIES: pa.schema([("level", pa.string()), ("geoid", pa.string()), ("shape", pa.binary())]),
}
# A part's tables are held densely while they are written and checked.
VALUES_PER_PART = 10_000_000
INVARIANTS = pa.schema(
    [
        ("universe", pa.string()),
        ("level", pa.string()),
        ("geoid", pa.string()),
        ("residence", pa.string()),
        ("count", pa.int64()),
    ]
)


@dataclass(frozen=True)
class Part:
    """Consecutive rows of the list of areas. Its files have the same name in every folder of a release."""

    name: str
    rows: range


@dataclass(frozen=True)
class PublicFolder:
    """A folder with the public geography: the list of leaves, the spine and the invariants."""

    path: Path

    def folder(self, name: str) -> Path:
        return self.path / name

    @property
    def areas(self) -> Path:
        """Every leaf, with its ancestors and its kinds of area."""
        return self.folder("areas")

    @property
    def spine(self) -> Path:
        return self.folder("spine")

    @property
    def invariants(self) -> Path:
        return self.folder("invariants")

    @property
    def totals(self) -> Path:
        """The invariant populations."""
        return self.invariants / TOTALS

    def description(self, kind: str) -> Path:
        """The file of the areas' names or boundaries, if there is one."""
        return self.folder(kind) / DESCRIPTION_FILE

    def described(self, kind: str) -> pa.Table:
        """Its rows, or none."""
        return read_file(path) if (path := self.description(kind)).exists() else DESCRIPTIONS[kind].empty_table()

    @cached_property
    def paths(self) -> list[Path]:
        """The files of `areas`."""
        return sorted(self.areas.glob("part-*.parquet"))

    @cached_property
    def parts(self) -> list[Part]:
        parts, start = [], 0
        for path in self.paths:
            stop = start + pq.read_metadata(path).num_rows
            parts.append(Part(path.name, range(start, stop)))
            start = stop
        return parts

    @cached_property
    def groupings(self) -> list[str]:
        """The levels, then the kinds of area: everything that tables are published for."""
        return list(pq.read_schema(self.paths[0]).names)

    def kinds(self, hierarchy: Hierarchy) -> list[str]:
        return self.groupings[len(hierarchy.names) :]

    def is_split(self, hierarchy: Hierarchy) -> bool:
        """Whether the leaves' parents are measured in pieces, whose ids are not those of the list of areas."""
        level = hierarchy.names[-2]
        listed, pieces = (pq.read_table(folder, columns=[level])[level] for folder in (self.areas, self.spine))
        return not pc.all(pc.is_in(pieces.unique(), listed.unique())).as_py()


def geography_columns(hierarchy: Hierarchy, areas: pa.Table) -> dict[str, pa.Array]:
    """The values that records in these leaves have in the geography columns."""
    ids = [areas[name].combine_chunks() for name in hierarchy.names[: len(hierarchy.levels) + 1]]
    squares = {name: areas[name].combine_chunks() for name in hierarchy.cut_by}
    if hierarchy.by_prefix:
        sliced = {level.column: pc.utf8_slice_codeunits(ids[-1], *hierarchy.span(level)) for level in hierarchy.levels}
        return {column: sliced.get(column, ids[-1]) for column in hierarchy.columns} | squares
    columns = {}
    for level, above, codes in zip(hierarchy.levels, ids, ids[1:], strict=False):
        if level.within_parent:
            pairs = zip(codes.to_pylist(), above.to_pylist(), strict=True)
            codes = pa.array([code.removeprefix(parent + NESTED_SEPARATOR) for code, parent in pairs])
        columns[str(level.column)] = codes
    return columns | squares


def write_public(
    database: duckdb.DuckDBPyConnection,
    specification: Specification,
    kinds: list[str],
    split_by: list[str],
    public: PublicFolder,
) -> None:
    """Write the three folders from the relations `leaves`, `unit_types` and `person_types`."""
    hierarchy, residence = specification.hierarchy, specification.residence
    names = list(hierarchy.names)
    lines = sum(len(table.lines) for table in specification.tables)
    rows = min(max(VALUES_PER_PART // lines, 500), 100_000)
    text = sql.query(
        "public_leaves",
        depths=range(len(names)),
        kinds=range(len(kinds)),
        split=[kinds.index(kind) for kind in split_by],
        has_units=residence is not None,
    )
    for number, batch in enumerate(database.sql(text).to_arrow_reader(rows)):
        leaves = pa.Table.from_batches([batch])
        areas = leaves.select(range(len(names) + len(kinds))).rename_columns(names + kinds)
        spine = areas.select(names).set_column(len(names) - 2, names[-2], leaves["piece"])
        write_file(areas, public.areas / part_name(number))
        write_file(spine.filter(leaves["on_spine"]), public.spine / part_name(number))
        if residence:
            types = pc.list_flatten(leaves["types"])
            columns = [
                pa.repeat("units", len(types)),
                pa.repeat(hierarchy.leaf, len(types)),
                areas[hierarchy.leaf].take(pc.list_parent_indices(leaves["types"])),
                pa.array(residence.codes).take(pc.struct_field(types, "type")),
                pc.struct_field(types, "n"),
            ]
            write_file(pa.table(columns, schema=INVARIANTS), public.invariants / part_name(number))
    totals = INVARIANTS.empty_table()
    if (depth := specification.persons.invariant_depth) is not None:
        text = sql.query("public_totals", depth=depth, level=names[depth], has_units=residence is not None)
        totals = database.sql(text).to_arrow_table().cast(INVARIANTS)
    write_file(totals, public.totals)
