"""The two ways from measurements to whole counts, behind the `Engine` protocol. `engine_of` chooses between them."""

from tallyveil.engines.cube import BureauCubeEngine, CubeEngine
from tallyveil.engines.protocol import Engine
from tallyveil.engines.records import BureauRecordsEngine, RecordsEngine
from tallyveil.spec.options import Options
from tallyveil.spec.universe import Universe

# By the way of measuring, and then by the estimator.
ENGINES: dict[str, dict[str, Engine]] = {
    "cells": {"bayes": CubeEngine(), "bureau": BureauCubeEngine()},
    "tables": {"bayes": RecordsEngine(), "bureau": BureauRecordsEngine()},
}


def engine_of(universe: Universe, estimator: str = Options.estimator) -> Engine:
    return ENGINES[universe.cells.measure][estimator]
