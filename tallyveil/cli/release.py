"""`tallyveil release`."""

from pathlib import Path
from typing import Annotated

import typer

from tallyveil.cli.check import ConfigFile
from tallyveil.errors import ConfigError
from tallyveil.spec.options import ESTIMATORS, SOLVERS, Options

Out = Annotated[Path, typer.Option(metavar="DIR", help="The release's folder. It must not exist yet.")]
Estimator = Annotated[str, typer.Option(metavar="NAME", help=f"One of: {', '.join(ESTIMATORS)}.")]
Solver = Annotated[str, typer.Option(metavar="NAME", help=f"One of: {', '.join(SOLVERS)}.")]
Replicates = Annotated[
    int, typer.Option(metavar="N", help="For margins of error. 25 is usual. Costs time, no privacy.")
]
Processes = Annotated[int | None, typer.Option(min=1, metavar="N", help="Processes to use. Default: one a core.")]
Verbose = Annotated[bool, typer.Option("--verbose", help="List each part of a step, with its time.")]


def release(
    config: ConfigFile,
    out: Out,
    period: Annotated[str | None, typer.Option(metavar="NAME", help="Fills {period} in the input's paths.")] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="For tests and studies: NOT PRIVATE.")] = None,
    estimator: Estimator = Options.estimator,
    solver: Solver = Options.solver,
    replicates: Replicates = Options.replicates,
    workers: Processes = None,
    dask: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")] = None,
    verbose: Verbose = False,
) -> None:
    """Prepare, measure, reconcile, validate and publish a release."""
    from tallyveil.cli.prefect_setup import prefect_session
    from tallyveil.runtime.atomic import require_new
    from tallyveil.service.series import record_by_hand
    from tallyveil.spec.config import load_config

    options = Options(estimator, solver, replicates)
    loaded = load_config(config, period)  # refuse a bad file before the seconds that Prefect takes to start
    if loaded.needs_period:
        raise ConfigError("The input's path has a {period} in it. Say which one to release with --period.")
    require_new(out)
    with prefect_session(verbose, wait=False) as session:
        from tallyveil.cli.compiling import compiling

        with compiling(loaded.specification, options) as compiled:
            from tallyveil.expectations.suite import load_library
            from tallyveil.flows.release import release as flow

            load_library()
            session.wait()
            compiled(session.progress)
        flow(config.absolute(), out.absolute(), options, seed, workers, dask, period)
    record_by_hand(config.absolute(), out)
