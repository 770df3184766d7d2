"""A release from Python, without Prefect, under the same ledger and gate."""

from collections.abc import Callable
from pathlib import Path

from tallyveil.options import Options
from tallyveil.spec.config import load_config
from tallyveil.steps.measure import charge, measure
from tallyveil.steps.prepare import prepare
from tallyveil.steps.publish import publish
from tallyveil.steps.reconcile import reconcile
from tallyveil.steps.run import open_run
from tallyveil.steps.validate import validate
from tallyveil.workers import LocalWorkers
from tallyveil.workspace import Workspace


def release(
    config: Path | str,
    out: Path | str,
    *,
    seed: int | None = None,
    estimator: str = Options.estimator,
    solver: str = Options.solver,
    workers: int = 1,
    home: Path | str | None = None,
    say: Callable[[str], None] = lambda message: None,
) -> Path:
    """Run the five steps for a configuration file, and return the release's folder.

    With more than one worker, a script must guard its entry point with `if __name__ == "__main__"`.
    """
    folder, options = Path(out).absolute(), Options(estimator, solver)
    loaded = load_config(config)
    with (
        open_run(loaded, folder, seed, options, Workspace.open(home), say) as run,
        LocalWorkers(workers) as pool,
    ):
        prepare(run)
        charge(run, pool)
        for level in loaded.specification.hierarchy.names:
            measure(run, level, pool)
        draft = run.draft()
        reconcile(draft, pool)
        validate(draft, pool)
        publish(draft, folder, pool)
    return folder
