"""Whether counts lie as near their measurements as the noise and the rules allow. All that it reads is public.

The distance D is the root sum of squares of the differences from N measurements, each in standard deviations, once
rounding is allowed for. The truth's D^2 is about chi-square with N degrees of freedom. The rules are

    a cube's area:                   D <= CUBE_TIMES sqrt(N) + CUBE_LEEWAY + FORCED E
    a programme's query in an area:  D <= TIMES sqrt(N) + LEEWAY

E is the norm of the excesses over sqrt(N) in a plain fit of the area's family, which the parent and the bounds force.

Source for the tail of D: Laurent and Massart (2000), lemma 1.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from tallyveil.estimate.estimation import PartitionJob
from tallyveil.estimate.evidence import Evidence, weights_at
from tallyveil.estimate.solve.solver import FamilySolver
from tallyveil.estimate.splits import splits
from tallyveil.estimate.ties import can_mislead, too_large_to_fit_jointly
from tallyveil.privacy.accounting import Mechanism
from tallyveil.runtime.arrays import Bools, Floats, Ints, Sparse, indicator
from tallyveil.runtime.compiled import compiled
from tallyveil.spec.cells import Marginal
from tallyveil.spec.specification import Specification

# Larger limits stop fewer sound releases, and let more faults through. The noise of one answer passes a cube's leeway
# less than once in 1e15, and a programme's less than once in 1e12.
CUBE_TIMES, CUBE_LEEWAY, FORCED = 2, 25, 3
TIMES, LEEWAY = 1.25, {Mechanism.GAUSSIAN: 6.0, Mechanism.LAPLACE: 20.0}
# Added to a programme's variances: the nearest whole counts that agree with each other can be a person or so off.
WHOLE_VARIANCE = 1.0
# No margin is further from its measurement than so many standard deviations of all the noise that bears on it.
NOISE_BOUND = 10


@dataclass(frozen=True, eq=False)
class Strayed:
    """A family whose children `too_far` break the rule. `nearer` is the plain fit, as its children by `cells`."""

    children: slice
    too_far: Bools
    cells: Ints
    nearer: Ints


def too_far_off(job: PartitionJob, counts: Sparse) -> Bools:
    """Which of a cube's areas in the partition break the rule, given their cells. The parents must be solved."""
    evidence = job.measured()
    too_far = beyond_all_noise(job, evidence, counts)
    for family in strayed(job, evidence, counts):
        too_far[family.children] |= family.too_far
    return too_far


def strayed(job: PartitionJob, evidence: Evidence, counts: Sparse) -> Iterator[Strayed]:
    """The families with an area that breaks the rule, from the partition's own measurements and its areas by cells.

    Only a family with an area that would break it at E = 0 is fitted again, to find its E.
    """
    distance, noise, _ = _distances(evidence, slice(None), counts)
    suspect = distance - CUBE_TIMES * noise - CUBE_LEEWAY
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


def beyond_all_noise(job: PartitionJob, evidence: Evidence, counts: Sparse) -> Bools:
    """The areas that a parent has forced further off than all the noise above them can explain.

    Only a badly settled tie does that, so this is for leaves that measure only margins. Units are left out, as the
    persons can force them any distance off, and so is a release that is too large for its ties to be settled well. The
    limit on a margin's error is NOISE_BOUND sqrt(V). V sums, over the levels, the size of the widest family times (the
    sum of the variances of an area's measurements, plus 1 a cell for rounding).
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
    return _distances(evidence, slice(None), counts)[2] > NOISE_BOUND * math.sqrt(variance)


def _distances(evidence: Evidence, areas: slice, counts: Sparse) -> tuple[Floats, Floats, Floats]:
    """For each of a cube's `areas`, from its `counts` by cell: D, sqrt(N), and its furthest margin in people.

    D^2 is the sum of max(|count - measured| - a, 0)^2 / variance over the measurements. The allowance a for rounding is
    the number of cells that a count adds up, and 1 for the total.
    """
    answer, starts = evidence.marginals.answer, evidence.marginals.starts
    allowance = np.bincount(answer[answer >= 0], minlength=starts[-1]).astype(float)
    if evidence.marginals.total is not None:
        allowance[starts[evidence.marginals.total]] = 1
    entries = counts.indptr.astype(np.int64), counts.indices.astype(np.int64), counts.data.astype(float)
    sums, weight = evidence.sums[areas], evidence.sum_weight[areas]
    squares, measured, furthest = _margin_squares(*entries, answer, starts, allowance, sums, weight)
    more, cells = _cell_squares(*entries, evidence.row_of[areas], evidence.cells, evidence.cell_weight)
    return np.sqrt(squares + more), np.sqrt(measured + cells), furthest


@compiled
def _margin_squares(
    first: Ints, cell: Ints, count: Floats, answer: Ints, starts: Ints, allowance: Floats, sums: Floats, weight: Floats
) -> tuple[Floats, Floats, Floats]:
    """For each area: the margins' part of D^2 and of N, and the largest error of a margin.

    Area i has `count[e]` in `cell[e]`, for e from `first[i]` up to `first[i + 1]`. In query q a cell counts in
    `answer[q, cell]`, or nowhere at -1. The measured `sums` are areas by answers, and `weight` is areas by queries.
    """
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
                    beyond = max(math.fabs(miss[a]) - allowance[a], 0.0)
                    total, most = total + weight[i, q] * (beyond * beyond), max(most, math.fabs(miss[a]))
                squares[i], furthest[i] = total, most
                measured[i] += starts[q + 1] - starts[q]
    return squares, measured, furthest


@compiled
def _cell_squares(
    first: Ints, cell: Ints, count: Floats, row_of: Ints, cells: Floats, weight: Floats
) -> tuple[Floats, Floats]:
    """For each area: the cells' part of D^2 and of N. The counts come as for `_margin_squares`.

    `row_of[area, type]` is a row of the measured `cells` and of their `weight`, or -1 if the area lacks that type.
    """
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


def leeway(specification: Specification) -> float:
    """A programme's LEEWAY, under the heaviest-tailed noise of the release and of those that it extends."""
    return max(LEEWAY[each.mechanism] for each in specification.chain)


def excesses(job: PartitionJob, inherited: bool = True) -> Floats:
    """How far a programme's counts lie beyond the noise, in standard deviations, as areas by the level's marginals.

    That is D - TIMES sqrt(N), or the same for the furthest answer alone if it is more. An extension's counts carry the
    errors of the earlier ones. Those are taken off too, if they are `inherited`.
    """
    depth, areas, measured = job.partition.depth, job.partition.areas, job.measured_marginals()
    marginals, width = job.universe.programme.measured(depth), measured.values.shape[1]
    if not marginals:
        return np.zeros((len(areas), 0))
    counts = job.estimation.solution.read(job.universe_name, depth, areas)[:, :width].toarray()
    squares, starts = (counts - measured.values) ** 2, [marginal.start for marginal in marginals]
    earlier = np.column_stack([_earlier_error(job, marginal) for marginal in marginals]) * inherited
    of_all, of_furthest = (
        (np.sqrt(over.reduceat(squares, starts, axis=1)) - earlier) / np.sqrt(measured.variances + WHOLE_VARIANCE)
        for over in (np.add, np.maximum)
    )
    excess: Floats = np.maximum(of_all - TIMES * np.sqrt([each.size for each in marginals]), of_furthest - TIMES)
    excess[:, [marginal in job.universe.locked for marginal in marginals]] = -np.inf  # no table is made from those
    return excess


def name_of(job: PartitionJob, marginal: Marginal) -> str:
    return (
        f"{job.universe_name} by {', '.join(marginal.names)}" if marginal.axes else f"the number of {job.universe_name}"
    )


def _earlier_error(job: PartitionJob, marginal: Marginal) -> Floats:
    """For each area, a bound on the root sum of squares of the errors in the earlier counts that bear on a marginal.

    Those are of the queries that share an attribute with it, the totals, and with households all of the other universe.
    Each is taken at the area's level, or else the nearest below, or else the nearest above. The bound is TIMES sqrt(the
    sum of their variances) + LEEWAY sqrt(the largest).
    """
    specification, depth, areas = job.estimation.specification, job.partition.depth, job.partition.areas
    squares, largest, levels = np.zeros(len(areas)), np.zeros(len(areas)), len(specification.hierarchy.names)
    for earlier in specification.chain[:-1]:
        for universe in (each for each in earlier.universes if each.budget and each is not earlier.units):
            assert universe.budget
            seen = set()
            for level in (*range(depth, levels), *reversed(range(depth))):
                below = np.diff(job.estimation.tree.descendants(depth, areas, max(level, depth)))
                for query, amount in universe.budget.spending(level, 1):
                    axes = Marginal(tuple(universe.domain.axes[name] for name in query.axes))
                    shares = not (axes.axes and marginal.axes) or axes.by_attribute.keys() & marginal.by_attribute
                    if query not in seen and (shares or specification.households):
                        variance = below * earlier.noise(universe, query, amount).variance
                        squares, largest = squares + axes.size * variance, np.maximum(largest, variance)
                    seen.add(query)
    bound: Floats = TIMES * np.sqrt(squares) + leeway(specification) * np.sqrt(largest)
    return bound
