"""Answer every query of one partition, and add noise. This is the only place where counts meet noise."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from tallyveil.geography.tree import Partition, Tree
from tallyveil.measure.files import Answers, measuring, write_answers
from tallyveil.privacy.bits import RandomBits
from tallyveil.privacy.sampler import sample
from tallyveil.runtime.arrays import Bools, Ints, Sparse
from tallyveil.spec.budget import Query
from tallyveil.spec.specification import Specification
from tallyveil.spec.universe import Universe


@dataclass(frozen=True)
class Streams:
    """A separate stream of bits for each query of one universe, level and partition."""

    seed: int | None
    label: Sequence[str | int]

    def of(self, query: Query) -> RandomBits:
        return RandomBits(self.seed, [*self.label, query.name])


def true_answers(universe: Universe, query: Query, counts: Sparse, present: Bools) -> tuple[Ints, Ints]:
    """The areas' answers end to end, and where each area's start.

    A cube's `detailed` leaves out the residence types of which an area has no unit, which `present` says publicly.
    """
    if query.name != "detailed":
        answers = universe.cells.answers(query.axes, counts)
        return answers.ravel(), np.arange(len(answers) + 1) * answers.shape[1]
    entries, size = counts.tocoo(), universe.cells_per_type
    kind, within = np.divmod(entries.col, size)
    if not present[entries.row, kind].all():
        raise ValueError("the cross-tabs and the invariants do not belong together")
    # Each residence type that an area has gets one block of cells, and the blocks are numbered through all areas.
    block = np.cumsum(present).reshape(present.shape) - 1
    starts = np.concatenate([[0], np.cumsum(present.sum(axis=1) * size)])
    values = np.zeros(starts[-1], np.int64)
    np.add.at(values, block[entries.row, kind] * size + within, entries.data)
    return values, starts


def measure_partition(
    specification: Specification,
    universe: Universe,
    tree: Tree,
    partition: Partition,
    counts: Sparse,
    streams: Streams,
    path: Path,
    metadata: Mapping[bytes, bytes] | None = None,
) -> None:
    """Write the measurements of a partition, from its areas by cells. An only child gets none of its own."""
    depth, areas = partition.depth, partition.areas
    chains, present, ids = tree.chains(depth, areas), tree.types_present(depth, areas), tree.ids(depth, areas)

    def answers() -> Iterator[tuple[pa.Array, Answers]]:
        for query, chosen in measuring(universe, depth, chains).items():
            at = np.flatnonzero(chosen)
            truth = true_answers(universe, query, counts if chosen.all() else counts[at], present[at])
            yield (
                ids.take(at),
                _with_noise(specification, universe, depth, query, *truth, chains[at], streams.of(query)),
            )

    level = specification.hierarchy.names[depth]
    write_answers(path, universe.name, level, specification.mechanism.value, answers(), metadata)


def _with_noise(
    specification: Specification,
    universe: Universe,
    depth: int,
    query: Query,
    values: Ints,
    starts: Ints,
    chains: Ints,
    bits: RandomBits,
) -> Answers:
    """One query's measurements, for areas that spend the budgets of `chains` levels each."""
    assert universe.budget
    variance = np.empty(len(chains))
    for chain in np.unique(chains).tolist():
        noise = specification.noise(universe, query, dict(universe.budget.spending(depth, chain))[query])
        areas = chains == chain
        variance[areas] = noise.variance
        in_areas = slice(None) if areas.all() else np.repeat(areas, np.diff(starts))
        values[in_areas] += sample(noise, int(np.diff(starts)[areas].sum()), bits)
    return Answers(query.name, variance, values, starts)
