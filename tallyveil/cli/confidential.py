"""`tallyveil evaluate` and `risk`, which hold a release against the records."""

from pathlib import Path
from typing import Annotated

import typer

from tallyveil.cli.init import listed
from tallyveil.cli.release import Processes


def evaluate(
    config: Annotated[Path, typer.Argument(help="The configuration that names the confidential input.")],
    releases: Annotated[list[Path], typer.Argument(metavar="RELEASE...", help="The folders of releases of it.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder, outside every release.")],
    workers: Processes = None,
) -> None:
    """Compare releases with the confidential input. The result is confidential."""
    from tallyveil.cli.connection import prefect_session
    from tallyveil.evaluation.subjects import open_subjects

    open_subjects(config, releases, out)  # refuse before the seconds that Prefect takes to start
    with prefect_session() as session:
        from tallyveil.flows.confidential import evaluate as flow

        session.wait()
        flow(config.absolute(), [release.absolute() for release in releases], out.absolute(), workers)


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
    from tallyveil.cli.connection import prefect_session
    from tallyveil.risk.study import Study

    known, secret = listed(",".join(known)), listed(",".join(secret))
    Study.open(config, release, known, secret, swap_share, out)  # refuse before the seconds that Prefect takes to start
    with prefect_session() as session:
        from tallyveil.flows.confidential import risk as flow

        session.wait()
        flow(config.absolute(), release.absolute(), known, secret, out.absolute(), swap_share)
