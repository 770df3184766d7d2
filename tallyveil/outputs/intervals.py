"""Write `intervals`, with the same files and rows as `tables`, and `replicates`, from which any area's follow."""

from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import scipy.sparse as sp

from tallyveil.engines.replicates import Replicate, missed_size
from tallyveil.geography.public import VALUES_PER_PART, Part
from tallyveil.outputs.layout import SUMMARY, ReleaseFolder
from tallyveil.outputs.margins import CONFIDENCE, MarginsOfError, standard_errors_in
from tallyveil.outputs.sums import PartSums, read_sums
from tallyveil.outputs.tables import leaf_counts
from tallyveil.runtime.arrays import Floats, Ints, Sparse
from tallyveil.runtime.atomic import atomic_file
from tallyveil.runtime.parquet import read_file, write_file
from tallyveil.runtime.workers import Workers
from tallyveil.spec.derived import DECIMALS, Derived
from tallyveil.spec.specification import Specification
from tallyveil.spec.tables import Table
from tallyveil.spec.universe import Universe

REPLICATES = pa.schema(
    [
        ("geoid", pa.string()),
        ("universe", pa.string()),
        ("cell", pa.int32()),
        ("replicate", pa.int32()),
        ("stand_in", pa.int64()),
        ("estimate", pa.int64()),
    ]
)
# By level and universe: areas that can hold anybody; then the number and half-widths of totals and of other cells.
Widths = dict[tuple[str, str], Ints]


@dataclass(frozen=True)
class IntervalsJob:
    margins: MarginsOfError
    replicates: list[Replicate]
    release: ReleaseFolder
    sums: Path
    part: Part


def write_intervals(
    replicates: list[Replicate], release: ReleaseFolder, scratch: Path, workers: Workers
) -> dict[str, Any]:
    """Write the intervals and the replicates' counts. Returns what the manifest says of the margins of error."""
    specification, sums = replicates[0].original.specification, scratch / "replicate-sums"
    missed = {universe.name: missed_size(replicates, universe.name) for universe in specification.counted}
    margins = MarginsOfError(specification, len(replicates), missed)
    jobs = [IntervalsJob(margins, replicates, release, sums, part) for part in release.parts]
    of_parts = workers.all("write intervals", _write_part, jobs)
    widths = [batch for batches, _ in of_parts for batch in batches]
    errors = {specification.hierarchy.leaf: sum(each for _, each in of_parts)}
    width = specification.persons.types + margins.cells * (1 + 2 * len(replicates))
    with ExitStack() as stack:
        writers = {}
        schemas = {table.name: interval_schema(table) for table in specification.tables}
        for name, schema in (schemas | {table.name: derived_schema(table) for table in specification.derived}).items():
            partial = stack.enter_context(atomic_file(release.intervals(name) / SUMMARY))
            writers[name] = stack.enter_context(pq.ParquetWriter(partial, schema, compression="zstd"))
        for level, ids, counts in read_sums(release, specification.hierarchy.leaf, sums, width, _batch(margins)):
            tables, of_batch = _tables(margins, level, ids, counts)
            widths.append(of_batch)
            errors[level] = errors.get(level, 0) + _errors(margins, counts)
            for table, intervals in tables.items():
                writers[table].write_table(intervals)
    means = {"levels": _mean_widths(widths, release.groupings), "errors": _mean_errors(specification, errors)}
    return {"replicates": len(replicates), "confidence": CONFIDENCE, "missed": missed, **means}


def interval_schema(table: Table) -> pa.Schema:
    ends = [pa.field(f"{column}_{end}", pa.int64(), False) for column in table.columns for end in ("low", "high")]
    return pa.schema([("level", pa.string()), ("geoid", pa.string()), *ends])


def _batch(margins: MarginsOfError) -> int:
    """The areas that are held at once. They are fewer with more replicates, so that memory does not grow with those."""
    return max(VALUES_PER_PART // (margins.lines.shape[1] * margins.replicates), 100)


def _write_part(job: IntervalsJob) -> tuple[list[Widths], Ints]:
    leaf, name, step = job.margins.specification.hierarchy.leaf, job.part.name, _batch(job.margins)
    areas = read_file(job.release.areas / name)
    sums, batches, errors = PartSums(areas, leaf), [], []
    with (
        atomic_file(job.release.replicates / name) as path,
        pq.ParquetWriter(path, REPLICATES, compression="zstd") as file,
    ):
        for first in range(0, len(areas), step):
            ids = areas[leaf].slice(first, step).combine_chunks()
            counts, entries = _read_leaves(job.replicates, Part(name, job.part.rows[first : first + step]))
            file.write_table(entries.set_column(0, "geoid", ids.take(entries["geoid"])).cast(REPLICATES))
            batches.append(_tables(job.margins, leaf, ids, counts))
            errors.append(_errors(job.margins, counts))
            sums.add(counts, first)
    for table in batches[0][0]:
        intervals = pa.concat_tables(tables[table] for tables, _ in batches).combine_chunks()
        write_file(intervals, job.release.intervals(table) / name, write_statistics=["level", "geoid"])
    sums.write(job.sums / name)
    return [widths for _, widths in batches], np.sum(errors, axis=0)


def _read_leaves(replicates: list[Replicate], part: Part) -> tuple[Sparse, pa.Table]:
    """The leaves' counts as `_tables` takes them, and their rows of `replicates`."""
    original = replicates[0].original
    specification, tree = original.specification, original.tree
    depth, leaves = specification.hierarchy.leaf_depth, tree.leaves_of(part.rows)
    units = np.zeros((len(leaves), specification.persons.types), np.int64)
    if len(on_spine := leaves[leaves >= 0]):
        units[leaves >= 0] = tree.units(depth, range(on_spine.min(), on_spine.max() + 1))[on_spine - on_spine.min()]
    universes = specification.counted
    blocks = [sp.csr_array(units), *(leaf_counts(original.solution, u, part) for u in universes)]
    rows = []
    for replicate in replicates:
        truths = [leaf_counts(replicate.stand_in(u, depth), u, part) for u in universes]
        found = [leaf_counts(replicate.estimation.solution, u, part) for u in universes]
        blocks += truths + found
        rows += [
            _entries(specification, replicate.number, *each) for each in zip(universes, truths, found, strict=True)
        ]
    entries = pa.concat_tables(rows).sort_by([(key, "ascending") for key in REPLICATES.names[:4]])
    return sp.hstack(blocks, format="csr"), entries


def _errors(margins: MarginsOfError, counts: Sparse) -> Ints:
    return margins.errors(counts[:, margins.specification.persons.types + margins.cells :])


def _entries(specification: Specification, number: int, universe: Universe, truth: Sparse, found: Sparse) -> pa.Table:
    """One replicate's cells that are not zero on both sides, with each leaf's row in place of its id.

    Only the marginals of tables that are published for the smallest areas are kept.
    """
    kept = np.zeros(universe.width, bool)
    for table in specification.tables_at(specification.hierarchy.smallest):
        kept[table.marginal.span] |= table.universe == universe.name
    either = ((truth + found) @ sp.diags_array(kept, dtype=np.int64)).tocoo()
    stand_in = np.asarray(truth[either.row, either.col] if either.nnz else [], np.int64)
    same = [pa.repeat(value, either.nnz) for value in (universe.name, number)]
    return pa.table(
        [either.row.astype(np.int64), same[0], either.col.astype(np.int32), same[1], stand_in, either.data - stand_in],
        REPLICATES.names,
    )


def _tables(margins: MarginsOfError, level: str, ids: pa.Array, counts: Sparse) -> tuple[dict[str, pa.Table], Widths]:
    """`counts` is areas by units, published cells, and then the replicates' cells."""
    specification, types = margins.specification, margins.specification.persons.types
    units, published = counts[:, :types].toarray(), (counts[:, types : types + margins.cells] @ margins.lines).toarray()
    low, high = margins.bounds(published, units, counts[:, types + margins.cells :])
    tables, start, inhabitable = {}, 0, units.any(axis=1)
    widths: Widths = defaultdict(lambda: np.array([inhabitable.sum(), 0, 0, 0, 0]))
    for table in specification.tables:
        lines = slice(start, start := start + len(table.lines))
        if table not in specification.tables_at(level):
            continue
        ends = np.stack([low[:, lines].T, high[:, lines].T], axis=1).reshape(-1, len(ids))
        tables[table.name] = pa.table([pa.repeat(level, len(ids)), ids, *ends], schema=interval_schema(table))
        width, allowed = high[:, lines] - low[:, lines], specification.universe(table.universe).allowed
        total = np.array([allowed[line.cells].sum() == allowed[table.marginal.span].sum() for line in table.lines])
        totals, cells = width[inhabitable][:, total], width[(published[:, lines] > 0) & ~total]
        widths[level, table.universe] += [0, totals.size, totals.sum(), cells.size, cells.sum()]
    for derived in specification.derived_at(level):
        tables[derived.name] = derived_intervals(margins, derived, level, ids, counts[:, types:])
    return tables, dict(widths)


def _mean_widths(batches: list[Widths], order: list[str]) -> list[dict[str, Any]]:
    levels = []
    for level, universe in sorted({key for batch in batches for key in batch}, key=lambda k: (k[1], order.index(k[0]))):
        sums = np.sum([batch[level, universe] for batch in batches if (level, universe) in batch], axis=0).tolist()
        total, cell = (round(width / count / 2, 3) if count else None for count, width in (sums[1:3], sums[3:]))
        levels.append(
            {"level": level, "universe": universe, "areas": sums[0], "total_half_width": total, "cell_half_width": cell}
        )
    return levels


def _mean_errors(specification: Specification, errors: dict[str, Any]) -> list[dict[str, Any]]:
    """`errors` has each level's sums, as `MarginsOfError.errors` gives them."""
    subjects = [(table.universe, table) for table in specification.tables]
    totals = [(universe.name, None) for universe in specification.counted]
    return [
        {"level": level, "universe": universe, "table": table and table.name, "error": round(error / max(count, 1), 3)}
        for level, sums in errors.items()
        for (universe, table), (count, error) in zip([*subjects, *totals], sums.tolist(), strict=True)
        if table is None or table in specification.tables_at(level)
    ]


def derived_schema(table: Derived) -> pa.Schema:
    ends = [(f"{column}_{end}", pa.float64()) for column in table.columns for end in ("low", "high")]
    return pa.schema([("level", pa.string()), ("geoid", pa.string()), *ends])


def derived_intervals(margins: MarginsOfError, table: Derived, level: str, ids: pa.Array, cells: Sparse) -> pa.Table:
    """`cells` is areas by the published cells, and then by each replicate's stand-in and estimated cells."""
    ends = np.stack([end.T for end in _bounds(margins, table, cells.tocsc())], axis=1).reshape(-1, len(ids))
    columns = [pa.array(end, from_pandas=True) for end in ends]
    return pa.table([pa.repeat(level, len(ids)), ids, *columns], schema=derived_schema(table))


def _bounds(margins: MarginsOfError, table: Derived, cells: Sparse) -> tuple[Floats, Floats]:
    """The ends of a statistic's intervals, found as `MarginsOfError.bounds` finds those of a count.

    A replicate in which a share is 0 or 100 on both sides says nothing of its error, so a few records that were
    missed count in its place. A share moves by whole records, so its interval reaches half a record further.
    """
    width = next(iter(table.sources.values())).shape[1]
    weights = margins.lines @ sp.vstack(
        [table.sources.get(source, sp.csr_array((len(source.lines), width))) for source in margins.specification.tables]
    )
    sums = ((cells[:, at : at + margins.cells] @ weights).toarray() for at in range(0, cells.shape[1], margins.cells))
    published = table.published(next(sums))
    squares, seen, gaps, usable = np.zeros((4, *published.values.shape))
    for stand_in, estimate in zip(sums, sums, strict=True):
        truth, found = table.raw(stand_in).values, table.raw(estimate).values
        silent = (truth == found) & np.isin(truth, table.statistic.limits) & (table.measure == "share")
        squares += np.nan_to_num((found - truth) ** 2)
        seen += np.isfinite(found - truth) & ~silent
        gaps += np.nan_to_num((truth - published.values) ** 2)
        usable += np.isfinite(truth)
    unseen = (1 - seen / margins.replicates) * (table.measure == "share")
    record = 100 * (table.measure == "share") / np.maximum(published.base, 1)
    missed = margins.missed[table.universe] * record
    with np.errstate(invalid="ignore"):  # where no replicate has the statistic, it has no interval
        spread = np.sqrt(np.maximum((squares + unseen * missed**2) / (seen + unseen), gaps / np.maximum(usable, 1)))
    half = standard_errors_in(margins.replicates) * spread + (spread > 0) * record / 2
    half = np.ceil((half * 10**DECIMALS).round(6)) / 10**DECIMALS
    low, high = (np.clip(published.values + way * half, *table.statistic.limits).round(DECIMALS) for way in (-1, 1))
    return low, high
