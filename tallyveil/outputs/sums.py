"""Add up a matrix of leaves for every larger area, a part at a time, and read the sums back a level at a time."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from tallyveil import sql
from tallyveil.geography.public import PublicFolder
from tallyveil.runtime.arrays import Ints, Sparse, sum_rows
from tallyveil.runtime.parquet import write_file


def groupings(areas: pa.Table) -> Iterator[tuple[int, str, pa.Array, Ints]]:
    """For each level and kind of area: its number and name, its ids here, and each leaf's (-1: none)."""
    for number, name in enumerate(areas.column_names):
        coded = areas[name].combine_chunks().dictionary_encode()
        yield number, name, coded.dictionary, pc.fill_null(coded.indices, -1).to_numpy().astype(np.int64)


class PartSums:
    """The sums over one part of the list of areas."""

    def __init__(self, areas: pa.Table, leaf: str) -> None:
        self._groupings = [(number, ids, group) for number, level, ids, group in groupings(areas) if level != leaf]
        self._sums: dict[int, Sparse] = {}

    def add(self, counts: Sparse, first: int = 0) -> None:
        """`counts` has a row for each of the part's leaves from `first` on."""
        for number, ids, group in self._groupings:
            summed = sum_rows(counts, group[first : first + counts.shape[0]], len(ids))
            self._sums[number] = self._sums[number] + summed if number in self._sums else summed

    def write(self, path: Path) -> None:
        sums = []
        for (number, ids, _), summed in zip(self._groupings, self._sums.values(), strict=True):
            lists = [pa.ListArray.from_arrays(summed.indptr, a.astype(np.int64)) for a in (summed.indices, summed.data)]
            sums.append(pa.table([pa.repeat(number, len(ids)), ids, *lists], ["grouping", "geoid", "cells", "counts"]))
        write_file(pa.concat_tables(sums), path)


def read_sums(
    listing: PublicFolder, leaf: str, folder: Path, width: int, rows: int
) -> Iterator[tuple[str, pa.Array, Sparse]]:
    """Batches of at most `rows` areas, each with its level and ids. `folder` has the sums under the parts' names."""
    with sql.connect(folder.parent) as database:
        for number, level in enumerate(listing.groupings):
            if level == leaf:
                continue
            text = sql.query("summary_cells", sums=[folder / path.name for path in listing.paths], grouping=number)
            for batch in database.sql(text).to_arrow_reader(rows):
                cells = batch["cells"]
                where = pc.list_parent_indices(cells).to_numpy(), cells.flatten().to_numpy()
                counts = sp.csr_array((batch["counts"].flatten().to_numpy(), where), shape=(len(cells), width))
                yield level, batch["geoid"], counts
