"""A release's folder `errors`: for each universe and partition of the spine, the errors of every subject's lines."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from tallyveil.geography.tree import Partition, partitions_of
from tallyveil.margins.ends import Errors
from tallyveil.margins.subjects import subjects_of
from tallyveil.runtime.arrays import coarsened
from tallyveil.runtime.parquet import read_file, write_file
from tallyveil.spec.specification import Specification

COLUMNS = ("geoid", "bias", "variance")


@dataclass(frozen=True)
class ErrorFiles:
    """`cuts` are the release's partitions, as `Tree.cuts`."""

    folder: Path
    cuts: list[list[int]]

    def path(self, universe: str, partition: Partition) -> Path:
        return self.folder / universe / partition.file_name

    def write(self, universe: str, partition: Partition, ids: pa.Array, errors: Errors) -> None:
        starts = np.arange(len(ids) + 1, dtype=np.int32) * errors.bias.shape[1]
        lists = [pa.ListArray.from_arrays(starts, coarsened(array).ravel()) for array in (errors.bias, errors.variance)]
        write_file(
            pa.table([ids, *lists], COLUMNS),
            self.path(universe, partition),
            write_statistics=False,
            use_dictionary=False,
            write_batch_size=1 << 16,
            use_byte_stream_split=[f"{name}.list.element" for name in COLUMNS[1:]],
        )

    def read(self, universe: str, depth: int, areas: range) -> Errors:
        partitions = partitions_of(self.cuts, depth, areas)
        rows = pa.concat_tables(read_file(self.path(universe, partition), COLUMNS[1:]) for partition in partitions)
        rows = rows.slice(areas.start - partitions[0].areas.start, len(areas))
        return Errors(*(each.combine_chunks().flatten().to_numpy().reshape(len(areas), -1) for each in rows.columns))


def assessed(specification: Specification, universe: str, cuts: list[list[int]]) -> list[Partition]:
    """The partitions that have a file."""
    depths = range(subjects_of(specification, universe).all[0].table.depth + 1)
    return [partition for depth in depths for partition in partitions_of(cuts, depth, range(cuts[depth][-1]))]
