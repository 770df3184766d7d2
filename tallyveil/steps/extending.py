"""`extends`: check the earlier release before the charge, and hand its records to the search after it."""

from pathlib import Path

import numpy as np

from tallyveil import sql
from tallyveil.errors import ConfigError, GateFailed
from tallyveil.estimate.estimation import Estimation
from tallyveil.estimate.records.feasible import keeping_rules
from tallyveil.estimate.records.held import redrawn
from tallyveil.estimate.records.start import require_completions
from tallyveil.gate.earlier import read_part, store_records
from tallyveil.gate.verification import verify
from tallyveil.geography.public import FOLDERS, PublicFolder
from tallyveil.geography.tree import Tree
from tallyveil.outputs.seeded import NOT_PRIVATE
from tallyveil.published.carried import checked, of_earlier
from tallyveil.published.opening import Published
from tallyveil.runtime.workers import Workers
from tallyveil.spec.options import Options
from tallyveil.spec.specification import Specification


def open_earlier(specification: Specification, folder: Path) -> Published:
    """The release that the specification extends, with every file that is carried over checked."""
    earlier, stated = Published.open(folder), specification.document.earlier
    if not stated or earlier.digest != stated.manifest_sha256:
        raise ConfigError(f"{folder} is no longer the release that this one extends. Put that release back.")
    return checked(earlier, of_earlier)


def require_extensible(specification: Specification, earlier: Published, private: bool, scratch: Path) -> None:
    """All that it reads is public."""
    if private and not earlier.require_published().private:
        raise ConfigError(
            f"extends: {earlier.path} is marked {NOT_PRIVATE}, so nothing that keeps its counts can be published. "
            "Extend a release that was made without --seed, or give this one a seed too."
        )
    persons, before = specification.persons, earlier.manifest.specification.persons
    if len(persons.cells.zeros) > len(before.cells.zeros):
        for part in earlier.paths:
            values = read_part(earlier, earlier.manifest.specification, before, part, scratch).values
            require_completions(persons.cells, values, redrawn(specification))
    _require_within_largest(specification, earlier, scratch)


def _require_within_largest(specification: Specification, earlier: Published, scratch: Path) -> None:
    """A largest size that the earlier release lacked must hold for the households that it published."""
    linkage, before = specification.linkage, earlier.manifest.specification
    if not (linkage and linkage.largest and before.linkage and not before.linkage.largest):
        return
    for part in earlier.paths:
        persons = read_part(earlier, before, before.persons, part, scratch)
        assert persons.home is not None
        if (size := np.bincount(persons.home[persons.home >= 0]).max(initial=0)) > linkage.largest:
            raise ConfigError(
                f"extends: the microdata of {earlier.path} have a household of {size}, and `households.max_size` is "
                f"{linkage.largest}. Raise it."
            )


def require_right(key: str, earlier: Published) -> None:
    """Refuse an earlier release with wrong counts, which the gate of formats 1 and 2 did not look for in all."""
    before = earlier.manifest.specification
    if earlier.manifest.format_version < 3 and (before.households or before.earlier):
        try:
            verify(earlier.path, Workers()).require_passed()
        except GateFailed as error:
            raise ConfigError(f"{key}: this release would repeat the counts of {earlier.path}. {error}") from None


def require_fittable(specification: Specification) -> None:
    """Refuse a new table that nothing would measure, or that the search has no move for."""
    for table in specification.tables_by_guessed_types:
        level = specification.hierarchy.names[table.depth]
        raise ConfigError(
            f"extends: no release has measured the table {table.name} for each {level}. Cross it with another "
            f'attribute, or give "{table.marginal.name}" a share under `persons.budget.queries_at.{level}`.'
        )
    for universe in specification.universes:
        for crossing in universe.locked.values():
            raise ConfigError(
                f"extends: {universe.name} by {', '.join(crossing.names)} cannot be fitted for each "
                f"{specification.hierarchy.names[crossing.depth]}. The earlier releases hold every margin of that "
                "crossing, which leaves the search no move. Leave one of its attributes out, stop the table at a "
                "higher level, or publish it with the earlier tables in a new `revision`."
            )


def require_rules_can_be_kept(specification: Specification, earlier: Published, tree: Tree, scratch: Path) -> None:
    """Refuse rules on households that the earlier counts leave no way to keep. It reads only public values."""
    assert specification.earlier
    before = specification.earlier.households
    if specification.households and len(specification.households.cells.zeros) > len(
        before.cells.zeros if before else ()
    ):
        estimation = Estimation(specification, tree, scratch / "none", scratch / "rules", Options())
        store_records(earlier, estimation.earlier)
        keeping_rules(estimation)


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
