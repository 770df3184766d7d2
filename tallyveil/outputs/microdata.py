"""Records, one row each, in the input's columns and codes."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tallyveil.geography.public import geography_columns
from tallyveil.runtime.atomic import atomic_file
from tallyveil.spec.cells import Records
from tallyveil.spec.domain import Axis
from tallyveil.spec.hierarchy import Hierarchy
from tallyveil.spec.households import home_of
from tallyveil.spec.specification import Specification
from tallyveil.spec.universe import Universe

ROWS_PER_GROUP = 1 << 20
# The households of part p have the ids from p times this, plus 1.
IDS_PER_PART = 10**9


def record_axes(universe: Universe) -> list[Axis]:
    """The axes that have a column, each recode just before its attribute. An age is never headed as a date of birth."""
    domain = universe.domain
    axes = (replace(a, column=a.name) if a.births else a for a in domain.recodes + domain.attributes if a.column)
    return sorted(axes, key=lambda a: domain.position(a.name))


def id_columns(specification: Specification, universe: Universe) -> list[str]:
    """The household's id, for the universes whose records have one."""
    linked = universe in (specification.persons, specification.households)
    return [specification.linkage.id] if specification.linkage and linked else []


def household_ids(
    specification: Specification, records: Mapping[str, Records], part: int
) -> dict[str, dict[str, pa.Array]]:
    """The published ids of households, by universe and column.

    They number a part's households in order, and so say nothing of the input's ids.
    """
    if not specification.linkage:
        return {}
    home, count = home_of(records["persons"], records["households"]), len(records["households"].area)
    ids, column = pa.array(part * IDS_PER_PART + 1 + np.arange(count)).cast(pa.string()), specification.linkage.id
    return {"persons": {column: ids.take(pa.array(home, mask=home < 0))}, "households": {column: ids}}


def write_microdata(
    hierarchy: Hierarchy, universe: Universe, areas: pa.Table, records: Records, path: Path, ids: Mapping[str, pa.Array]
) -> None:
    """The records are made from public values, so their order says nothing of the input's."""
    columns = {}
    for name, values in geography_columns(hierarchy, areas).items():
        coded = values.dictionary_encode()
        columns[name] = (coded.indices.to_numpy()[records.area], coded.dictionary)
    for axis in record_axes(universe):
        codes = np.array(axis.group, np.int32)[records.values[:, universe.domain.position(axis.name)]]
        columns[str(axis.column)] = (codes, pa.array(axis.values))
    schema = pa.schema([(name, pa.dictionary(pa.int32(), pa.string())) for name in columns])
    for name in ids:
        schema = schema.append(pa.field(name, pa.string()))
    ends = np.cumsum(records.counts)
    with (
        atomic_file(path) as partial,
        pq.ParquetWriter(partial, schema, compression="zstd", store_schema=False, write_statistics=False) as writer,
    ):
        for start in range(0, int(records.counts.sum()), ROWS_PER_GROUP):
            repeats = np.diff(np.clip(ends, start, start + ROWS_PER_GROUP), prepend=start).astype(np.int64)
            arrays = [
                pa.DictionaryArray.from_arrays(np.repeat(indices, repeats), texts, safe=False)
                for indices, texts in columns.values()
            ]
            arrays += [column.slice(start, ROWS_PER_GROUP) for column in ids.values()]
            writer.write_table(pa.table(arrays, schema=schema))
