"""How much disk a release needs, from public facts alone, so that a hopeless run is refused before it is charged.

The bytes for each value were measured on compressed files; `benchmarks/disk.py` compares the estimate with a run.
"""

import math
import shutil
from dataclasses import dataclass
from pathlib import Path

from tallyveil.engines import engine_of
from tallyveil.engines.protocol import ENTRY_BYTES
from tallyveil.errors import ConfigError
from tallyveil.findings import Finding, Note
from tallyveil.geography.public import PublicFolder
from tallyveil.geography.tree import Tree
from tallyveil.margins.subjects import subjects_of
from tallyveil.published.carried import of_past
from tallyveil.published.opening import Published
from tallyveil.spec.options import Options
from tallyveil.spec.specification import Specification
from tallyveil.spec.universe import Universe
from tallyveil.steps.run import Run

# With less than the first share of the estimate free, a new run is refused. With less than the second, it gets a note.
HOPELESS, TIGHT = 0.6, 1.3
# Where no invariant gives the population, it is guessed from the units, or else from the leaves.
PEOPLE_PER_UNIT, PEOPLE_PER_LEAF = 3, 200
FILE_BYTES, COLUMN_BYTES, ROW_BYTES, REPORT_BYTES = 3_000, 260, 4, 200_000
ESTIMATE_BYTES, ERROR_BYTES = 3.8, 2.5
INTERVALS_PER_TABLE, REPLICATE_ENTRY_BYTES = 2, 2.5
# A release that follows another has changes, what it accumulates, and scratch files.
CHANGES_PER_TABLE, ACCUMULATED_PER_MEASURED, FOLLOWING = 2, 2.5, 20


@dataclass(frozen=True)
class Space:
    """Bytes by use. `tables` includes the microdata, the geography and the report."""

    parts: dict[str, float]

    @property
    def release(self) -> float:
        return sum(self.parts.values()) - self.parts["scratch"]

    @property
    def workspace(self) -> float:
        """The bytes in the workspace at its fullest, when it holds the release, and the measurements a second time."""
        return sum(self.parts.values()) + self.parts["measurements"]


def space_needed(
    specification: Specification, geography: Path, options: Options, workers: int = 1, past: Published | None = None
) -> Space:
    tree, listing, leaf = Tree(geography / "tree"), PublicFolder(geography), specification.hierarchy.leaf_depth
    people, reruns = _people(specification, tree), options.replicates
    measurements = estimates = errors = tables = counts = pooling = leaf_entries = all_entries = 0.0
    for universe in specification.counted:
        engine, own = engine_of(universe, options.estimator), specification.tables_of(universe)
        columns = sum(len(table.lines) for table in own)
        tables += (len(listing.paths) + len(listing.groupings) - 1) * (FILE_BYTES + columns * COLUMN_BYTES)
        for depth in range(leaf + 1):
            areas, files = tree.size(depth), len(tree.partitions(depth))
            size = engine.size_at(universe, own, depth, tree.types_present(depth, range(areas)).sum(axis=1), people)
            all_entries += size.entries
            leaf_entries += size.entries * (depth == leaf)
            measurements += _measurements(specification, universe, tree, depth)
            tables += size.published + areas * ROW_BYTES
            counts += size.working + size.entries * ENTRY_BYTES + files * FILE_BYTES
            if engine.gives_unbiased_estimates:
                estimates += size.lines * (areas * ESTIMATE_BYTES + 2 * files * COLUMN_BYTES) + files * FILE_BYTES
                errors += (
                    subjects_of(specification, universe.name).width(depth) * areas * ERROR_BYTES + files * FILE_BYTES
                )
                pooling += size.pooling * (depth < leaf)
    # Pooling stores twice on the way up, and once on the way down. A rerun under way has measurements and pools up;
    # a finished one keeps its counts.
    rerunning = min(reruns, workers) * (measurements + 2 * pooling) + reruns * (counts + leaf_entries * ENTRY_BYTES)
    carried = sum((past.path / name).stat().st_size for name in of_past(past.manifest)) if past else 0
    return Space(
        {
            "measurements": measurements,
            "estimates": estimates,
            "tables": tables + REPORT_BYTES,
            "errors": errors,
            "intervals": INTERVALS_PER_TABLE * tables * bool(errors or reruns),
            "replicates": reruns * leaf_entries * REPLICATE_ENTRY_BYTES,
            "series": carried + (CHANGES_PER_TABLE * tables + ACCUMULATED_PER_MEASURED * measurements) * bool(past),
            "scratch": counts
            + 3 * pooling
            + all_entries * ROW_BYTES
            + rerunning
            + FOLLOWING * measurements * bool(past),
        }
    )


def require_space(run: Run, geography: Path, workers: int) -> None:
    """Refuses only a run that has not been charged. One that has can go on as far as the disk allows."""
    space = space_needed(run.config.specification, geography, run.options, workers, run.past)
    # The size of the cross-tabs depends on the records. Counting what the run holds as free keeps it out of the
    # decision, and no message says how much is free.
    held = sum(path.stat().st_size for path in run.folder.rglob("*") if path.is_file())
    disks = [(run.workspace.home, space.workspace, held, "set TALLYVEIL_HOME to a folder on a larger disk")]
    parent = next(folder for folder in run.out.absolute().parents if folder.exists())
    if parent.stat().st_dev != run.workspace.home.stat().st_dev:
        disks.append((parent, space.release, 0, "publish on another disk"))
    for folder, needed, in_use, otherwise in disks:
        room, need = shutil.disk_usage(folder).free + in_use, f"This release needs about {_size(needed)} in {folder}"
        if room < HOPELESS * needed and not run.ledger.is_charged(run.key):
            raise ConfigError(f"{need}, and far less is free. Nothing was spent. Free some space, or {otherwise}.")
        if room < TIGHT * needed:
            text = f"{need}, which may not fit. If the disk fills, free some space and run it again."
            run.tell(Finding(Note.little_space, text, public=True))


def _people(specification: Specification, tree: Tree) -> int:
    if specification.persons.invariant_depth is not None:
        return int(tree.totals(0, range(1))[0])
    return int(tree.units(0, range(1)).sum()) * (PEOPLE_PER_UNIT if specification.units else PEOPLE_PER_LEAF)


def _measurements(specification: Specification, universe: Universe, tree: Tree, depth: int) -> float:
    """Noise does not compress: a value takes about the entropy of its noise, log2(4.13 sigma) bits."""
    areas = range(tree.size(depth))
    measured, size = tree.chains(depth, areas) > 0, 0.0
    if universe.budget is None or not measured.any():
        return size
    count, blocks = int(measured.sum()), int(tree.types_present(depth, areas)[measured].sum())
    for query, amount in universe.budget.spending(depth, 1):
        detailed = query.name == "detailed"
        values = blocks * universe.cells_per_type if detailed else count * universe.cells.marginal(query.axes)[1]
        bits = math.log2(2 + 4.13 * math.sqrt(specification.noise(universe, query, amount).variance))
        size += values * bits / 7 + count * ROW_BYTES + len(tree.partitions(depth)) * 7 * COLUMN_BYTES
    return size


def _size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.1f} MB"
