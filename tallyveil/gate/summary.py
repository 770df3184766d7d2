"""Count the breaches in the rows of the areas above the leaves, and hold those rows against the leaves' sums."""

from itertools import zip_longest
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import scipy.sparse as sp

from tallyveil import sql
from tallyveil.gate.counts import EXAMPLES, Breaches, as_entries, check_lines, read_lines
from tallyveil.geography.public import VALUES_PER_PART
from tallyveil.outputs.layout import KEYS, SUMMARY, ReleaseFolder
from tallyveil.spec.specification import Specification


def inspect_summary(job: tuple[Specification, ReleaseFolder, Path]) -> Breaches:
    specification, release, scratch = job
    tables, hierarchy, breaches = specification.tables, specification.hierarchy, Breaches()
    width = sum(len(table.lines) for table in tables)
    published: list[Path] = []
    files = [pq.ParquetFile(release.tables(table.name) / SUMMARY) for table in tables]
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
        published.append(scratch / f"published-{len(published)}.parquet")
        pq.write_table(as_entries(lines, levels, ids), published[-1])
    if not published:
        published.append(scratch / "published.parquet")
        nothing = pa.array([], pa.string())
        pq.write_table(as_entries(sp.csr_array((0, width), dtype=int), nothing, nothing), published[0])
    exact = specification.persons.invariant_depth
    text = sql.query(
        "gate_summary",
        sums=[scratch / path.name for path in release.paths],
        published=published,
        totals=release.totals,
        leaf=hierarchy.leaf,
        levels=[level for level in release.groupings if specification.tables_at(level)],
        exact="" if exact is None else hierarchy.names[exact],
        population=width,
        examples=EXAMPLES,
    )
    with sql.connect(scratch) as database:
        for rule, count, places in database.execute(text).fetchall():
            breaches.add(rule, count, places)
    return breaches
