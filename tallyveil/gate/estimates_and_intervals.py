"""Count the breaches of the rules on `estimates` and on margins of error, which older releases may lack."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tallyveil import sql
from tallyveil.gate.counts import EXAMPLES, Breaches
from tallyveil.geography.public import VALUES_PER_PART
from tallyveil.geography.tree import Partition
from tallyveil.margins.subjects import subject_of, subjects_of
from tallyveil.outputs.layout import KEYS, ReleaseFolder, derived_in, tables_in
from tallyveil.runtime.parquet import as_matrix, read_batches, read_file
from tallyveil.spec.derived import Derived
from tallyveil.spec.specification import Specification
from tallyveil.spec.statistics import Quantile

# The specification, the release, and the name that one file has in every table's folder.
FileJob = tuple[Specification, ReleaseFolder, str]
# The same two, a universe's name, and a partition of the spine.
ErrorsJob = tuple[Specification, ReleaseFolder, str, Partition]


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


def inspect_errors(job: ErrorsJob) -> Breaches:
    specification, release, universe, partition = job
    breaches, place = Breaches(), f"errors/{universe}/{partition.file_name}"
    rows, width = read_file(release.path / place), subjects_of(specification, universe).width(partition.depth)
    lists = [rows[name].combine_chunks() for name in ("bias", "variance")]
    sound = len(rows) == len(partition.areas) and all(
        (each.value_lengths().to_numpy() == width).all() for each in lists
    )
    bias, variance = (each.flatten().to_numpy(zero_copy_only=False) for each in lists)
    sound = sound and np.isfinite(bias).all() and np.isfinite(variance).all() and (variance >= 0).all()
    breaches.add("intervals", not sound, [f"{place} lacks some count's error"])
    return breaches


def inspect_intervals(job: FileJob) -> Breaches:
    specification, release, name = job
    breaches = Breaches()
    for table in tables_in(specification, "intervals", name):
        counted, subtotals = release.tables(table.name) / name, release.subtotals(table.name)
        keys = read_file(counted, KEYS)
        for folder in (release.intervals(table.name), *filter(Path.exists, [subtotals])):
            place = release.name_of(folder / name)
            if not read_file(folder / name, KEYS).equals(keys):
                breaches.add("intervals", 1, [f"{place} lists other areas than its table"])
                continue
            size = max(VALUES_PER_PART // (4 * len(table.lines)), 100)
            for rows, ends in zip(read_batches(counted, size), read_batches(folder / name, size), strict=True):
                counts, bounds = ([c.to_numpy(zero_copy_only=False) for c in of.columns[2:]] for of in (rows, ends))
                if folder == subtotals:
                    counts = list(subject_of(specification, table).subtotalling @ np.array(counts))
                broken = np.full(len(rows), any(bound.dtype.kind != "i" for bound in bounds))  # a null makes floats
                for count, low, high in zip(counts, bounds[::2], bounds[1::2], strict=True):
                    broken |= (low < 0) | (low > count) | (count > high)
                breaches.flag("intervals", broken, place, rows["geoid"])
    for derived in derived_in(specification, name):
        breaches.merge(_inspect_derived(derived, job))
    return breaches


def _inspect_derived(table: Derived, job: FileJob) -> Breaches:
    """An interval holds the value that the tables give, and a blank value has none. Only an open band takes an end."""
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
    outcome = table.published(np.sum(terms, axis=0))
    values, open_below, open_above = outcome.values, outcome.unbounded < 0, outcome.unbounded > 0
    if isinstance(table.statistic, Quantile):  # its interval can reach into an open band that its value is not in
        open_below |= table.statistic.sides[0] < 0
        open_above |= table.statistic.sides[-1] > 0
    low, high = as_matrix(ends.drop(KEYS)).reshape(*values.shape, 2).transpose(2, 0, 1)
    sound = ((low <= values) | np.isnan(low)) & ((values <= high) | np.isnan(high))
    sound &= (np.isnan(low) == np.isnan(high)) | np.where(np.isnan(low), open_below, open_above)
    breaches.flag("intervals", ~sound.all(axis=1), place, ends["geoid"])
    return breaches
