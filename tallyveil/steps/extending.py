"""`extends`: check the earlier release before the charge, and hand its records to the search after it."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np

from tallyveil import sql
from tallyveil.errors import ConfigError
from tallyveil.estimate.estimation import Estimation
from tallyveil.estimate.records.held import redrawn
from tallyveil.estimate.records.start import completions
from tallyveil.gate.counts import positions
from tallyveil.gate.earlier import carried_files
from tallyveil.geography.public import FOLDERS, PublicFolder
from tallyveil.outputs.layout import MANIFEST
from tallyveil.outputs.microdata import id_columns
from tallyveil.outputs.seeded import NOT_PRIVATE
from tallyveil.published.opening import Published
from tallyveil.published.records import read_records
from tallyveil.runtime.arrays import Ints
from tallyveil.runtime.atomic import new_folder
from tallyveil.runtime.parquet import read_file
from tallyveil.spec.cells import Records
from tallyveil.spec.specification import Specification
from tallyveil.spec.universe import Universe


def open_earlier(specification: Specification, folder: Path) -> Published:
    """The release that the specification extends, with every file that is carried over checked."""
    earlier, stated = Published.open(folder), specification.document.earlier
    if not stated or earlier.digest != stated.manifest_sha256:
        raise ConfigError(f"{folder} is no longer the release that this one extends. Put that release back.")
    for name in {name.rpartition("/")[0] for name in carried_files(earlier.manifest)}:
        earlier.folder(name)
    return earlier


def require_extensible(specification: Specification, earlier: Published, private: bool, scratch: Path) -> None:
    """All that it reads is public."""
    if private and not earlier.private:
        raise ConfigError(
            f"extends: {earlier.path} is marked {NOT_PRIVATE}, so nothing that keeps its counts can be published. "
            "Extend a release that was made without --seed, or give this one a seed too."
        )
    persons, before = specification.persons, earlier.manifest.specification.persons
    assert persons.programme
    if len(persons.cells.zeros) > len(before.cells.zeros):
        for part in earlier.paths:
            completions(persons.programme, _part(earlier, before, part, scratch).values, redrawn(specification))
    _require_within_largest(specification, earlier, scratch)


def _require_within_largest(specification: Specification, earlier: Published, scratch: Path) -> None:
    """A largest size that the earlier release lacked must hold for the households that it published."""
    linkage, before = specification.linkage, earlier.manifest.specification
    if not (linkage and linkage.largest and before.linkage and not before.linkage.largest):
        return
    for part in earlier.paths:
        persons = _part(earlier, before.persons, part, scratch)
        assert persons.home is not None
        if (size := np.bincount(persons.home[persons.home >= 0]).max(initial=0)) > linkage.largest:
            raise ConfigError(
                f"extends: the microdata of {earlier.path} have a household of {size}, and `households.max_size` is "
                f"{linkage.largest}. Raise it."
            )


def require_same_geography(earlier: Published, geography: PublicFolder, scratch: Path) -> None:
    """Other invariants would show exactly how the records differ, and no release could keep both."""
    with sql.connect(scratch) as database:
        for name in FOLDERS:
            before, now = (
                database.sql(f"FROM {sql.parquet(sorted(f.folder(name).iterdir()))}") for f in (earlier, geography)
            )
            if before.columns != now.columns or len(before.except_(now)) or len(now.except_(before)):
                raise ConfigError(
                    f"extends: this input gives other {'pieces of the spine' if name == 'spine' else name} than "
                    f"{earlier.path} has. An extension is of the same people in the same areas, so give it the "
                    "records, list of areas and kinds of area of the earlier release. Nothing was spent."
                )


def carry_over(earlier: Published, copy: Path) -> None:
    with new_folder(copy) as partial:
        for name in (MANIFEST, *carried_files(earlier.manifest)):
            (partial / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(earlier.path / name, partial / name)


def store_records(earlier: Published, estimation: Estimation) -> None:
    """Make the earlier release's microdata the solution of `estimation`, which is its own on the extension's tree."""
    tree, leaf = estimation.tree, estimation.specification.hierarchy.leaf
    ids = tree.ids(len(tree.cuts) - 1, range(tree.size(len(tree.cuts) - 1)))
    for universe in estimation.specification.universes:
        if estimation.solution.path(universe.name, tree.partitions(0)[0]).exists():
            continue
        parts = [
            _sorted(_part(earlier, universe, part, estimation.folder), positions(read_file(part, [leaf])[leaf], ids))
            for part in earlier.paths
        ]
        records = Records.joined(parts).renumbered(np.arange(len(ids)))
        estimation.solution.write_all(universe, records.of_areas)


def _part(earlier: Published, universe: Universe, part: Path, scratch: Path) -> Records:
    """One part of the microdata. With households, each row is one record and has its `home`."""
    specification, path = earlier.manifest.specification, earlier.microdata(universe.name) / part.name
    ids = id_columns(specification, specification.universe(universe.name))
    records = read_records(specification.hierarchy, universe, path, read_file(part), scratch, ids)[0]
    return replace(records[np.repeat(np.arange(len(records.area)), records.counts)], count=None) if ids else records


def _sorted(records: Records, leaves: Ints) -> Records:
    """DuckDB gives them in no set order, and the search must repeat itself. A household's members come together."""
    homes = [] if records.home is None else [records.home]
    return records[np.lexsort([*records.values.T, *homes, records.area])].renumbered(leaves)
