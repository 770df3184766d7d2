"""`tallyveil evaluate` and `risk`, which hold a release against the records."""

from pathlib import Path
from typing import Annotated

import typer

from tallyveil.cli.init import listed
from tallyveil.cli.judging import judging_aside
from tallyveil.cli.release import Processes
from tallyveil.cli.terminal import display, say
from tallyveil.runtime.workers import LocalWorkers
from tallyveil.runtime.workspace import Workspace


@judging_aside()
def evaluate(
    config: Annotated[Path, typer.Argument(help="The configuration that names the confidential input.")],
    releases: Annotated[list[Path], typer.Argument(metavar="RELEASE...", help="The folders of releases of it.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder, outside every release.")],
    workers: Processes = None,
) -> None:
    """Compare releases with the confidential input. The result is confidential."""
    from tallyveil.evaluation import comparison

    folders = [release.absolute() for release in releases]
    with display() as screen, LocalWorkers(workers, screen.progress) as pool:
        comparison.evaluate(config.absolute(), folders, out.absolute(), Workspace.open(), pool)
    say(comparison.WRITTEN.format(out / comparison.PAGE))


@judging_aside()
def risk(
    config: Annotated[Path, typer.Argument(help="The configuration that names the confidential input.")],
    release: Annotated[Path, typer.Argument(help="The folder of a release of it.")],
    known: Annotated[
        list[str],
        typer.Option(metavar="NAMES", help="Attributes or recodes that a neighbour knows, such as sex,age15."),
    ],
    secret: Annotated[list[str], typer.Option(metavar="NAMES", help="What they try to learn, such as role.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder, outside every release.")],
    swap_share: Annotated[
        float, typer.Option(metavar="SHARE", help="The share of households that the comparison with swapping swaps.")
    ] = 0.5,
) -> None:
    """Study what the tables give away, beside swapping and cell keys. The result is confidential."""
    from tallyveil.risk.study import PAGE, WRITTEN, Study

    known, secret = listed(",".join(known)), listed(",".join(secret))
    study = Study.open(config.absolute(), release.absolute(), known, secret, swap_share, out.absolute())
    with display() as screen:
        study.run(Workspace.open(), screen.progress)
    say(WRITTEN.format(out / PAGE))
