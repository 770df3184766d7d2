"""The flows that hold a published release against the records: its errors, and what its tables give away."""

from pathlib import Path

from prefect import flow

from tallyveil.tasks.published import compare, study_risk


@flow(name="evaluate", persist_result=False)
def evaluate(config: Path, releases: list[Path], out: Path, processes: int | None = None) -> None:
    """Compare releases with the confidential input. The result is confidential, and goes only to the folder `out`."""
    compare(config, releases, out, processes)


@flow(name="risk", persist_result=False)
def risk(config: Path, release: Path, known: list[str], secret: list[str], out: Path, swap_share: float = 0.5) -> None:
    """Rebuild persons from a release's tables, and from others. The result is confidential, and goes only to `out`."""
    study_risk(config, release, known, secret, swap_share, out)
