"""A site's figures, and the errors from which its page works out the interval of an area of one's own.

Every array has a column for each combination of a table's dimensions.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tallyveil.geography.names import AreaNames
from tallyveil.geography.tree import Tree
from tallyveil.margins.files import ErrorFiles, assessed
from tallyveil.margins.subjects import subjects_of
from tallyveil.margins.sums import coupling
from tallyveil.outputs.layout import CHANGES, KEYS
from tallyveil.published.cubes import DenseTable
from tallyveil.published.figures import VALUES_PER_BLOCK, Figures
from tallyveil.published.tables import Selection
from tallyveil.runtime.parquet import as_matrix
from tallyveil.site.packing import Chunks
from tallyveil.spec.tables import Table

# A file has about so many values. More makes fewer files, and loads more for one area.
VALUES_PER_FILE, NODES_PER_FILE = 4_000, 2_000


def width_of(figures: Figures) -> int:
    return math.prod(figures.layout.shape)


def step_of(figures: Figures) -> int:
    """The number of areas in each of a table's files. A statistic takes about four times the bytes of a count."""
    return max(VALUES_PER_FILE // (1 if figures.whole else 4) // width_of(figures), 1)


def counts_everybody(figures: Figures) -> bool:
    """Whether the table's first value is the number of all the persons, households or units."""
    return isinstance(table := figures.table, Table) and table.universe != "members" and not table.lines[0].box


def write_values(site: Path, name: str, whole: Figures, levels: Sequence[str], has_changes: bool) -> None:
    """Write one period of one table under `name`, at the `levels` that it has, and perhaps its changes' intervals.

    A count of everybody is also written by itself, so that an area's headline need not load a wide table.
    """
    selection, table, step = whole.selection, whole.table, step_of(whole)
    for number, level in (pair for pair in enumerate(levels) if pair[1] in selection.levels_of(table)):
        figures = Figures(replace(selection, levels=(level,), names=AreaNames.none()), table)
        values, changes = (Chunks(site, f"{kind}/{name}/{number}", step) for kind in ("values", CHANGES))
        totals = Chunks(site, f"totals/{name}/{number}", NODES_PER_FILE)
        for block in DenseTable(figures).blocks():
            values.add(*(arrays := (block.values, block.low, block.high, block.flags)))
            if counts_everybody(figures):
                totals.add(*(array[:, 0] for array in arrays))
        size = max(VALUES_PER_BLOCK // width_of(figures), 1)
        for rows in figures.selection.rows(table, size, folder=CHANGES) if has_changes else ():
            changes.add(*_spread(figures, _ends(rows), np.nan))
        for chunks in (values, totals, changes):
            chunks.flush()


def write_errors(site: Path, selection: Selection, tree: Tree) -> Iterator[None]:
    """Write the spine, each of its areas' errors, and each family's terms of `margins/sums.py`, a partition a step."""
    manifest = selection.release.manifest
    specification, files = manifest.specification, ErrorFiles(selection.release.errors, tree.cuts)
    for depth in range(len(tree.cuts)):
        nodes, areas = Chunks(site, f"spine/{depth}", NODES_PER_FILE), np.arange(tree.size(depth))
        is_last = depth == len(tree.cuts) - 1
        nodes.add(tree.parents_of(depth, areas), 0 * areas if is_last else tree.children_of(depth, areas))
        nodes.flush()
    tables = {at: Figures(selection, table) for at, table in enumerate(selection.tables) if isinstance(table, Table)}
    lowest = max(map(specification.hierarchy.depth_needed, selection.levels))
    for universe in dict.fromkeys(figures.table.universe for figures in tables.values()):
        subjects, chunks = subjects_of(specification, universe), dict[str, Chunks]()
        for partition in (each for each in assessed(specification, universe, tree.cuts) if each.depth <= lowest):
            depth, own = partition.depth, files.read(universe, partition.depth, partition.areas)
            capacity = subjects.capacity(tree.units(depth, partition.areas), depth)
            kinds = {("errors", depth): [own.bias, own.variance, capacity]}
            if depth:
                above, starts = tree.families(partition)
                parents, variance = (
                    files.read(universe, depth - 1, above)[:, : capacity.shape[1]],
                    own.variance.astype(float),
                )
                total, squares, biases = (
                    np.add.reduceat(each, starts[:-1]) for each in (variance, variance**2, own.bias)
                )
                kinds["families", depth - 1] = [
                    coupling(parents.variance, total, squares),
                    total,
                    parents.bias - biases,
                ]
            for (kind, at), arrays in kinds.items():
                for number, figures in tables.items():
                    if figures.table.universe == universe and figures.table.depth >= depth:
                        subject, name = subjects.named[figures.table.name], f"{kind}/{number}/{at}"
                        lines = (each[:, subject.start : subject.subtotals.stop] for each in arrays)
                        chunks.setdefault(name, Chunks(site, name, step_of(figures))).add(*_spread(figures, lines, 0))
            yield
        for each in chunks.values():
            each.flush()


def _ends(rows: pa.Table) -> list[NDArray[Any]]:
    changes = as_matrix(rows.drop(KEYS))
    return [changes[:, 1::3], changes[:, 2::3]]


def _spread(figures: Figures, arrays: Iterable[NDArray[Any]], rest: float) -> list[NDArray[Any]]:
    """Arrays of a table's first lines, with a column for each combination."""
    places, spread = np.ravel_multi_index(tuple(figures.layout.positions.T), figures.layout.shape), []
    for array in arrays:
        spread.append(np.full((len(array), width_of(figures)), rest, float))
        spread[-1][:, places[: array.shape[1]]] = array
    return spread
