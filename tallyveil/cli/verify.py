"""`tallyveil verify`."""

from pathlib import Path
from typing import Annotated

import typer

from tallyveil.cli.release import Processes, Verbose


def verify(
    release: Annotated[Path, typer.Argument(metavar="DIR", help="The release's folder.")],
    workers: Processes = None,
    verbose: Verbose = False,
) -> None:
    """Check a release's hashes, and run the gate on it again."""
    from tallyveil.cli.terminal import console, display, say
    from tallyveil.gate import verification
    from tallyveil.runtime.workers import LocalWorkers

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
        console.print("NOT PRIVATE: this release's noise follows from a seed. Do not publish it.", style="red")
    result.require_passed()
    say(f'This release of "{result.dataset}" passes all {len(result.verdicts)} checks that apply.')
    say(f"Compare the SHA-256 of its manifest with the publisher's: {result.digest}")
