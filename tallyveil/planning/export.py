"""A plan as JSON, for scripts. An error that is null belongs to counts that this release does not measure."""

import json
import math
from dataclasses import asdict
from typing import Any

from tallyveil.planning.forecast import Forecast
from tallyveil.planning.plan import Plan
from tallyveil.privacy.accounting import Guarantee

FORMAT_VERSION = 1


def as_json(plan: Plan) -> str:
    document = {
        "format_version": FORMAT_VERSION,
        "dataset": plan.dataset,
        "levels": [asdict(grouping) for grouping in plan.groupings],
        "budgets": [{"present": forecast.factor == 1, **_forecast(forecast)} for forecast in plan.forecasts],
        "waste": [asdict(finding) for finding in plan.waste],
        "splits": [
            {"split_by": split.split_by, "pieces": split.pieces, **_forecast(split.forecast)} for split in plan.splits
        ],
        "proposal": None,
        "better_shares": None,  # scripts for format 1 may read this and the next, which are always empty
        "maybe_impossible": [],
        "other_ways": [asdict(way) | {"present": _finite(way.present)} for way in plan.other_ways],
        "persons_by_household": [
            {"table": table.name, "queries": [{"universe": name, "query": marginal.name} for name, marginal in sources]}
            for table, sources in plan.specification.sources.items()
        ],
    }
    if (proposal := plan.proposal) and plan.proposed:
        document["proposal"] = {
            "configuration": proposal.configuration,
            "targets": [
                {"target": str(outcome.target), "present": _finite(outcome.present), "proposed": outcome.proposed}
                for outcome in proposal.outcomes
            ],
            "with_present_shares": proposal.with_present_shares and _guarantee(proposal.with_present_shares),
            **_forecast(plan.proposed),
        }
    return json.dumps(document, indent=1, allow_nan=False)


def _forecast(forecast: Forecast) -> dict[str, Any]:
    errors = [
        {
            "table": table,
            "level": level,
            "exact": accuracy.exact,
            "earlier": accuracy.held,
            "standard_error": _finite(accuracy.standard_error),
            "within_95": _finite(accuracy.within),
        }
        for (table, level), accuracy in forecast.accuracy.items()
    ]
    return {**_guarantee(forecast.guarantee), "errors": errors}


def _guarantee(guarantee: Guarantee) -> dict[str, float]:
    return {"rho": float(guarantee.rho), "epsilon": guarantee.epsilon, "delta": float(guarantee.delta)}


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
