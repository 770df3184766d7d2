"""Compare the estimate of a release's disk needs with what a seeded run on one worker really writes.

python benchmarks/disk.py CONFIG [REPLICATES]
"""

import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

import tallyveil
from tallyveil.spec.config import load_config
from tallyveil.spec.options import Options
from tallyveil.steps.space import space_needed


def size(folder: Path) -> int:
    total = 0
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError):
            total += path.stat().st_size if path.is_file() else 0
    return total


def main(config: str, replicates: int = 0) -> None:
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(1) as thread:
        home, out, peak = Path(scratch) / "workspace", Path(scratch) / "release", 0
        with tallyveil.open_release(config, out, seed=1, replicates=replicates, home=home) as steps:
            steps.prepare()
            geography = next(home.glob("seeded/*/geography"))
            space = space_needed(load_config(config).specification, geography, Options(replicates=replicates))
            for step in (steps.measure, steps.reconcile, steps.validate):
                running, done = thread.submit(step), False
                while not done:
                    done = bool(wait([running], timeout=1).done)
                    with suppress(FileNotFoundError):
                        peak = max(peak, size(home))
                running.result()
            steps.publish()
        used = {name: size(out / name) for name in ("measurements", "estimates", "intervals", "replicates")}
        used["errors"], used["intervals"] = size(out / "errors"), used["intervals"] + size(out / "subtotals")
        used |= {"tables": size(out) - sum(used.values()), "release": size(out), "workspace": peak}
    estimated = space.parts | {"release": space.release, "workspace": space.workspace}
    print(f"{'MB':14}{'estimated':>10}{'used':>10}{'ratio':>7}")
    for name in filter(used.get, used):
        print(f"{name:14}{estimated[name] / 1e6:10.2f}{used[name] / 1e6:10.2f}{estimated[name] / used[name]:7.2f}")


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
