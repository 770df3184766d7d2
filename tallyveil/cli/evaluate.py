"""`tallyveil evaluate`."""

from pathlib import Path
from typing import Annotated

import typer

from tallyveil.cli.release import Processes


def evaluate(
    config: Annotated[Path, typer.Argument(help="The configuration that names the confidential input.")],
    releases: Annotated[list[Path], typer.Argument(metavar="RELEASE...", help="The folders of releases of it.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder, outside every release.")],
    workers: Processes = None,
) -> None:
    """Compare releases with the confidential input. The result is confidential."""
    from tallyveil.cli.prefect_setup import prefect_session
    from tallyveil.evaluation.subjects import open_subjects

    open_subjects(config, releases, out)  # refuse before the seconds that Prefect takes to start
    with prefect_session():
        from tallyveil.flows.confidential import evaluate as flow

        flow(config.absolute(), [release.absolute() for release in releases], out.absolute(), workers)
