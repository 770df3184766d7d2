"""Compare the estimate of a release's disk needs with what a seeded run really writes.

python benchmarks/disk.py CONFIG [ESTIMATOR]
"""

import sys
import tempfile
from pathlib import Path

import tallyveil
from tallyveil.options import Options
from tallyveil.spec.config import load_config
from tallyveil.steps.space import space_needed


def size(*folders: Path) -> int:
    return sum(path.stat().st_size for folder in folders for path in folder.rglob("*") if path.is_file())


def main(config: str, estimator: str = Options.estimator) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        home, out = Path(scratch) / "workspace", Path(scratch) / "release"
        with tallyveil.open_release(config, out, seed=1, estimator=estimator, home=home) as steps:
            steps.prepare()
            (run,) = (home / "seeded").iterdir()
            space = space_needed(load_config(config).specification, run / "geography", Options(estimator))
            steps.measure()
            steps.reconcile()
            steps.validate()
            (stage,) = run.glob("drafts/*/release")
            used = {name: size(stage / name) for name in ("measurements", "estimates")}
            used["tables"] = size(stage) - sum(used.values())
            used |= {
                "scratch": size(stage.parent, run / "geography") - size(stage),
                "crosstabs": size(run / "crosstabs"),
            }
            used |= {"release": size(stage), "workspace": size(run)}
    print(f"{'MB':14}{'estimated':>10}{'used':>10}{'ratio':>7}")
    for name, estimated in (space.parts | {"release": space.release, "workspace": space.workspace}).items():
        if used[name]:
            print(f"{name:14}{estimated / 1e6:10.2f}{used[name] / 1e6:10.2f}{estimated / used[name]:7.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
