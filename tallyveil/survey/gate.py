"""Judge `estimates.csv`, as it was written, before it is published."""

from pathlib import Path

import pyarrow as pa

from tallyveil import sql
from tallyveil.expectations.suite import Check, load_suite, run_suite
from tallyveil.survey.estimator import CANNOT, STATISTICS, possible
from tallyveil.survey.spec import Survey
from tallyveil.survey.tally import Tally


def check_estimates(survey: Survey, tally: Tally, estimates: Path, *, scratch: Path) -> list[Check]:
    expected = []
    for group in tally.groups:
        for number, question in enumerate(survey.questions):
            for statistic in STATISTICS:
                lowest, highest = possible(question, statistic, group.respondents(survey, number))
                about = {"question": question.name, "grouping": group.grouping, "group": group.label}
                expected.append({**about, "statistic": statistic, "lowest": lowest, "highest": highest})
    faults = sql.query(
        "survey_checks",
        path=sql.file_literal(estimates),
        cannot=CANNOT,
        min_reports=survey.min_reports,
        counted=tally.lines - tally.repeats,
    )
    with sql.connect(scratch) as database:
        database.register("expected", pa.Table.from_pylist(expected))
        return run_suite(load_suite("survey"), database.sql(faults).df())
