"""`tallyveil reconcile`."""

from pathlib import Path
from typing import Annotated

import typer

from tallyveil.cli.release import Out, Processes, Verbose
from tallyveil.spec.options import ESTIMATORS, SOLVERS, Options

SAME = "Default: as in the release."


def reconcile(
    release: Annotated[Path, typer.Argument(metavar="RELEASE", help="A published release's folder.")],
    out: Out,
    estimator: Annotated[str | None, typer.Option(metavar="NAME", help=f"{' or '.join(ESTIMATORS)}. {SAME}")] = None,
    solver: Annotated[str | None, typer.Option(metavar="NAME", help=f"{' or '.join(SOLVERS)}. {SAME}")] = None,
    replicates: Annotated[int | None, typer.Option(metavar="N", help=f"For margins of error. {SAME}")] = None,
    workers: Processes = None,
    verbose: Verbose = False,
) -> None:
    """Make a new release from a published one's measurements and invariants alone. It costs no privacy."""
    from tallyveil.cli.compiling import compiling
    from tallyveil.cli.terminal import display, say
    from tallyveil.outputs.layout import REPORT
    from tallyveil.outputs.seeded import WARNING
    from tallyveil.published.opening import Published
    from tallyveil.runtime.workers import LocalWorkers
    from tallyveil.runtime.workspace import Workspace
    from tallyveil.spec.cautions import tables_left_out
    from tallyveil.steps.order import PUBLIC, PublicSteps, run_in_order
    from tallyveil.steps.reopen import reopen

    published = Published.open(release.absolute())
    before = published.manifest.options
    options = Options(
        estimator or before.estimator, solver or before.solver, before.replicates if replicates is None else replicates
    )
    with (
        reopen(published, out.absolute(), options, Workspace.open()) as candidate,
        compiling(candidate.specification, options) as compiled,
        display(verbose) as screen,
        LocalWorkers(workers, screen.progress) as pool,
    ):
        compiled(screen.progress)
        run_in_order(PublicSteps(lambda: candidate, out.absolute(), pool), PUBLIC, screen.step)
    for finding in tables_left_out(published.manifest.specification):
        say(str(finding))
    say(f"Published {out}. The report is {out / REPORT}")
    if not published.private:
        say(WARNING)
