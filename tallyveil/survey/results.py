"""Every estimate of a survey, overall and by group, and `estimates.csv`."""

import math
from collections import Counter
from dataclasses import astuple, dataclass, replace
from pathlib import Path

from tallyveil.findings import Finding, Note
from tallyveil.survey.estimator import MISFIT, Estimate, Interval, estimate, unestimated
from tallyveil.survey.report_format import csv_fields
from tallyveil.survey.spec import Question, Survey
from tallyveil.survey.tally import Group, Tally

HEADER = (
    *("question", "statistic", "estimate", "low", "high", "unclipped", "unclipped_low", "unclipped_high"),
    *("grouping", "group", "reports", "respondents", "note"),
)


@dataclass(frozen=True)
class Result:
    """One question in one group."""

    question: Question
    group: Group
    reports: int
    respondents: int
    estimates: dict[str, Estimate]


def estimate_survey(survey: Survey, tally: Tally) -> tuple[tuple[Result, ...], list[Finding]]:
    """The results, and the notes on them.

    A question whose reports misfit in one group has no estimate in any. Those reports count toward other groups too,
    and a group may be too small to show the same fault.
    """
    results = []
    for group in tally.groups:
        for number, question in enumerate(survey.questions):
            counts, respondents = group.counts[number], group.respondents(survey, number)
            estimates = estimate(
                question, counts, respondents=respondents, confidence=survey.confidence, min_reports=survey.min_reports
            )
            results.append(Result(question, group, sum(counts), respondents, estimates))
    misfits: dict[str, Group] = {}
    for result in results:
        if result.estimates == unestimated(MISFIT):
            misfits.setdefault(result.question.name, result.group)
    sound = (found for r in results if r.question.name not in misfits for found in r.estimates.values())
    reasons = Counter(found.note for found in sound if found.note)
    fix = "Check the epsilon, and the client that made them."
    notes = [
        Finding(Note.reports_misfit, f"{name} is not estimated, as {MISFIT} ({group}). {fix}", public=True)
        for name, group in misfits.items()
    ]
    notes += [Finding(Note.not_estimated, f"{n:,} figure(s) {reason}.", public=True) for reason, n in reasons.items()]
    return tuple(replace(r, estimates=unestimated(MISFIT)) if r.question.name in misfits else r for r in results), notes


def write_estimates(results: tuple[Result, ...], path: Path) -> None:
    """What cannot be estimated has blanks for numbers, and the reason in `note`."""
    with path.open("w", encoding="utf-8", newline="") as file:
        print(csv_fields(HEADER), file=file)
        for result in results:
            about = (result.group.grouping, result.group.label, result.reports, result.respondents)
            for found in result.estimates.values():
                numbers = (*_cells(found.published), *_cells(found.published and found.unclipped))
                print(csv_fields((result.question.name, found.statistic, *numbers, *about, found.note)), file=file)


def _cells(interval: Interval | None) -> list[str]:
    return ["" if math.isnan(value) else repr(value) for value in astuple(interval)] if interval else [""] * 3
