"""Match the rows of a public file, of names or of boundaries, to the listed areas by their codes."""

from collections.abc import Collection, Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from tallyveil.geography.public import geography_columns
from tallyveil.inputs.codes import tidy_id
from tallyveil.inputs.spellings import spelling_keys
from tallyveil.readers import fold
from tallyveil.spec.hierarchy import NESTED_SEPARATOR, Hierarchy


def keys_of(codes: pa.Array | pa.ChunkedArray) -> pa.Array:
    """The codes without what their spellings may differ in, such as case and leading zeros."""
    chunks = codes.chunks if isinstance(codes, pa.ChunkedArray) else [codes]
    coded = (chunk.fill_null("").dictionary_encode() for chunk in chunks)
    keys = [spelling_keys(tidy_id(each.dictionary)).take(each.indices) for each in coded]
    return pa.chunked_array(keys, pa.string()).combine_chunks()


def codes_of(hierarchy: Hierarchy, areas: pa.Table, columns: Collection[str]) -> dict[str, pa.Array]:
    """What each leaf has in those of a file's `columns` by which it may place its rows."""
    codes = {fold(name): areas[name] for name in areas.column_names}
    for kind in areas.column_names[len(hierarchy.names) :]:  # under `area_within` an id is parent/code
        for level in reversed(hierarchy.names[1:-1]):
            pairs = areas.select([level, kind]).drop_null().group_by([level, kind]).aggregate([]).to_pydict()
            own = {
                id_: id_.removeprefix(parent + NESTED_SEPARATOR) for parent, id_ in zip(*pairs.values(), strict=True)
            }
            if own and all(id_ != code for id_, code in own.items()):
                codes[fold(kind)] = pa.array([*own.values()]).take(pc.index_in(areas[kind], pa.array([*own])))
                break
    if hierarchy.code:
        codes[fold(hierarchy.code)] = areas[hierarchy.smallest]
    if any(fold(name) in columns for name in hierarchy.columns):  # they are as large as the list itself
        codes |= {fold(name): column for name, column in geography_columns(hierarchy, areas).items()}
    return {name: keys_of(column) for name, column in codes.items() if name in columns}


def _joined(columns: Sequence[pa.Array], rows: int) -> pa.Array:
    return pc.binary_join_element_wise(*columns, "\0") if columns else pa.repeat("", rows)


def shared_columns(ids: pa.ChunkedArray, codes: Mapping[str, pa.Array]) -> list[str]:
    """Those of the leaves' `codes` that are the same throughout each area. `ids` has each leaf's area, or null."""
    return [name for name in codes if _distinct(ids, ids, codes[name]) == _distinct(ids, ids)]


def matched(ids: pa.ChunkedArray, codes: Mapping[str, pa.Array], rows: pa.Table) -> pa.Array | None:
    """Each row's area by these columns, or null. It is None if the columns do not tell the areas apart."""
    known = _joined([*codes.values()], len(ids))
    if _distinct(ids, known) < _distinct(ids, known, ids):
        return None
    written, listed = _joined([rows[name].combine_chunks() for name in codes], len(rows)), ids.is_valid()
    return ids.filter(listed).combine_chunks().take(pc.index_in(written, pc.filter(known, listed.combine_chunks())))


def _distinct(ids: pa.ChunkedArray, *columns: pa.Array) -> int:
    """How many combinations the columns have, among the leaves that are in an area."""
    return len(pc.filter(_joined(columns, len(ids)), ids.is_valid()).unique())
