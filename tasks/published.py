"""The tasks that take a published release: checking it, and comparing it with the confidential input."""

from dataclasses import replace
from pathlib import Path

from tallyveil.evaluation.comparison import PAGE, WRITTEN, evaluate
from tallyveil.gate import verification
from tallyveil.outputs.seeded import WARNING
from tallyveil.risk import study
from tallyveil.runtime.workers import LocalWorkers
from tallyveil.runtime.workspace import Workspace
from tallyveil.tasks.artifacts import show_checks
from tallyveil.tasks.step import progress, say, step


@step("verify")
def verify(release: Path, processes: int | None) -> str:
    """Check a published release, and return the verdict in words. One that fails raises `GateFailed`."""
    with LocalWorkers(processes, progress) as workers:
        result = verification.verify(release, workers)
    if not result.private:
        say(WARNING)
        result = replace(result, verdicts=verification.placeless(result.verdicts))
    show_checks(result.verdicts, result.not_run)
    result.require_passed()
    verdict = f"{release} passes all {len(result.verdicts)} checks that apply. "
    verdict += f"The SHA-256 of its manifest is {result.digest}"
    say(verdict)
    return verdict if result.private else f"{WARNING} {verdict}"


@step("compare", "compare with the input")
def compare(config: Path, releases: list[Path], out: Path, processes: int | None) -> None:
    """Measure the releases' errors against the input. Prefect learns only where the result is."""
    with LocalWorkers(processes, progress) as workers:
        evaluate(config, releases, out, Workspace.open(), workers)
    say(WRITTEN.format(out / PAGE))


@step("study", "study the risk")
def study_risk(config: Path, release: Path, known: list[str], secret: list[str], swap_share: float, out: Path) -> None:
    """Study what the release's tables give away. Prefect learns only where the result is."""
    study.Study.open(config, release, known, secret, swap_share, out).run(Workspace.open(), progress)
    say(study.WRITTEN.format(out / study.PAGE))
