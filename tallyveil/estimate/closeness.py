"""Whether a cube's counts lie as near their measurements as the noise and the rules allow. All that it reads is public.

An area's distance is the root sum of squares of its counts' distances from its own measurements, each in standard
deviations, once rounding is allowed for. For N measurements the truth's is about the root of N. An area that is much
further is excused only as far as the rules and its parent also keep a plain fit of its family from the measurements.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from tallyveil.estimate.estimation import PartitionJob
from tallyveil.estimate.evidence import Evidence, weights_at
from tallyveil.estimate.guides import can_mislead, too_large_to_fit_jointly
from tallyveil.estimate.solve.solver import FamilySolver
from tallyveil.estimate.splits import splits
from tallyveil.runtime.arrays import Bools, Floats, Ints, Sparse, indicator
from tallyveil.runtime.compiled import compiled

# An area may lie at TIMES x the root of N, plus LEEWAY, plus FORCED x what the rules force on its family.
# A single Laplace draw passes LEEWAY standard deviations once in 1e15.
TIMES, LEEWAY, FORCED = 2, 25, 3
# No margin is further from its measurement than so many standard deviations of all the noise that can reach it.
REACH = 10


@dataclass(frozen=True, eq=False)
class Strayed:
    """A family in which some children are too far off, and the plain fit that shows it."""

    children: slice
    too_far: Bools
    cells: Ints
    nearer: Ints


def too_far_off(job: PartitionJob, counts: Sparse) -> Bools:
    """Which of the partition's areas break the rule, given their cells. The parents must be solved."""
    evidence = job.measured()
    too_far = beyond_reach(job, evidence, counts)
    for family in strayed(job, evidence, counts):
        too_far[family.children] |= family.too_far
    return too_far


def strayed(job: PartitionJob, evidence: Evidence, counts: Sparse) -> Iterator[Strayed]:
    """`evidence` is the partition's own measurements, and `counts` its areas by cells. The parents must be solved."""
    distance, noise, _ = _distances(evidence, slice(None), counts)
    suspect = distance - TIMES * noise - LEEWAY
    if suspect.max() <= 0:
        return
    solver = FamilySolver("auto", job.estimation.specification.document.solver.name)
    for split in splits(job, evidence, counts.astype(float), suspect > 0):
        if split.problem:
            nearer = solver.solve(split.problem)
            whole = sp.csr_array(nearer) @ indicator(split.cells, counts.shape[1])
            excess = _distances(evidence, split.children, whole)[0] - noise[split.children]
            if (too_far := suspect[split.children] > FORCED * np.linalg.norm(np.maximum(excess, 0))).any():
                yield Strayed(split.children, too_far, split.cells, nearer)


def beyond_reach(job: PartitionJob, evidence: Evidence, counts: Sparse) -> Bools:
    """The areas that a parent has forced further off than all the noise above them can explain.

    Only a badly settled tie does that, so this is for leaves that measure only margins. Units are left out, as the
    persons can force them any distance off, and so is a release that is too large for its ties to be settled well.
    """
    specification, universe, tree = job.estimation.specification, job.universe, job.estimation.tree
    weights = [weights_at(specification, universe, depth, 1) for depth in range(len(tree.cuts))]
    large = too_large_to_fit_jointly(universe, tree.size(len(weights) - 1))
    if weights[-1][-1] or universe.counts_by_type_are_invariant or (large and can_mislead(universe)):
        return np.zeros(counts.shape[0], bool)
    variance, sizes = 0.0, np.append(np.diff(evidence.marginals.starts), universe.domain.size)
    for depth, weight in enumerate(weights):
        widest = np.bincount(tree.parents(depth, range(tree.size(depth)))).max()
        variance += widest * (universe.domain.size + sizes[weight > 0] @ (1 / weight[weight > 0]))
    return _distances(evidence, slice(None), counts)[2] > REACH * math.sqrt(variance)


def _distances(evidence: Evidence, areas: slice, counts: Sparse) -> tuple[Floats, Floats, Floats]:
    """For each area: its distance, the root of its number of measurements, and its furthest margin in people."""
    answer, starts = evidence.marginals.answer, evidence.marginals.starts
    # Rounding moves each cell by less than one, and the total too.
    rounding = np.bincount(answer[answer >= 0], minlength=starts[-1]).astype(float)
    if evidence.marginals.total is not None:
        rounding[starts[evidence.marginals.total]] = 1
    entries = counts.indptr.astype(np.int64), counts.indices.astype(np.int64), counts.data.astype(float)
    sums, weight = evidence.sums[areas], evidence.sum_weight[areas]
    squares, measured, furthest = _margin_squares(*entries, answer, starts, rounding, sums, weight)
    more, cells = _cell_squares(*entries, evidence.row_of[areas], evidence.cells, evidence.cell_weight)
    return np.sqrt(squares + more), np.sqrt(measured + cells), furthest


@compiled
def _margin_squares(
    first: Ints, cell: Ints, count: Floats, answer: Ints, starts: Ints, rounding: Floats, sums: Floats, weight: Floats
) -> tuple[Floats, Floats, Floats]:
    squares, measured, furthest = np.zeros(len(sums)), np.zeros(len(sums)), np.zeros(len(sums))
    miss = np.zeros(sums.shape[1])
    for i in range(len(sums)):
        for a in range(len(miss)):
            miss[a] = sums[i, a]
        for q in range(len(answer)):
            if weight[i, q]:
                for e in range(first[i], first[i + 1]):
                    if answer[q, cell[e]] >= 0:
                        miss[answer[q, cell[e]]] -= count[e]
                total, most = squares[i], furthest[i]
                for a in range(np.uint32(starts[q]), np.uint32(starts[q + 1])):
                    beyond = max(math.fabs(miss[a]) - rounding[a], 0.0)
                    total, most = total + weight[i, q] * (beyond * beyond), max(most, math.fabs(miss[a]))
                squares[i], furthest[i] = total, most
                measured[i] += starts[q + 1] - starts[q]
    return squares, measured, furthest


@compiled
def _cell_squares(
    first: Ints, cell: Ints, count: Floats, row_of: Ints, cells: Floats, weight: Floats
) -> tuple[Floats, Floats]:
    squares, measured, size = np.zeros(len(row_of)), np.zeros(len(row_of)), cells.shape[1]
    miss = np.zeros(size)
    for i in range(len(row_of)):
        for kind in range(row_of.shape[1]):
            row, total = row_of[i, kind], squares[i]
            if row >= 0 and weight[row] > 0:
                for c in range(size):
                    miss[c] = cells[row, c]
                for e in range(first[i], first[i + 1]):
                    if 0 <= cell[e] - kind * size < size:
                        miss[cell[e] - kind * size] -= count[e]
                for c in range(size):
                    beyond = max(math.fabs(miss[c]) - 1, 0.0)
                    total += weight[row] * (beyond * beyond)
                squares[i] = total
                measured[i] += size
    return squares, measured
