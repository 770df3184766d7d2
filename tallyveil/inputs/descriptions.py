"""The areas' names and boundaries. They are published as they are, so which areas have one must show nothing."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from tallyveil.findings import Finding, Stop, Tell
from tallyveil.geography.public import NAMES, PublicFolder
from tallyveil.inputs.boundaries import read_boundaries
from tallyveil.inputs.names import read_names
from tallyveil.readers import Source
from tallyveil.runtime.parquet import read_file
from tallyveil.spec.hierarchy import Hierarchy


def read_description(
    kind: str,
    source: Source,
    hierarchy: Hierarchy,
    geography: PublicFolder,
    scratch: Path,
    tell: Tell,
    encoding: str | None = None,
) -> pa.Table:
    """The rows of the release's file of that kind."""
    if kind == NAMES:
        return read_names(source, hierarchy, geography, scratch, tell, encoding)
    return read_boundaries(source, hierarchy, geography, tell)


def inhabited_only(
    kind: str, rows: pa.Table, geography: PublicFolder, people: pa.Table | None, doubts: Mapping[str, float]
) -> Iterator[Finding]:
    """Find rows that would show where nobody lives: most people are in their areas, and most other areas are empty.

    `people` has the number `n` in each `leaf`. An area may be empty if it has no more than its level's `doubts`,
    which come in the order of the levels. One of another kind may be if all its leaves may.
    """
    areas, leaf = pa.concat_tables(map(read_file, geography.paths)), [*doubts][-1]
    counts = pa.repeat(0, len(areas))
    if people:
        counts = people["n"].take(pc.index_in(areas[leaf], people["leaf"].combine_chunks())).fill_null(0)
    for level in rows["level"].unique().to_pylist():
        leaves = pa.table({"id": areas[level], "n": counts}).drop_null()
        totals = leaves.group_by("id").aggregate([("n", "sum"), ("n", "max")])
        listed = rows.filter(pc.equal(rows["level"], level))["geoid"].combine_chunks()
        named = pc.is_in(totals["id"], listed).to_numpy()
        held = totals["n_sum"].to_numpy()
        empty = held <= doubts[level] if level in doubts else totals["n_max"].to_numpy() <= doubts[leaf]
        if not named.all() and 2 * held[named].sum() >= held.sum() and empty[~named].mean() >= 0.5:
            yield Finding(
                Stop.names_of_inhabited_areas if kind == NAMES else Stop.boundaries_of_inhabited_areas,
                f"The areas of {level} that have no {kind} may be just those where nobody lives, as when {kind} are "
                "taken from the records. That would be published with no noise. Give a public file of every area.",
            )
