"""The release flow."""

from dataclasses import dataclass
from pathlib import Path

from prefect import flow

from tallyveil.engines import is_small
from tallyveil.runtime.workers import Workers
from tallyveil.spec.config import Config, load_config
from tallyveil.spec.options import Options
from tallyveil.steps.order import run_in_order
from tallyveil.steps.run import Run, open_run
from tallyveil.tasks.cluster import workers_for
from tallyveil.tasks.oversight import Oversight
from tallyveil.tasks.release import charge, measure, prepare, publish, reconcile, validate
from tallyveil.tasks.step import METER, Meter, say, setting, shown, tell


@flow(name="release", flow_run_name="release {out.name}", persist_result=False)
def release(
    config: Path,
    out: Path,
    options: Options,
    seed: int | None = None,
    processes: int | None = None,
    dask: str | None = None,
    period: str | None = None,
    follows: Path | None = None,
) -> None:
    release_steps(load_config(config, period), out, options, Oversight(), seed, processes, dask, follows)


def release_steps(
    config: Config,
    out: Path,
    options: Options,
    oversight: Oversight,
    seed: int | None = None,
    processes: int | None = None,
    dask: str | None = None,
    follows: Path | None = None,
) -> None:
    """Run the five steps, from confidential records to a published release."""
    with (
        open_run(config, out, seed, options, say=say, tell=tell, follows=follows) as run,
        workers_for(processes, dask) as workers,
        setting(METER, Meter(steps=5 + len(config.specification.hierarchy.names))),
    ):
        run_in_order(_Tasks(run, workers, oversight), around=shown)


@dataclass(frozen=True)
class _Tasks:
    """The five steps as Prefect tasks. Those after `measure` get only the candidate, of which nothing is secret."""

    run: Run
    workers: Workers
    oversight: Oversight

    def prepare(self) -> None:
        prepare(self.run)
        if is_small(self.run.config.specification, self.run.tree.cuts, self.run.options):
            self.workers.spare()

    def measure(self) -> None:
        self.oversight.before_charge(self.run)
        charge(self.run, self.workers)
        for level in self.run.config.specification.hierarchy.names:
            measure(self.run, level, self.workers)

    def reconcile(self) -> None:
        reconcile(self.run.candidate(), self.workers)

    def validate(self) -> None:
        validate(self.run.candidate(), self.workers)

    def publish(self) -> None:
        candidate = self.run.candidate()
        self.oversight.before_publish(candidate)
        publish(candidate, self.run.out, self.oversight.earlier(candidate), self.workers)
