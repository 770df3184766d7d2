"""Protect one territory's tables in each of the ways, and attack and score them all alike."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tallyveil.risk.accuracy import Additivity, Error, additivity_of, error_of
from tallyveil.risk.lines import Counts
from tallyveil.risk.linking import AttackGoal, Guesses, Linker, Score
from tallyveil.risk.rebuilding import rebuild
from tallyveil.risk.rivals import perturbed, swapped
from tallyveil.risk.territory import Territory
from tallyveil.runtime.workers import Progress
from tallyveil.spec.specification import Specification


@dataclass(frozen=True)
class MethodResult:
    """`misfit` is the share of the method's counts above zero that the rebuilt records do not give."""

    error: Error
    additivity: Additivity
    misfit: float
    scores: dict[str, Score]


@dataclass(frozen=True)
class Comparison:
    """`microdata` scores the release's own records, which need no rebuilding."""

    share_swapped: float
    guesses: dict[str, Guesses]
    methods: dict[str, MethodResult]
    microdata: dict[str, Score]


def compare_methods(
    specification: Specification,
    territory: Territory,
    question: AttackGoal,
    swap_share: float,
    random: np.random.Generator,
    progress: Progress,
) -> Comparison:
    lines, ancestors, true = territory.lines, territory.ancestors, territory.true
    linker, exact = Linker(specification.persons.domain, question, true), lines.count(true, ancestors)
    moved, share_swapped = swapped(true, ancestors, specification.persons.types, swap_share, random)
    methods: dict[str, Callable[[], Counts]] = {
        "unprotected": lambda: exact,
        "swapping": lambda: lines.count(moved, ancestors),
        "cell_key": lambda: perturbed(lines, true, ancestors, random),
        "tallyveil": lambda: lines.count(territory.released, ancestors),
    }
    outcomes: dict[str, MethodResult] = {}
    for name, protect in methods.items():
        progress("rebuild the records", len(outcomes), len(methods))
        counts = protect()
        found = rebuild(lines, counts, ancestors, random)
        outcomes[name] = MethodResult(
            error_of(lines, counts, exact, specification.hierarchy.names[lines.top :]),
            additivity_of(lines, counts, ancestors),
            _misfit(counts, lines.count(found, ancestors)),
            linker.score(found),
        )
    progress("rebuild the records", len(methods), len(methods))
    return Comparison(share_swapped, linker.guesses(), outcomes, linker.score(territory.released))


def _misfit(counts: Counts, rebuilt: Counts) -> float:
    missed = sum(np.count_nonzero(level[level != other]) for level, other in zip(counts, rebuilt, strict=True))
    return float(missed / max(sum(map(np.count_nonzero, counts)), 1))
