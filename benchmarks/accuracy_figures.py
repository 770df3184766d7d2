"""The figures that each study of accuracy.py takes from one release's entry in `evaluation.json`."""

from collections.abc import Iterator
from statistics import fmean
from typing import Any

Scores = dict[str, Any]
Rows = Iterator[tuple[str, float | None]]
# Lines of the US preset's table P2. Each race leaves out Hispanic people.
GROUPS = {"White": "P0020005", "Hispanic": "P0020002", "Black": "P0020006", "Asian": "P0020008"}
RARE_GROUPS = {"American Indian and Alaska Native": "P0020007", "Two or more races": "P0020011"}


def of_leaves(scores: Scores) -> Rows:
    for level, errors in scores["levels"].items():
        yield f"{level}: total", errors["total"]
        yield f"{level}: cells", errors["cells"]
    for size, leaves in scores["leaf_sizes"].items():
        yield f"bias, leaves of {size}", leaves["bias"]
    yield from _zeros(scores)


def of_preset(scores: Scores) -> Rows:
    yield from of_leaves(scores)
    for rule, leaves in scores["impossible_leaves"].items():
        yield from ((f"impossible leaves, {rule}: {side}", count) for side, count in leaves.items())
    for name, column in GROUPS.items():
        sides = scores["groups"][column]["dissimilarity"]["block"]
        yield from ((f"block dissimilarity, {name}: {side}", index) for side, index in sides.items())
    for standing in ("majority", "small_minority"):
        for name, column in (GROUPS | RARE_GROUPS).items():
            found = scores["groups"][column][standing]
            yield from ((f"{standing}, {name}: {figure}", value) for figure, value in found.items())


def of_cells(scores: Scores) -> Rows:
    for universe in scores["tables"]:
        errors = {level: found["table_cell"][universe] for level, found in scores["levels"].items()}
        errors = {level: error for level, error in errors.items() if error is not None}
        yield from ((f"{universe}, {level}: cell", error) for level, error in errors.items())
        yield f"{universe}: mean of the levels", fmean(errors.values())


def of_programme(scores: Scores) -> Rows:
    yield from of_cells(scores)
    yield "district: total", scores["levels"]["district"]["total"]
    yield from _zeros(scores)


def of_households(scores: Scores) -> Rows:
    yield from of_programme(scores)
    yield "district: households", scores["levels"]["district"]["queries"]["households"]["total"]


def _zeros(scores: Scores) -> Rows:
    return ((kind, found["share"]) for kind, found in scores["zeros"].items() if found)
