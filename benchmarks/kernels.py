"""Fit and round every family of a data set with the kernels and with Pyomo, side by side.

python benchmarks/kernels.py CONFIG [--estimator NAME] [--workers N]

Both get the same problem at each stage, so that their optima can be compared. Times are CPU seconds.
"""

import argparse
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from tallyveil.engines import engine_of
from tallyveil.engines.cube import CubeEngine
from tallyveil.engines.topdown import estimate
from tallyveil.estimate.estimation import PartitionJob
from tallyveil.estimate.prior.model import LeafModel, siblings_of
from tallyveil.estimate.solve import fit_kernel, models, round_kernel
from tallyveil.estimate.solve.rounding import build_rounding
from tallyveil.estimate.splits import splits
from tallyveil.estimate.ties import initial_tables
from tallyveil.runtime.workers import LocalWorkers
from tallyveil.runtime.workspace import Workspace
from tallyveil.spec.config import load_config
from tallyveil.spec.options import ESTIMATORS, Options
from tallyveil.steps.measure import charge, measure
from tallyveil.steps.prepare import prepare
from tallyveil.steps.run import open_run


def compare(job: PartitionJob) -> tuple[Counter[str], float]:
    """Counts and times, and the most that a kernel's fit is above Pyomo's, relatively."""
    sums: Counter[str] = Counter()

    def timed(who: str, function: Callable[..., Any], *arguments: Any) -> Any:
        start = time.process_time()
        result = function(*arguments)
        sums[who] += time.process_time() - start
        return result

    model = LeafModel.read(job.estimation.prior) if job.at_leaves and job.universe.kind.has_prior else None
    worst, warm = 0.0, False
    engine = engine_of(job.universe, job.estimation.options.estimator)
    assert isinstance(engine, CubeEngine)
    evidence = engine.targets(job, job.measured())
    for split in splits(job, evidence, initial_tables(job, evidence)):
        if (problem := split.problem) is None:
            continue
        if model and (siblings := siblings_of(job.estimation.specification, split, evidence)):
            problem = model.with_posterior(problem, siblings)[0]
        problem = replace(problem, family=replace(problem.family, descendants=None))
        if not warm:  # load the compiled code
            fitted = fit_kernel.fit(problem.family, None).x
            warm = round_kernel.round_off(build_rounding(problem.family, fitted, problem.codes)) is not None
        sums["families"] += 1
        totals, declined = None, False
        for family in filter(None, (problem.first_pass, problem.family)):
            fitted, certified = timed("kernel", fit_kernel.fit, family, totals)
            reference = timed("pyomo", models.fit, family, totals, "highs")
            declined |= not certified
            sums["unfinished"] += reference is None
            if certified and reference is not None:
                optimum = family.objective(reference)
                worst = max(worst, (family.objective(fitted) - optimum) / max(optimum, family.heaviest))
            totals = fitted.sum(axis=1)
        rounding = timed("both", build_rounding, problem.family, fitted, problem.codes)
        ours, theirs = (
            timed("kernel", round_kernel.round_off, rounding),
            timed("pyomo", models.round_off, rounding, "highs"),
        )
        sums["declined"] += declined or ours is None
        sums["unfinished"] += theirs is None
        sums["unequal"] += (
            ours is not None and theirs is not None and rounding.cost_of(ours) != rounding.cost_of(theirs)
        )
    return sums, worst


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path)
    parser.add_argument("--estimator", choices=ESTIMATORS, default=Options.estimator)
    parser.add_argument("--workers", type=int)
    arguments = parser.parse_args()
    config, options = load_config(arguments.config), Options(arguments.estimator)
    with (
        tempfile.TemporaryDirectory() as home,
        open_run(config, Path(home, "unused"), 1, options, Workspace.open(home)) as run,
        LocalWorkers(arguments.workers) as workers,
    ):
        prepare(run)
        charge(run, workers)
        for level in config.specification.hierarchy.names:
            measure(run, level, workers)
        estimation = run.candidate().estimation
        estimate(estimation, workers)
        partitions = [p for depth in range(len(estimation.tree.cuts)) for p in estimation.tree.partitions(depth)]
        jobs = [PartitionJob(estimation, u.name, p) for u in config.specification.universes for p in partitions]
        results = workers.all("compare", compare, jobs)
    sums: Counter[str] = sum((partition_sums for partition_sums, _ in results), Counter())
    kernel, pyomo = sums["kernel"] + sums["both"], sums["pyomo"] + sums["both"]
    print(f"{sums['families']:,} families: kernels {kernel:.2f} s, Pyomo {pyomo:.1f} s, ratio {pyomo / kernel:.0f}")
    print(f"declined by a kernel: {sums['declined']}; by Pyomo: {sums['unfinished']}")
    print(f"roundings of unequal cost: {sums['unequal']}")
    print(f"the kernel's fit is above Pyomo's by at most {max(worst for _, worst in results):.1e}, relatively")


if __name__ == "__main__":
    main()
