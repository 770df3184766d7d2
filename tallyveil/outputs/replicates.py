"""Write `replicates`: each leaf's stand-in and estimated cells in every rerun."""

from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import scipy.sparse as sp

from tallyveil.engines.replicates import Replicate
from tallyveil.geography.public import VALUES_PER_PART, Part
from tallyveil.outputs.layout import ReleaseFolder
from tallyveil.outputs.tables import leaf_counts
from tallyveil.runtime.atomic import atomic_file
from tallyveil.runtime.parquet import read_file
from tallyveil.runtime.workers import Workers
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


def write_replicates(replicates: list[Replicate], release: ReleaseFolder, workers: Workers) -> None:
    workers.all("write replicates", partial(_write_part, replicates, release), release.parts)


def _write_part(replicates: list[Replicate], release: ReleaseFolder, part: Part) -> None:
    """Fewer leaves are held at once with more replicates, so that memory does not grow with those."""
    specification = replicates[0].original.specification
    leaf, lines = specification.hierarchy.leaf, sum(len(table.lines) for table in specification.tables)
    ids, step = (
        read_file(release.areas / part.name, [leaf])[leaf],
        max(VALUES_PER_PART // (lines * len(replicates)), 100),
    )
    with (
        atomic_file(release.replicates / part.name) as path,
        pq.ParquetWriter(path, REPLICATES, compression="zstd") as file,
    ):
        for first in range(0, len(ids), step):
            some = Part(part.name, part.rows[first : first + step])
            rows = [
                _entries(replicate, universe, some) for replicate in replicates for universe in specification.counted
            ]
            entries = pa.concat_tables(rows).sort_by([(key, "ascending") for key in REPLICATES.names[:4]])
            file.write_table(entries.set_column(0, "geoid", ids.slice(first).take(entries["geoid"])).cast(REPLICATES))


def _entries(replicate: Replicate, universe: Universe, part: Part) -> pa.Table:
    """One replicate's cells that are not zero on both sides, with each leaf's row in place of its id.

    Only the marginals of tables that are published for the smallest areas are kept.
    """
    specification, kept = replicate.original.specification, np.zeros(universe.width, bool)
    truth = leaf_counts(replicate.stand_in(universe, specification.hierarchy.leaf_depth), universe, part)
    for table in specification.tables_at(specification.hierarchy.smallest):
        kept[table.marginal.span] |= table.universe == universe.name
    either = (
        (truth + leaf_counts(replicate.estimation.solution, universe, part)) @ sp.diags_array(kept, dtype=np.int64)
    ).tocoo()
    stand_in = np.asarray(truth[either.row, either.col] if either.nnz else [], np.int64)
    same = [pa.repeat(value, either.nnz) for value in (universe.name, replicate.number)]
    return pa.table(
        [either.row.astype(np.int64), same[0], either.col.astype(np.int32), same[1], stand_in, either.data - stand_in],
        REPLICATES.names,
    )
