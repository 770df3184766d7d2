"""How far a programme's counts lie from their measurements, query by query. All that it reads is public.

A query's distance in an area is the root sum of squares of the differences, each in standard deviations. For N answers
the truth's is about the root of N. The true records keep every rule, so only an earlier release can force more.
"""

import numpy as np

from tallyveil.estimate.estimation import PartitionJob
from tallyveil.privacy.accounting import Mechanism
from tallyveil.runtime.arrays import Floats
from tallyveil.spec.cells import Marginal
from tallyveil.spec.specification import Specification

# A distance may be TIMES x the root of N, plus a leeway that the noise of one answer passes less than once in 1e12.
TIMES, LEEWAY = 1.25, {Mechanism.GAUSSIAN: 6.0, Mechanism.LAPLACE: 20.0}
# Counts are whole, and the nearest that agree with each other can be a person or so off.
WHOLE_VARIANCE = 1.0


def leeway(specification: Specification) -> float:
    return max(LEEWAY[each.mechanism] for each in specification.chain)


def excesses(job: PartitionJob, inherited: bool = True) -> Floats:
    """Areas by the level's marginals: the solution's distance, less TIMES x the root of N.

    Where its furthest answer, taken alone, has a larger excess, it is that.

    An extension's counts carry the errors of the earlier ones. Those are taken off too, if they are `inherited`.
    """
    assert job.universe.programme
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

    Those are of the queries that share an attribute with it, the totals, and with households all of the other
    universe. Each is taken at the area's level, or else the nearest below, or else the nearest above.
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
