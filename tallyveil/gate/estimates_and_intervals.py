"""Count the breaches of the rules on `estimates` and `intervals`, which only some releases have."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tallyveil import sql
from tallyveil.gate.counts import EXAMPLES, Breaches
from tallyveil.geography.public import VALUES_PER_PART
from tallyveil.outputs.layout import ReleaseFolder, derived_in, tables_in
from tallyveil.runtime.arrays import Bools
from tallyveil.runtime.parquet import as_matrix, read_file, read_rows
from tallyveil.spec.derived import Derived
from tallyveil.spec.specification import Specification

KEYS = ["level", "geoid"]
# The specification, the release, and the name that one file has in every table's folder.
FileJob = tuple[Specification, ReleaseFolder, str]


def estimate_names(release: ReleaseFolder) -> list[str]:
    digit = "[0-9]"
    return sorted({path.name for path in release.path.glob(f"estimates/*/level-{digit * 2}-{digit * 5}.parquet")})


def inspect_estimates(job: FileJob) -> Breaches:
    specification, release, name = job
    breaches, keys = Breaches(), None
    for table in tables_in(specification, "estimates", name):
        rows, place = read_file(release.estimates(table.name) / name), f"estimates/{table.name}/{name}"
        keys = rows.select(KEYS) if keys is None else keys
        breaches.add("estimates", not rows.select(KEYS).equals(keys), [f"{place} lists other areas"])
        broken = np.zeros(len(rows), bool)
        for column in table.columns:
            value, error = rows[column].to_numpy(), rows[f"{column}_se"].to_numpy()
            broken |= ~(np.isfinite(value) & np.isfinite(error) & (error >= 0))
        breaches.flag("estimates", broken, place, rows["geoid"])
    return breaches


def inspect_estimated_areas(job: tuple[Specification, ReleaseFolder, Path]) -> Breaches:
    specification, release, scratch = job
    deepest = max(specification.estimated_tables(), key=lambda table: table.depth)
    text = sql.query(
        "gate_estimates",
        estimates=sorted(release.estimates(deepest.name).iterdir()),
        spine=sorted(release.spine.iterdir()),
        levels=specification.hierarchy.names[: deepest.depth + 1],
        examples=EXAMPLES,
    )
    breaches = Breaches()
    with sql.connect(scratch) as database:
        breaches.add("estimates", *database.execute(text).fetchall()[0])
    return breaches


def inspect_intervals(job: FileJob) -> Breaches:
    specification, release, name = job
    breaches = Breaches()
    for table in tables_in(specification, "intervals", name):
        paths = [release.tables(table.name) / name, release.intervals(table.name) / name]
        place, step = f"intervals/{table.name}/{name}", max(VALUES_PER_PART // len(table.lines), 1)
        if not read_file(paths[0], KEYS).equals(read_file(paths[1], KEYS)):
            breaches.add("intervals", 1, [f"{place} lists other areas than its table"])
            continue
        count = pq.read_metadata(paths[0]).num_rows
        for start in range(0, count, step):
            counts, ends = (read_rows(path, range(start, min(start + step, count))) for path in paths)
            broken = np.zeros(len(counts), bool)
            for column in table.columns:
                broken |= ~_encloses(ends[f"{column}_low"], counts[column], ends[f"{column}_high"])
            breaches.flag("intervals", broken, place, counts["geoid"])
    for derived in derived_in(specification, name):
        breaches.merge(_inspect_derived(derived, job))
    return breaches


def _inspect_derived(table: Derived, job: FileJob) -> Breaches:
    """An interval holds the value that the tables give, and a blank value has none."""
    specification, release, name = job
    ends, place, breaches = (
        read_file(release.intervals(table.name) / name),
        f"intervals/{table.name}/{name}",
        Breaches(),
    )
    levels = pa.array([level for level in release.groupings if table in specification.derived_at(level)])
    terms = []
    for source, weights in table.sources.items():
        used = np.unique(weights.nonzero()[0])
        rows = read_file(release.tables(source.name) / name, [*KEYS, *(source.lines[line].column for line in used)])
        rows = rows.filter(pc.is_in(rows["level"], levels))
        if not rows.select(KEYS).equals(ends.select(KEYS)):
            breaches.add("intervals", 1, [f"{place} lists other areas than {source.name}"])
            return breaches
        terms.append(as_matrix(rows.drop(KEYS)) @ weights[used])
    values = table.published(np.sum(terms, axis=0)).values
    low, high = as_matrix(ends.drop(KEYS)).reshape(*values.shape, 2).transpose(2, 0, 1)
    sound = ((low <= values) & (values <= high)) | (np.isnan(low) & np.isnan(high))
    breaches.flag("intervals", ~sound.all(axis=1), place, ends["geoid"])
    return breaches


def _encloses(*columns: pa.ChunkedArray) -> Bools:
    low, count, high = (column.to_numpy() for column in columns)
    whole = low.dtype.kind == high.dtype.kind == "i"  # a null makes a column of floats
    enclosed: Bools = whole & (low >= 0) & (low <= count) & (count <= high)
    return enclosed
