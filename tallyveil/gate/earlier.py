"""The copy that an extension carries of the release that it extends: read its records, and hold the counts to it."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from tallyveil import sql
from tallyveil.estimate.estimation import Estimation
from tallyveil.gate.counts import EXAMPLES, Breaches, positions
from tallyveil.outputs.layout import EARLIER, ReleaseFolder
from tallyveil.outputs.microdata import id_columns
from tallyveil.published.carried import changed_in, of_earlier
from tallyveil.published.records import read_records
from tallyveil.runtime.arrays import Ints
from tallyveil.runtime.parquet import read_file
from tallyveil.spec.cells import Cells, Records
from tallyveil.spec.specification import Specification
from tallyveil.spec.universe import Universe

EARLIER_COUNTS = "earlier_counts"


def inspect_earlier(job: tuple[Specification, ReleaseFolder, Path]) -> Breaches:
    specification, release, scratch = job
    stated, copy, breaches = specification.document.earlier, ReleaseFolder(release.path / EARLIER), Breaches()
    assert stated and specification.earlier
    if changed := changed_in(copy, of_earlier, stated.manifest_sha256):
        breaches.add(EARLIER_COUNTS, len(changed), changed)
        return breaches
    with sql.connect(scratch) as database:
        for table in specification.earlier.tables:
            before, now = (sorted(folder.tables(table.name).iterdir()) for folder in (copy, release))
            text = sql.query("gate_earlier", before=before, now=now, columns=table.columns, examples=EXAMPLES)
            count, places = database.execute(text).fetchall()[0]
            breaches.add(EARLIER_COUNTS, count, [f"{table.name} in {place}" for place in places or ()])
    return breaches


def store_records(release: ReleaseFolder, estimation: Estimation) -> None:
    """Make a release's microdata the solution of `estimation`, which has that release's specification."""
    specification, tree, leaf = estimation.specification, estimation.tree, estimation.specification.hierarchy.leaf
    ids = tree.ids(len(tree.cuts) - 1, range(tree.size(len(tree.cuts) - 1)))
    for universe in specification.universes:
        if estimation.solution.path(universe.name, tree.partitions(0)[0]).exists():
            continue
        parts = [
            _sorted(
                universe.cells,
                read_part(release, specification, universe, part, estimation.folder),
                positions(read_file(part, [leaf])[leaf], ids),
            )
            for part in release.paths
        ]
        records = Records.joined(parts).renumbered(np.arange(len(ids)))
        estimation.solution.write_all(universe, records.of_areas)


def read_part(
    release: ReleaseFolder, specification: Specification, universe: Universe, part: Path, scratch: Path
) -> Records:
    """One part of the microdata. With households, each row is one record and has its `home`."""
    path, ids = (
        release.microdata(universe.name) / part.name,
        id_columns(specification, specification.universe(universe.name)),
    )
    records = read_records(specification.hierarchy, universe, path, read_file(part), scratch, ids)[0]
    return replace(records[np.repeat(np.arange(len(records.area)), records.counts)], count=None) if ids else records


def _sorted(cells: Cells, records: Records, leaves: Ints) -> Records:
    """The records by leaf, in a set order so that the search repeats: a cube's by cell, and households together."""
    homes = [] if records.home is None else [records.home]
    cell = cells.marginals[0].cell_of(cells.domain, records.values)
    return records[np.lexsort([*records.values.T, *homes, cell, records.area])].renumbered(leaves)
