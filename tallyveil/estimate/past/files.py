"""A release's folder `accumulated`: for each universe and partition, what all periods so far say of every query.

A file has a row for each area. Each block has two columns of lists, its values and their variances, which are empty
where an area lacks the block. The first column's metadata names its cells, so a file is read without a specification.
"""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tallyveil.estimate.past.blocks import UNKNOWN, Block, Estimated, Side, Sides, best_match
from tallyveil.runtime.arrays import coarsened
from tallyveil.runtime.parquet import read_file, write_file

ACCUMULATED, AXES, VARIANCE = "accumulated", b"axes", " variance"
# A value is rounded to a power of two that is at most 1, and at most this share of its standard deviation. That adds
# under 0.5% to its variance, and lets the files compress.
GRAIN = 1 / 4


def write_blocks(path: Path, ids: pa.Array, blocks: Sequence[Block]) -> None:
    fields, columns = [pa.field("geoid", pa.string())], [ids]
    for block in blocks:
        values, variances = block.estimated
        starts = (np.searchsorted(block.areas, np.arange(len(ids) + 1)) * values.shape[1]).astype(np.int32)
        grain = np.ldexp(0.5, np.frexp(np.clip(GRAIN * np.sqrt(variances), 1e-2, 1))[1])
        lists = [np.rint(values / grain) * grain + 0.0, coarsened(variances)]
        columns += [pa.ListArray.from_arrays(starts, each.ravel()) for each in lists]
        fields.append(pa.field(f"query {block.name}", columns[-2].type, metadata={AXES: json.dumps(block.sides)}))
        fields.append(pa.field(fields[-1].name + VARIANCE, columns[-1].type))
    write_file(pa.table(columns, schema=pa.schema(fields)), path, write_statistics=False)


def read_blocks(paths: Sequence[Path], ids: pa.Array, blocks: Sequence[Block]) -> list[Estimated]:
    """What the files have for the areas and cells of each block. The rest has the variance UNKNOWN."""
    shapes = [block.estimated.values.shape for block in blocks]
    found = [Estimated(np.zeros(shape), np.full(shape, UNKNOWN)) for shape in shapes]
    for path in paths:
        rows = read_file(path)
        row_of = pc.index_in(ids, rows["geoid"].combine_chunks()).fill_null(-1).to_numpy()
        stored = blocks_in(rows.schema)
        for block, (values, variances) in zip(blocks, found, strict=True):
            if match := best_match(block.sides, tuple(stored.values())):
                name = list(stored)[match.number]
                lists = [rows[column].combine_chunks() for column in (name, name + VARIANCE)]
                has = np.append(lists[0].value_lengths().to_numpy() > 0, False)
                here = has[row_of[block.areas]]
                some = (np.cumsum(has) - 1)[row_of[block.areas[here]]]
                old = [each.flatten().to_numpy().reshape(-1, match.matrix.shape[0])[some] for each in lists]
                values[here] = old[0] @ match.matrix
                variances[here] = np.where(match.given, old[1] @ match.matrix, UNKNOWN)
    return found


def blocks_in(schema: pa.Schema) -> dict[str, Sides]:
    """Each block's column of values, and its sides."""
    described = {field.name: json.loads(field.metadata[AXES]) for field in schema if AXES in (field.metadata or {})}
    return {
        name: tuple(Side(attribute, tuple(map(tuple, groups)), complete) for attribute, groups, complete in sides)
        for name, sides in described.items()
    }


def ids_in(path: Path) -> pa.Array:
    return pq.read_table(path, columns=["geoid"])["geoid"].combine_chunks()
