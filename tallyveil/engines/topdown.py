"""Reconcile a release: the persons with their households, and then the units, which those bound."""

from collections import Counter
from typing import Any

from tallyveil.engines import engine_of
from tallyveil.engines.protocol import Alongside
from tallyveil.estimate.estimation import Estimation
from tallyveil.estimate.solve.limits import write_occupancy_bounds
from tallyveil.estimate.solve.solver import OUTCOMES
from tallyveil.runtime.workers import Workers


def estimate(estimation: Estimation, workers: Workers, alongside: Alongside | None = None) -> dict[str, Any]:
    """Fill in whatever is missing of the solution. Returns how it was solved, for `solving.json`."""
    specification, bounded, solved = estimation.specification, False, []
    for universes in filter(None, [specification.people, [specification.units] if specification.units else []]):
        first = universes[0]
        engine = engine_of(first, estimation.options.estimator)
        if first.kind.bounded_by and not first.held and (engine.keeps_universes_consistent or specification.households):
            bounded = write_occupancy_bounds(specification, estimation.solution, estimation.occupancy)
        for universe in universes:
            engine.pool(estimation, universe, workers)
        solved.append(engine.solve(estimation, universes, workers, alongside))
    families = sum((each.families for each in solved), Counter[str]())
    return {
        "families": {outcome: families[outcome] for outcome in OUTCOMES},
        "refitted": sum(each.refitted for each in solved),
        "audit": [entry for each in solved for entry in each.audit],
        "audits_unfinished": [entry for each in solved for entry in each.audits_unfinished],
        "units_bounded_by_persons": bounded,
        "prior": None,
        **{key: value for each in solved for key, value in each.further.items()},
    }
