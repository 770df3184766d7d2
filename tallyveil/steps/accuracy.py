"""Each table's expected error at each level, for the report: from the replicates if there are any, else the planner."""

import math

from tallyveil.forecast.outline import Outline, outline_of, predictable
from tallyveil.forecast.spine import spine_of
from tallyveil.forecast.tables import Accuracy, forecasts, tables_of
from tallyveil.geography.public import PublicFolder
from tallyveil.published.manifest import StatedMargins
from tallyveil.report.accuracy import ExpectedError, ExpectedErrors, TableErrors
from tallyveil.steps.candidate import Candidate

# The report shows two digits, so it samples fewer of a level's areas than a plan does.
MOST_AREAS = 100
# The mean absolute value of a normal error, over its standard error.
MEAN_OVER_STANDARD = math.sqrt(2 / math.pi)


def expected_errors(candidate: Candidate, margins: StatedMargins | None) -> ExpectedErrors:
    specification, spine = candidate.specification, spine_of(candidate.tree, PublicFolder(candidate.geography), ())
    outline = Outline(spine, min(outline_of(specification, spine).most, MOST_AREAS))
    tables = tables_of(specification)
    (forecast,) = forecasts(specification, outline, tables, predictable(specification, outline))
    rerun = {(each.universe, each.table, each.level): each.error for each in margins.errors} if margins else {}
    rows = []
    for table in (*tables, *(specification.tables_of(specification.members) if specification.members else ())):
        name, errors = table.name if table in specification.tables else None, {}
        for level in spine.groupings:
            if table.depth >= specification.hierarchy.depth_needed(level):
                planned = forecast.accuracy.get((table.name, level))
                errors[level] = _error(planned, rerun.get((table.universe, name, level)))
        rows.append(TableErrors(name, table.title, table.universe, errors))
    return ExpectedErrors("replicates" if rerun else "planner", list(spine.groupings), rows)


def _error(planned: Accuracy | None, rerun: float | None) -> ExpectedError:
    if planned and planned.exact:
        return ExpectedError("exact", 0.0)
    if rerun is not None:
        return ExpectedError("noisy", rerun)
    if planned and planned.held:
        return ExpectedError("earlier")
    if planned and math.isfinite(planned.standard_error):
        return ExpectedError("noisy", float(f"{MEAN_OVER_STANDARD * planned.standard_error:.3g}"))
    return ExpectedError("unmeasured" if planned else "unknown")
