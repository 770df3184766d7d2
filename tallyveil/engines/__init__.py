"""The two ways from measurements to whole counts, behind the `Engine` protocol. `engine_of` chooses between them."""

from tallyveil.engines.cube import BureauCubeEngine, CubeEngine
from tallyveil.engines.protocol import Engine
from tallyveil.engines.records import BureauRecordsEngine, RecordsEngine
from tallyveil.spec.options import Options
from tallyveil.spec.specification import Specification
from tallyveil.spec.universe import Universe

FEW_LEAVES, FEW_COUNTS = 2_000, 4_000_000
# By the way of measuring, and then by the estimator.
ENGINES: dict[str, dict[str, Engine]] = {
    "cells": {"bayes": CubeEngine(), "bureau": BureauCubeEngine()},
    "tables": {"bayes": RecordsEngine(), "bureau": BureauRecordsEngine()},
}


def engine_of(universe: Universe, estimator: str = Options.estimator) -> Engine:
    return ENGINES[universe.cells.measure][estimator]


def is_small(specification: Specification, cuts: list[list[int]], options: Options) -> bool:
    """Whether a release with these partitions would take one process less time than it takes to start others.

    That leaves out a search among many records, which musters them itself.
    """
    return not options.replicates and options.solver == "auto" and has_few_counts(specification, cuts)


def has_few_counts(specification: Specification, cuts: list[list[int]]) -> bool:
    """The same for work that only reads a release, and so takes as long whatever made its counts."""
    leaves = cuts[-1][-1]
    return leaves <= FEW_LEAVES and leaves * specification.persons.width <= FEW_COUNTS
