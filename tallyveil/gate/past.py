"""The rules of a release that follows another: its copy of the period before, its changes, and what it accumulates."""

import json
import math
from itertools import chain

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tallyveil.estimate.past.files import ACCUMULATED, VARIANCE, blocks_in
from tallyveil.gate.counts import Breaches
from tallyveil.geography.tree import partitions_of
from tallyveil.outputs.changes import Periods, comparable
from tallyveil.outputs.layout import (
    CHANGES,
    KEYS,
    MANIFEST,
    PAST,
    SOLVING,
    SUMMARY,
    ReleaseFolder,
    change_columns,
    tables_in,
)
from tallyveil.published.carried import changed_in, of_past
from tallyveil.published.manifest import Manifest
from tallyveil.runtime.parquet import as_matrix, read_file
from tallyveil.spec.specification import Specification

PAST_CARRIED = "past_carried"


def past_digest(release: ReleaseFolder) -> str | None:
    """The hash of the manifest of the release that it follows, if any."""
    digest: str | None = json.loads((release.path / SOLVING).read_bytes()).get(PAST)
    return digest


def inspect_past(release: ReleaseFolder) -> Breaches:
    digest, breaches = past_digest(release), Breaches()
    changed = changed_in(release.past, of_past, digest) if digest else []
    breaches.add(PAST_CARRIED, len(changed), changed)
    return breaches


def periods_of(specification: Specification, release: ReleaseFolder) -> Periods:
    return Periods.of(specification, release, _earlier(release))


def _earlier(release: ReleaseFolder) -> Specification:
    return Manifest.model_validate_json((release.past.path / MANIFEST).read_bytes()).specification


def files_of_series(
    specification: Specification, release: ReleaseFolder, cuts: list[list[int]]
) -> dict[str, list[str]]:
    """The files of `changes` and `accumulated` that it should have, with their columns.

    The columns of `accumulated` are those that its files describe, as they depend on what each partition measures.
    """
    same, wanted = comparable(specification, _earlier(release)), {}
    for name in (*(path.name for path in release.paths), SUMMARY):
        for table in (table for table in tables_in(specification, "tables", name) if table in same):
            wanted[f"{CHANGES}/{table.name}/{name}"] = [*KEYS, *change_columns(table)]
    is_kept = ACCUMULATED in json.loads((release.path / SOLVING).read_bytes())["folders"]
    for universe in (each for each in specification.universes if each.budget and is_kept):
        depths = [depth for depth in range(len(cuts)) if universe.cells.measured(depth)]
        for partition in chain(*(partitions_of(cuts, depth, range(cuts[depth][-1])) for depth in depths)):
            path = release.path / ACCUMULATED / universe.name / partition.file_name
            blocks = blocks_in(pq.read_schema(path)) if path.exists() else ()
            wanted[release.name_of(path)] = ["geoid", *(name + ending for name in blocks for ending in ("", VARIANCE))]
    return wanted


def inspect_changes(job: tuple[Specification, Periods, str]) -> Breaches:
    """A change is blank just where the past lacks the area. Its interval is blank where either period has none."""
    (specification, periods, name), breaches = job, Breaches()
    for table in periods.tables_in(specification, name):
        rows, stated = (
            read_file(folder(table.name) / name) for folder in (periods.release.tables, periods.release.changes)
        )
        keys, place = rows.select(KEYS), f"{CHANGES}/{table.name}/{name}"
        if not stated.select(KEYS).equals(keys):
            breaches.add(CHANGES, 1, [f"{place} lists other areas than its table"])
            continue
        due = as_matrix(rows.drop(KEYS)) - periods.before(f"tables/{table.name}", name, keys, len(table.lines))
        change, low, high = np.moveaxis(as_matrix(stated.drop(KEYS)).reshape(*due.shape, 3), 2, 0)
        bounded = all(folder.intervals(table.name).exists() for folder in (periods.release, periods.past))
        held = (low <= change) & (change <= high) if bounded else np.isnan(low) & np.isnan(high)
        sound = np.where(np.isnan(due), np.isnan(change) & np.isnan(low) & np.isnan(high), (change == due) & held)
        breaches.flag(CHANGES, ~sound.all(axis=1), place, rows["geoid"])
    return breaches


def inspect_accumulated(job: tuple[ReleaseFolder, str]) -> Breaches:
    """The next period reads these, so each list must have a finite number for every cell, and no negative variance."""
    (release, name), breaches = job, Breaches()
    rows = read_file(release.path / name)
    for column, sides in blocks_in(rows.schema).items():
        values, variances = (rows[each].combine_chunks() for each in (column, column + VARIANCE))
        lengths, size = values.value_lengths().to_numpy(), math.prod(len(side.groups) for side in sides)
        finite = all(
            pc.all(pc.is_finite(each.flatten()), min_count=0, skip_nulls=False).as_py() for each in (values, variances)
        )
        alike = np.isin(lengths, [0, size]).all() and (lengths == variances.value_lengths().to_numpy()).all()
        sound = finite and alike and (variances.flatten().to_numpy() >= 0).all()
        breaches.add(ACCUMULATED, not sound, [f"{name}: {column}"])
    return breaches
