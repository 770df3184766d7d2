"""A release from Python, without Prefect, under the same ledger and gate. `docs/python.md` shows its use."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias, TypedDict, Unpack

import pandas as pd
import pyarrow as pa

from tallyveil.errors import ConfigError, GateFailed
from tallyveil.findings import Finding
from tallyveil.geography.names import AreaNames
from tallyveil.inputs.frames import as_arrow
from tallyveil.outputs.layout import CHANGES
from tallyveil.published.figures import figures_of
from tallyveil.published.opening import Published
from tallyveil.published.tables import Selection
from tallyveil.runtime.workers import LocalWorkers, Workers
from tallyveil.runtime.workspace import Workspace
from tallyveil.spec.config import Config, config_from, load_config
from tallyveil.spec.options import Options
from tallyveil.spec.schema import INPUTS
from tallyveil.steps.measure import charge, measure
from tallyveil.steps.order import ORDER, PUBLIC, PublicSteps, run_in_order
from tallyveil.steps.prepare import prepare
from tallyveil.steps.run import Run, open_run

Configuration: TypeAlias = Path | str | Mapping[str, Any]
ROWS_AT_ONCE = 100_000


class Settings(TypedDict, total=False):
    """`persons`, `households`, `units`, `areas` and `names` are tables that stand in for the input files.

    `say` receives messages. Without it, only the notes go to standard error.
    """

    persons: pd.DataFrame | pa.Table
    households: pd.DataFrame | pa.Table
    units: pd.DataFrame | pa.Table
    areas: pd.DataFrame | pa.Table
    names: pd.DataFrame | pa.Table
    period: str | None
    follows: Path | str | None
    seed: int | None
    estimator: str
    solver: str
    replicates: int
    workers: int
    home: Path | str | None
    say: Callable[[str], None]


class Steps:
    """One release's five steps. Each runs once, in order; one that fails may be called again."""

    def __init__(self, run: Run, out: Path, workers: Workers) -> None:
        self._run, self._out, self._workers = run, out, workers
        self._public, self._left = PublicSteps(run.candidate, out, workers), list(ORDER)

    def prepare(self) -> None:
        """Check the input and freeze its cross-tabs. Spends nothing."""
        with self._turn("prepare"):
            prepare(self._run)

    def measure(self) -> None:
        """Charge the ledger and draw the noise, or reuse what was drawn before."""
        with self._turn("measure"):
            charge(self._run, self._workers)
            for level in self._run.config.specification.hierarchy.names:
                measure(self._run, level, self._workers)

    def reconcile(self) -> None:
        """Turn the measurements into consistent whole counts. From here on nothing confidential is read."""
        with self._turn("reconcile"):
            self._public.reconcile()

    def validate(self) -> None:
        """Run the gate. After `GateFailed`, the next step is `reconcile` again."""
        with self._turn("validate"):
            self._public.validate()

    def publish(self) -> Path:
        """Make the release appear, and return its folder."""
        with self._turn("publish"):
            self._public.publish()
        return self._out

    @contextmanager
    def _turn(self, step: str) -> Iterator[None]:
        if not self._left:
            raise RuntimeError("This release is closed. Call open_release() again.")
        if step != self._left[0]:
            raise RuntimeError(f"The next step is {self._left[0]}(), not {step}().")
        try:
            yield
        except GateFailed:
            self._left = list(PUBLIC)  # the candidate is gone, and the measurements are not
            raise
        self._left.pop(0)


@contextmanager
def open_release(config: Configuration, out: Path | str, **settings: Unpack[Settings]) -> Iterator[Steps]:
    """A release's steps, to call one by one inside the block. `config` is a TOML file, or its content as a dict."""
    if unknown := settings.keys() - Settings.__annotations__.keys():
        raise TypeError(f"There is no setting {min(unknown)!r}. Use: {', '.join(Settings.__annotations__)}.")
    if (count := settings.get("workers", 1)) < 1:
        raise ConfigError("`workers` must be at least 1.")
    estimator, solver = settings.get("estimator", Options.estimator), settings.get("solver", Options.solver)
    options = Options(estimator, solver, settings.get("replicates", Options.replicates))
    folder, loaded, say = Path(out).absolute(), _load(config, settings), settings.get("say", lambda message: None)

    def tell(finding: Finding) -> None:
        settings.get("say", _show)(str(finding))

    workspace, follows = Workspace.open(settings.get("home")), settings.get("follows")
    with (
        open_run(loaded, folder, settings.get("seed"), options, workspace, say, tell, follows) as run,
        LocalWorkers(count) as workers,
    ):
        steps = Steps(run, folder, workers)
        try:
            yield steps
        finally:
            steps._left.clear()  # the run's lock ends with the block


def release(config: Configuration, out: Path | str, **settings: Unpack[Settings]) -> Path:
    """Run the five steps, and return the release's folder.

    With more than one worker, a script must guard its entry point with `if __name__ == "__main__"`.
    """
    with open_release(config, out, **settings) as steps:
        run_in_order(steps)
        return steps._out


def read_tables(
    release: Path | str,
    *names: str,
    level: str | None = None,
    labels: bool = False,
    intervals: bool = False,
    flags: bool = False,
    changes: bool = False,
    area_names: bool = False,
) -> dict[str, pd.DataFrame]:
    """A release's tables, or the named ones. With `labels`, columns have their labels in place of their names."""
    selection = Selection.of(Published.open(Path(release)), names, [level] if level else [])
    if intervals + flags + changes > 1:
        raise ConfigError(
            "`intervals`, `flags` and `changes` each take the place of the values. Ask for one at a time."
        )
    selection = selection.of_changes(named=bool(names)) if changes else selection
    if intervals and not selection.has_intervals:
        raise ConfigError(
            f"{release} has no intervals. `tallyveil reconcile{selection.release.to_add_intervals}` adds them."
        )
    frames, ends = {}, ("",) * (not intervals) + ("_low", "_high") * (intervals or changes)
    for figures in figures_of(replace(selection, names=AreaNames.none())):
        table = figures.table
        content = figures.wide("intervals" if intervals else "flags" if flags else "values")
        rows = pa.concat_tables(selection.rows(table, ROWS_AT_ONCE, folder=CHANGES) if changes else content)
        frame = frames[table.name] = rows.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get if changes else None)
        if labels:
            frame.columns = ["level", "geoid", *(line.label + end for line in table.lines for end in ends)]
        if area_names:
            frame.insert(2, "name", selection.names.of(rows["level"], rows["geoid"]).to_pandas(), allow_duplicates=True)
        frame.attrs = {"title": table.title, "private": selection.private, "notes": figures.notes}
    return frames


def _show(message: str) -> None:
    """Not through `print`, `warnings` or `logging`, whose handlers may store what depends on the records."""
    sys.stderr.write(message + "\n")


def _load(config: Configuration, settings: Settings) -> Config:
    given = {name: settings.get(name) for name in INPUTS}
    tables = {name: as_arrow(name, table) for name, table in given.items() if table is not None}
    period = settings.get("period")
    if isinstance(config, Mapping):
        return config_from(dict(config) | ({} if period is None else {"period": period}), Path.cwd(), tables=tables)
    return load_config(config, period, tables=tables)
