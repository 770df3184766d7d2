"""`tallyveil check`, `release`, `reconcile` and `verify`: the commands that run the steps of a release."""

from pathlib import Path
from typing import Annotated

import typer

from tallyveil.cli.judging import judging_aside
from tallyveil.cli.terminal import console, display, say, tell
from tallyveil.errors import ConfigError
from tallyveil.runtime.atomic import require_new
from tallyveil.runtime.workers import LocalWorkers
from tallyveil.runtime.workspace import Workspace
from tallyveil.spec.options import ESTIMATORS, SOLVERS, Options

ConfigFile = Annotated[Path, typer.Argument(help="The configuration, a TOML file.")]
Period = Annotated[str | None, typer.Option(metavar="NAME", help="The period, in place of the configuration's.")]
Out = Annotated[Path, typer.Option(metavar="DIR", help="The release's folder. It must not exist yet.")]
Estimator = Annotated[str, typer.Option(metavar="NAME", help=f"One of: {', '.join(ESTIMATORS)}.")]
Solver = Annotated[str, typer.Option(metavar="NAME", help=f"One of: {', '.join(SOLVERS)}.")]
Replicates = Annotated[
    int, typer.Option(metavar="N", help="Check the margins of error by reruns. 25 is usual. Costs time, no privacy.")
]
Processes = Annotated[int | None, typer.Option(min=1, metavar="N", help="Processes to use. Default: one a core.")]
Verbose = Annotated[bool, typer.Option("--verbose", help="List each part of a step, with its time.")]
SAME = "Default: as in the release."


@judging_aside()
def check(config: ConfigFile, period: Period = None) -> None:
    """Say what was understood of the input, and fail on whatever would stop a release. Spends nothing."""
    from tallyveil.spec.config import load_config, require_confirmed

    loaded = load_config(config, period, unconfirmed=True)
    from tallyveil.steps.check import check as screen

    new = screen(loaded, Workspace.open(), say, tell)
    require_confirmed(loaded.document)
    charge = "It would be a new charge" if new else "It is charged already, and would reuse its measurements"
    say(f"The input passes every check, and nothing stops a release. {charge}. Nothing was spent.")


def release(
    config: ConfigFile,
    out: Out,
    period: Annotated[str | None, typer.Option(metavar="NAME", help="Fills {period} in the input's paths.")] = None,
    follows: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The release of an earlier period, to gain accuracy from.")
    ] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="For tests and studies: NOT PRIVATE.")] = None,
    estimator: Estimator = Options.estimator,
    solver: Solver = Options.solver,
    replicates: Replicates = Options.replicates,
    workers: Processes = None,
    dask: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")] = None,
    verbose: Verbose = False,
) -> None:
    """Prepare, measure, reconcile, validate and publish a release."""
    from tallyveil.cli.connection import prefect_session
    from tallyveil.spec.config import load_config

    options = Options(estimator, solver, replicates)
    loaded = load_config(config, period)  # refuse a bad file before the seconds that Prefect takes to start
    if loaded.needs_period:
        raise ConfigError("The input's path has a {period} in it. Say which one to release with --period.")
    require_new(out)
    if follows:
        from tallyveil.published.opening import Published
        from tallyveil.published.past import require_followable

        require_followable(Published.open(follows), loaded, seed)
    with prefect_session(verbose) as session:
        from tallyveil.cli.compiling import compiling

        with compiling(loaded.specification, options) as compiled:
            from tallyveil.flows.release import release as flow
            from tallyveil.service.series import record_by_hand

            session.wait()
            compiled(session.progress)
        flow(config.absolute(), out.absolute(), options, seed, workers, dask, period, follows and follows.absolute())
    record_by_hand(config.absolute(), out)


@judging_aside()
def reconcile(
    release: Annotated[Path, typer.Argument(metavar="RELEASE", help="A published release's folder.")],
    out: Out,
    estimator: Annotated[str | None, typer.Option(metavar="NAME", help=f"{' or '.join(ESTIMATORS)}. {SAME}")] = None,
    solver: Annotated[str | None, typer.Option(metavar="NAME", help=f"{' or '.join(SOLVERS)}. {SAME}")] = None,
    replicates: Annotated[int | None, typer.Option(metavar="N", help=f"Check the margins of error. {SAME}")] = None,
    workers: Processes = None,
    verbose: Verbose = False,
) -> None:
    """Make a new release from a published one's measurements and invariants alone. It costs no privacy."""
    from tallyveil.cli.compiling import compiling
    from tallyveil.engines import is_small
    from tallyveil.outputs.layout import REPORT
    from tallyveil.outputs.seeded import WARNING
    from tallyveil.published.opening import Published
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
        if is_small(candidate.specification, candidate.tree.cuts, options):
            pool.spare()
        run_in_order(PublicSteps(lambda: candidate, out.absolute(), pool), PUBLIC, screen.step)
    for finding in tables_left_out(published.manifest.specification):
        say(str(finding))
    say(f"Published {out}. The report is {out / REPORT}")
    if not published.private:
        say(WARNING)


@judging_aside()
def verify(
    release: Annotated[Path, typer.Argument(metavar="DIR", help="The release's folder.")],
    workers: Processes = None,
    verbose: Verbose = False,
) -> None:
    """Check a release's hashes, and run the gate on it again."""
    from tallyveil.gate import verification
    from tallyveil.outputs.seeded import WARNING

    say(f"Verifying {release.resolve()}")
    with display(verbose) as screen, LocalWorkers(workers, screen.progress) as pool, screen.step("check"):
        result = verification.verify(release.resolve(), pool)
    for verdict in result.verdicts:
        console.print(
            f"{'passed' if verdict.passed else 'FAILED'}  {verdict.rule}", style=None if verdict.passed else "red"
        )
        for place in verdict.places:
            say(f"          {place}")
    for idle in result.not_applicable:
        console.print(f"n/a     {idle.rule} ({idle.reason})", style="dim")
    for rule in result.not_run:
        console.print(f"not run {rule}", style="dim")
    if not result.private:
        console.print(WARNING, style="red")
    result.require_passed()
    say(f'This release of "{result.dataset}" passes all {len(result.verdicts)} checks that apply.')
    say(f"Compare the SHA-256 of its manifest with the publisher's: {result.digest}")
