"""Count the breaches of every rule in a release's files. Nothing here sees the solver or the input.

Rules on persons and units are checked in the leaves. They then hold at every level, because every larger area
is checked to be the sum of its leaves.
"""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp
from numpy.typing import NDArray

from tallyveil.gate.households import broken_links
from tallyveil.gate.relations import published_lines, relations_of
from tallyveil.outputs.layout import KEYS, ReleaseFolder
from tallyveil.outputs.microdata import id_columns
from tallyveil.outputs.sums import groupings
from tallyveil.published.records import read_records
from tallyveil.runtime.arrays import Bools, Ints, Sparse, indicator, sum_rows
from tallyveil.runtime.parquet import read_file, write_file
from tallyveil.spec.cells import Records
from tallyveil.spec.households import members_of
from tallyveil.spec.specification import Specification
from tallyveil.spec.universe import Universe
from tallyveil.spec.zeros import within_any

EXAMPLES = 5
SUMS_PER_GROUP = 500  # the sums are read back a few areas at a time


@dataclass
class Breaches:
    """How often each rule is broken, and a few places. All of it is public, as the files are."""

    areas: int = 0
    counts: Counter[str] = field(default_factory=Counter)
    places: dict[str, list[str]] = field(default_factory=dict)

    def add(self, rule: str, count: int, places: list[str]) -> None:
        if count:
            self.counts[rule] += count
            self.places[rule] = [*self.places.get(rule, []), *places][:EXAMPLES]

    def flag(self, rule: str, broken: Bools, level: str, ids: pa.Array) -> None:
        rows = np.flatnonzero(broken)
        self.add(rule, len(rows), [f"{level} {geoid}" for geoid in ids.take(rows[:EXAMPLES]).to_pylist()])

    def merge(self, other: "Breaches") -> None:
        self.areas += other.areas
        for rule, count in other.counts.items():
            self.add(rule, count, other.places[rule])


@dataclass(frozen=True)
class PartInspection:
    """`sums` receives the leaves' `people`, number `on_spine` and `filled` lines, added up by every larger area."""

    specification: Specification
    release: ReleaseFolder
    name: str
    sums: Path
    units_bounded: bool


def inspect_part(job: PartInspection) -> Breaches:
    specification, release, name = job.specification, job.release, job.name
    leaf, areas = specification.hierarchy.leaf, read_file(release.areas / name)
    ids = areas[leaf].combine_chunks()
    breaches = Breaches(len(ids))
    records = {u.name: _check_microdata(job, u, areas, breaches) for u in specification.universes}
    if specification.households:
        for rule, leaves in broken_links(specification, records, len(ids)).items():
            breaches.flag(rule, np.bincount(leaves, minlength=len(ids)) > 0, leaf, ids)
    if specification.members:
        records[specification.members.name] = members_of(records["persons"], records["households"])
    counts = {u.name: u.cells.tabulate(records[u.name], len(ids)) for u in specification.counted}
    for universe in specification.universes:
        sp.save_npz(tabulated_path(job.sums, universe.name, name), counts[universe.name], compressed=False)
    blocks = []
    for table in specification.tables:
        counted = counts[table.universe] @ table.matrix
        if table not in specification.tables_at(leaf):
            blocks.append(counted)
            continue
        rows = read_file(release.tables(table.name) / name)
        at = positions(rows["geoid"], ids)
        at[~_equal(rows["level"], leaf)] = -1
        breaches.flag("missing_areas", np.bincount(at[at >= 0], minlength=len(ids)) != 1, leaf, ids)
        breaches.flag("missing_areas", at < 0, leaf, rows["geoid"])
        lines = indicator(at, len(ids)).T.tocsr() @ read_lines(rows, table.columns, breaches, table.name)
        breaches.flag("microdata_agree", _rows_with(lines != counted), leaf, ids)
        blocks.append(lines)
    lines = sp.hstack(blocks, format="csr")
    check_lines(specification, leaf, lines, leaf, ids, breaches)
    inhabitable = _check_residence(job, counts, ids, breaches)
    _check_spine(job, areas, inhabitable, breaches)
    totals, sums = np.column_stack([specification.persons.headcounts(counts["persons"]), inhabitable]), []
    for number, level, area_ids, group in groupings(areas):
        if level != leaf or number == specification.persons.invariant_depth:
            published = sp.diags_array(published_lines(specification, level), dtype=np.int64)
            summed = sum_rows(lines, group, len(area_ids)) @ published
            lists = (pa.ListArray.from_arrays(summed.indptr, a.astype(np.int64)) for a in (summed.indices, summed.data))
            sizes = *sum_rows(totals, group, len(area_ids)).T, np.diff(summed.indptr).astype(np.int64)
            names = [*KEYS, "people", "on_spine", "filled", "lines", "values"]
            sums.append(pa.table([pa.repeat(level, len(area_ids)), area_ids, *sizes, *lists], names))
    write_file(pa.concat_tables(sums), job.sums / name, row_group_size=SUMS_PER_GROUP)
    return breaches


def read_lines(rows: pa.Table, columns: list[str], breaches: Breaches, table: str) -> Sparse:
    """A table's counts as a sparse matrix."""
    values, areas, starts = [], [], [0]
    for name in columns:
        column = rows[name]
        if not pa.types.is_integer(column.type) or column.null_count:
            breaches.add("whole_counts", 1, [f"table {table}, column {name}"])
            column = pc.floor(column.cast(pa.float64())).fill_null(0).cast(pa.int64())
        dense = column.to_numpy()
        areas.append(np.flatnonzero(dense != 0))
        values.append(dense[areas[-1]].astype(np.int64))
        starts.append(starts[-1] + len(areas[-1]))
    return sp.csc_array((np.concatenate(values), np.concatenate(areas), starts), (len(rows), len(columns))).tocsr()


def check_lines(
    specification: Specification, grouping: str, lines: Sparse, level: str, ids: pa.Array, breaches: Breaches
) -> None:
    """The rules on each area's rows of all the tables that its level or kind has. `level` is for naming places."""
    relations = relations_of(specification).among(published_lines(specification, grouping))
    breaches.flag("negative_counts", _rows_with(lines < 0), level, ids)
    breaches.flag("margins", _rows_with(lines @ relations.margins.T != 0), level, ids)
    room = lines @ relations.within.T  # large and unsorted: comparing the matrix itself would sort it
    apart = _rows_with(lines @ relations.equal.T != 0)
    apart[np.searchsorted(room.indptr, np.flatnonzero(room.data < 0), side="right") - 1] = True
    breaches.flag("tables_agree", apart, level, ids)


def tabulated_path(folder: Path, universe: str, part: str) -> Path:
    """Where `inspect_part` leaves a part's microdata, as leaves by cells."""
    return folder / f"{universe}-{Path(part).stem}.npz"


def _check_microdata(job: PartInspection, universe: Universe, areas: pa.Table, breaches: Breaches) -> Records:
    hierarchy, path = job.specification.hierarchy, job.release.microdata(universe.name) / job.name
    records, strays = read_records(hierarchy, universe, path, areas, job.sums, id_columns(job.specification, universe))
    breaches.add("microdata_codes", strays, [job.release.name_of(path)])
    ruled_out = records.area[within_any(universe.domain, universe.cells.zeros, records.values)]
    breaches.flag(
        "structural_zeros", np.bincount(ruled_out, minlength=len(areas)) > 0, hierarchy.leaf, areas[hierarchy.leaf]
    )
    return records


def _check_residence(job: PartInspection, counts: dict[str, Sparse], ids: pa.Array, breaches: Breaches) -> Bools:
    """The rules between persons, units and the invariants. Returns which leaves have a unit."""
    specification, leaf = job.specification, job.specification.hierarchy.leaf
    residence = specification.residence
    if not (residence and specification.units):
        return np.ones(len(ids), bool)
    typed = specification.persons, specification.units
    persons, units = ((counts[u.name] @ indicator(u.type_of_cell, u.types)).toarray() for u in typed)
    stated = read_file(job.release.invariants / job.name)
    area, kind = positions(stated["geoid"], ids), positions(stated["residence"], pa.array(residence.codes))
    known = (area >= 0) & (kind >= 0) & _equal(stated["universe"], "units") & _equal(stated["level"], leaf)
    breaches.add("invariant_units", int((~known).sum()), [f"invariants/{job.name}"])
    invariant = np.zeros_like(units)
    np.add.at(invariant, (area[known], kind[known]), stated["count"].to_numpy()[known])
    broken = {
        "invariant_units": units != invariant,
        "no_unit": (persons > 0) & (invariant == 0),
        "too_few_residents": persons < invariant * residence.least,
        "too_many_residents": (persons > residence.capacity(invariant)) & (invariant > 0),
    }
    if job.units_bounded and residence.occupied is not None:
        lived_in = specification.units.type_of_cell[residence.occupied][:1]
        occupied, residents = (counts["units"] @ residence.occupied)[:, None], persons[:, lived_in]
        broken["occupancy"] = (occupied > residents) | (residents > residence.capacity(occupied, lived_in[0]))
    for rule, mask in broken.items():
        breaches.flag(rule, mask.any(axis=1), leaf, ids)
    inhabitable: Bools = invariant.any(axis=1)
    return inhabitable


def _check_spine(job: PartInspection, areas: pa.Table, inhabitable: Bools, breaches: Breaches) -> None:
    """Each inhabitable leaf is there once, under its listed ancestors. Its parent may be a piece of the listed one."""
    *ancestors, leaf = job.specification.hierarchy.names
    spine, ids = read_file(job.release.spine / job.name), areas[leaf].combine_chunks()
    at = positions(spine[leaf], ids)
    breaches.flag("spine", np.bincount(at[at >= 0], minlength=len(ids)) != inhabitable, leaf, ids)
    listed, placed = areas.take(pa.array(at, mask=at < 0)), at >= 0
    for level in ancestors:
        same = _equal(spine[level], listed[level])
        if level == ancestors[-1]:
            pairs = zip(spine[level].to_pylist(), listed[level].to_pylist(), strict=True)
            same = same | np.array([str(piece).startswith(f"{whole}|") for piece, whole in pairs], bool)
        placed &= same
    breaches.flag("spine", ~placed, leaf, spine[leaf])


def _equal(values: pa.ChunkedArray, other: pa.ChunkedArray | str) -> Bools:
    same: Bools = pc.equal(values, other).fill_null(False).to_numpy()
    return same


def positions(values: pa.ChunkedArray, among: pa.Array) -> Ints:
    """Where each value stands among the others, or -1."""
    found: Ints = pc.index_in(values.cast(pa.string()), among).fill_null(-1).to_numpy().astype(np.int64)
    return found


def _rows_with(mask: Sparse) -> NDArray[Any]:
    return np.asarray(mask.sum(axis=1) > 0)
