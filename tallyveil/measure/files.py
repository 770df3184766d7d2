"""The noisy measurements as files: one for each universe, level and partition. They are public."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tallyveil.geography.tree import Partition, Tree
from tallyveil.runtime.arrays import Bools, Floats, Ints
from tallyveil.spec.budget import Query
from tallyveil.spec.specification import Specification
from tallyveil.spec.universe import Universe

SCHEMA = pa.schema(
    [
        *((name, pa.string()) for name in ("universe", "level", "geoid", "query", "mechanism")),
        ("variance", pa.float64()),
        ("values", pa.list_(pa.field("element", pa.int64(), nullable=False))),
    ]
)
VALUES_AT_ONCE = 1 << 16


@dataclass(frozen=True, eq=False)
class Answers:
    """One query's noisy answers in the areas of a partition that measure it: those of area i start at `starts[i]`."""

    query: str
    variance: Floats
    values: Ints
    starts: Ints


def file_name(universe: Universe, partition: Partition) -> str:
    return f"{universe.name}-{partition.depth:02}-{partition.number:05}.parquet"


def measuring(universe: Universe, depth: int, chains: Ints) -> dict[Query, Bools]:
    """Each query that some of these areas measure, and which of them do. `chains` is from `Tree.chains`."""
    areas: dict[Query, Bools] = {}
    for chain in np.unique(chains[chains > 0]).tolist():
        for query, _ in universe.budget.spending(depth, chain) if universe.budget else ():
            areas[query] = areas.get(query, False) | (chains == chain)
    return areas


def measured_partitions(specification: Specification, tree: Tree, depth: int) -> list[tuple[Universe, Partition]]:
    """The files that one level has. A partition of only children has none."""
    chains = [(partition, tree.chains(depth, partition.areas)) for partition in tree.partitions(depth)]
    return [(u, partition) for u in specification.universes for partition, of in chains if measuring(u, depth, of)]


def planned_files(specification: Specification, tree: Tree) -> set[str]:
    """The name of every file that a release has once it is fully measured."""
    depths = range(len(specification.hierarchy.names))
    return {file_name(*file) for depth in depths for file in measured_partitions(specification, tree, depth)}


def write_answers(
    path: Path,
    universe: str,
    level: str,
    mechanism: str,
    answers: Iterable[tuple[pa.Array, Answers]],
    metadata: Mapping[bytes, bytes] | None = None,
) -> None:
    """Write a row group for each query, from its areas' ids and their answers."""
    texts, schema = SCHEMA.names[:5], pa.schema(SCHEMA, metadata)
    with pq.ParquetWriter(path, schema, compression="zstd", write_statistics=texts, write_batch_size=1 << 15) as writer:
        for ids, answer in answers:
            same = [pa.repeat(text, len(ids)) for text in (universe, level, answer.query, mechanism)]
            values = pa.ListArray.from_arrays(answer.starts.astype(np.int32), answer.values, SCHEMA.types[-1])
            table = pa.table([*same[:2], ids, *same[2:], answer.variance, values], schema=SCHEMA)
            # Whole: the bytes depend on how a table is cut, and the estimation's seed depends on the bytes.
            writer.write_table(table, row_group_size=len(ids))


def stream_answers(path: Path) -> Iterator[Answers]:
    """Each query's answers in turn, for a few areas at a time. Pieces that fit the cache are decoded faster."""
    with pq.ParquetFile(path, read_dictionary=["query"]) as file:
        for number in range(file.num_row_groups):
            group, head = file.metadata.row_group(number), file.read_row_group(number, ["query", "variance"], False)
            rows = max(VALUES_AT_ONCE * group.num_rows // group.column(SCHEMA.names.index("values")).num_values, 1)
            query, variance, done = head["query"][0].as_py(), head["variance"].to_numpy(), 0
            for batch in file.iter_batches(rows, [number], ["values"], use_threads=False):
                areas, lists = slice(done, done := done + len(batch)), batch["values"]
                yield Answers(query, variance[areas], lists.values.to_numpy(), lists.offsets.to_numpy())


def read_answers(path: Path) -> dict[str, Answers]:
    answers = {}
    for query, pieces in groupby(stream_answers(path), lambda piece: piece.query):
        parts = [(piece.variance, piece.values, np.diff(piece.starts)) for piece in pieces]
        variance, values, lengths = map(np.concatenate, zip(*parts, strict=True))
        answers[query] = Answers(query, variance, values, np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)]))
    return answers
