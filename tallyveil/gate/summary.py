"""Count the breaches in the rows of the areas above the leaves, and hold those rows against the leaves' sums."""

from itertools import zip_longest
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import scipy.sparse as sp

from tallyveil import sql
from tallyveil.gate.counts import EXAMPLES, Breaches, check_lines, positions, read_lines
from tallyveil.geography.public import VALUES_PER_PART
from tallyveil.outputs.layout import KEYS, SUMMARY, ReleaseFolder
from tallyveil.runtime.arrays import Sparse, sum_rows
from tallyveil.runtime.parquet import read_file, read_rows
from tallyveil.spec.specification import Specification


class LeafSums:
    """What `inspect_part` left at the `paths`, for the areas that have these `keys`."""

    def __init__(self, paths: list[Path], keys: pa.Table, width: int) -> None:
        listed = [read_file(path, KEYS) for path in paths]
        rows = positions(_joined(pa.concat_tables(listed)), _joined(keys).combine_chunks())
        self._rows = dict(zip(paths, np.split(rows, np.cumsum([*map(len, listed)])[:-1]), strict=True))
        self._width = width

    def lines(self, areas: range) -> Sparse:
        """Some of the areas, by the lines of all tables."""
        pieces, places = [sp.csr_array((0, self._width), dtype=np.int64)], [np.zeros(0, np.int64)]
        for path, rows in self._rows.items():
            if len(own := np.flatnonzero((areas.start <= rows) & (rows < areas.stop))):
                stored = read_rows(path, range(own[0], own[-1] + 1)).take(own - own[0])
                lines, values = stored["lines"].combine_chunks(), stored["values"].combine_chunks()
                arrays = values.values.to_numpy(), lines.values.to_numpy(), lines.offsets.to_numpy()
                pieces.append(sp.csr_array(arrays, (len(own), self._width)))
                places.append(rows[own] - areas.start)
        return sum_rows(sp.vstack(pieces, format="csr"), np.concatenate(places), len(areas))


def _joined(keys: pa.Table) -> pa.ChunkedArray:
    return pc.binary_join_element_wise(*(column.cast(pa.string()) for column in keys.columns), "\0")


def inspect_summary(job: tuple[Specification, ReleaseFolder, Path]) -> Breaches:
    specification, release, scratch = job
    tables, hierarchy, breaches = specification.tables, specification.hierarchy, Breaches()
    width = sum(len(table.lines) for table in tables)
    files = [pq.ParquetFile(release.tables(table.name) / SUMMARY, pre_buffer=False) for table in tables]
    readers = [file.iter_batches(max(VALUES_PER_PART // width, 100)) for file in files]
    keys = [file.read(KEYS) for file in files]
    # Levels come from the root down, so a table that stops above the leaves has the first rows of the longest.
    longest = max(keys, key=len)
    due = {level: specification.tables_at(level) for level in longest["level"].unique().to_pylist()}
    expected = [
        pc.is_in(longest["level"], pa.array([level for level in due if table in due[level]], pa.string()))
        for table in tables
    ]
    aligned = all(
        key.equals(longest.filter(rows)) and key.equals(longest[: len(key)])
        for key, rows in zip(keys, expected, strict=True)
    )
    breaches.add("missing_areas", not aligned, [f"the tables' {SUMMARY} do not list the same areas"])
    paths = [scratch / path.name for path in release.paths]
    sums, done = LeafSums(paths, longest, width), 0
    for batches in zip_longest(*readers) if aligned else ():
        levels, ids = max((batch for batch in batches if batch is not None), key=len).select(KEYS).columns
        blocks = []
        for batch, table in zip(batches, tables, strict=True):
            blocks.append(
                sp.csr_array((0, 0), dtype=int)
                if batch is None
                else read_lines(batch, table.columns, breaches, table.name)
            )
            blocks[-1].resize(len(ids), len(table.lines))
        lines, places = sp.hstack(blocks, format="csr"), pc.binary_join_element_wise(levels, ids, " ")
        for level in levels.unique().to_pylist():
            rows = np.flatnonzero(pc.equal(levels, level).fill_null(False))
            check_lines(specification, level, lines[rows], "area", places.take(rows), breaches)
        apart = lines - sums.lines(range(done, done := done + len(ids)))
        breaches.flag("levels_agree", np.diff(apart.indptr) > 0, "area", places)
    exact = specification.persons.invariant_depth
    text = sql.query(
        "gate_summary",
        sums=paths,
        totals=release.totals,
        leaf=hierarchy.leaf,
        levels=[level for level in release.groupings if specification.tables_at(level)],
        exact="" if exact is None else hierarchy.names[exact],
        examples=EXAMPLES,
    )
    with sql.connect(scratch) as database:
        database.register("published", longest[:done])
        for rule, count, places in database.execute(text).fetchall():
            breaches.add(rule, count, places)
    return breaches
