"""Small surveys and files for the survey tests."""

import csv
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from fastapi import FastAPI

from tallyveil.runtime.network import listen
from tallyveil.survey.collector import collector_app, collector_server
from tallyveil.survey.respondent import TOTAL, table
from tallyveil.survey.spec import Question, Survey, parse_survey
from tallyveil.survey.store import open_store

REPOSITORY = Path(__file__).parents[2]
WEIGHT = {"range": [20, 200], "epsilon": 2}
SMOKES = {"type": "yes_no", "epsilon": 1}


def survey_of(weight: dict | None = None, **keys) -> Survey:
    return parse_survey({"questions": {"weight": WEIGHT | (weight or {})}, **keys})


def question_of(mechanism: str = "bisample", epsilon: float = 2, **keys) -> Question:
    """A question on 20 to 200, compulsory only if the mechanism needs that."""
    compulsory = mechanism != "auto" and table(mechanism, epsilon).no_answer is None
    return survey_of({"mechanism": mechanism, "epsilon": epsilon, "compulsory": compulsory} | keys).questions[0]


def chances(question: Question, value: float | None) -> np.ndarray:
    """The chance of each report, by interpolating the table."""
    if value is None:
        return np.array(question.table.no_answer) / TOTAL
    rows = np.array(question.table.answers) / TOTAL
    levels = np.linspace(question.low, question.high, len(rows))
    return np.array([np.interp(value, levels, column) for column in rows.T])


def forget(page, address: str) -> None:
    """Leave a page that tests share with nothing stored at this origin. A new page would cost a new process."""
    page.goto(f"{address}/nothing")
    page.evaluate("localStorage.clear(), sessionStorage.clear()")


def rows_of(path: Path) -> list[dict[str, str]]:
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@contextmanager
def serving(app: FastAPI) -> Iterator[str]:
    with listen("127.0.0.1", 0) as listener:
        server = collector_server(app)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def collecting(survey: Survey, path: Path, origins: tuple[str, ...] = ()) -> Iterator[str]:
    """The address of a running collector."""
    with open_store(survey, path, scratch=path.parent) as store, serving(collector_app(survey, store, origins)) as url:
        yield url
