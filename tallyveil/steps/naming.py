"""Names or boundaries for a release that is published already. Only its own counts can show where nobody lives."""

import math
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa

from tallyveil.errors import ConfigError
from tallyveil.findings import Finding, Note, Tell, unaccepted
from tallyveil.inputs.descriptions import inhabited_only, read_description
from tallyveil.published.opening import Published
from tallyveil.published.records import read_records
from tallyveil.runtime.parquet import read_file
from tallyveil.spec.specification import Specification

# An area may be empty if it is published with no more people than this many standard deviations of its noise.
DEVIATIONS = 3


def description_for(release: Published, kind: str, source: Path, tell: Tell) -> pa.Table:
    specification, found = release.manifest.specification, list[Finding]()
    with tempfile.TemporaryDirectory() as scratch:
        rows = read_description(kind, source, specification.hierarchy, release, Path(scratch), found.append)
        if any(finding.kind in (Note.names_incomplete, Note.boundaries_incomplete) for finding in found):
            levels, first = specification.hierarchy.names, specification.chain[0]
            doubts = {level: DEVIATIONS * _noise_of_a_total(first, depth) for depth, level in enumerate(levels)}
            found += inhabited_only(kind, rows, release, _people(release, Path(scratch)), doubts)
    if stops := unaccepted(found, release.manifest.accepted):
        error = ConfigError("\n".join([*map(str, stops), "Nothing was exported."]))
        error.findings = tuple(finding.kind.name for finding in stops)
        raise error
    for finding in found:
        if not finding.stops:
            tell(finding)
    return rows


def _people(release: Published, scratch: Path) -> pa.Table:
    hierarchy, persons, parts = release.manifest.specification.hierarchy, release.manifest.specification.persons, []
    for path in release.paths:
        areas = read_file(path)
        records = read_records(hierarchy, persons, release.microdata(persons.name) / path.name, areas, scratch)[0]
        parts.append(
            pa.table({"leaf": areas[hierarchy.leaf], "n": np.bincount(records.area, records.counts, len(areas))})
        )
    return pa.concat_tables(parts)


def _noise_of_a_total(specification: Specification, depth: int) -> float:
    """The standard deviation of an area's population, from the one query that gives it best."""
    persons = specification.persons
    if not persons.budget or (persons.invariant_depth is not None and depth <= persons.invariant_depth):
        return 0
    variances = [math.inf]
    for query, amount in persons.budget.spending(depth, 1):
        axes = [persons.domain.axes[name] for name in query.axes]
        if not any(-1 in axis.group for axis in axes):  # or it would leave some people out
            cells = math.prod(len(axis.values) for axis in axes)
            variances.append(cells * specification.noise(persons, query, amount).variance)
    return math.sqrt(min(variances))
