"""Release a series twice, following and alone, and compare both with the truth.

python benchmarks/series.py CONFIG PERIOD PERIOD [PERIOD ...] [--seeds N] [--every] [--keep FOLDER]

It prints the figures of docs/series.md, as means over the seeds: for the last period, or with `--every` for each. Both
ways have the same noise. The truth is a release with a budget so large that it has no noise.
"""

import argparse
import json
import tempfile
import time
import tomllib
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd

import tallyveil

NOISELESS = {"rho": 10**6}


class Series:
    """Makes each release once, in `folder`."""

    def __init__(self, config: Path, periods: list[str], folder: Path) -> None:
        self.config, self.periods, self.folder = config.absolute(), periods, folder.absolute()

    def release(self, way: str, seed: int, at: int) -> Path:
        way = "alone" if way == "following" and not at else way
        if not (out := self.folder / f"{way}-{seed}" / self.periods[at]).exists():
            document = tomllib.loads(self.config.read_text(encoding="utf-8"))
            document |= {"budget": NOISELESS} if way == "truth" else {}
            past = self.release(way, seed, at - 1) if way == "following" else None
            with tempfile.TemporaryDirectory() as home, chdir(self.config.parent):
                started, quiet = time.process_time(), {"home": home, "say": lambda _: None}
                tallyveil.release(document, out, period=self.periods[at], seed=seed, follows=past, **quiet)
                out.with_name(f"{out.name}.json").write_text(json.dumps(time.process_time() - started))
        return out

    def figures(self, seed: int, at: int) -> Iterator[dict]:
        """A row for each way and level. Totals are those of each table."""
        truth = [_read(self.release("truth", 0, each)) for each in (at - 1, at)]
        for way in ("alone", "following"):
            before, now = (self.release(way, seed, each) for each in (at - 1, at))
            size = sum(path.stat().st_size for path in now.rglob("*") if path.is_file())
            cost = {"seconds": json.loads(now.with_name(f"{now.name}.json").read_text()), "megabytes": size / 1e6}
            old, new, ends = _read(before), _read(now), _read(now, intervals=True)
            changes = _read(now, changes=True) if way == "following" else None
            for name, level in [(key, level) for key in new for level in new[key].index.unique("level")]:
                was, true, first, last = (each[name].loc[level].to_numpy() for each in (*truth, old, new))
                found = {
                    "cell": np.abs(last - true).mean(),
                    "total": np.abs((last - true).sum(axis=1)).mean(),
                    "change": np.abs(last - first - (true - was)).mean(),
                } | _held("", ends[name].loc[level].to_numpy(), true, 2)
                found |= _held("change ", changes[name].loc[level].to_numpy(), true - was, 3) if changes else {}
                yield {"period": self.periods[at], "table": name, "level": level, "way": way} | found | cost


def _read(release: Path, **content: bool) -> dict[str, pd.DataFrame]:
    tables = tallyveil.read_tables(release, **content)
    return {name: frame.set_index(["level", "geoid"]).sort_index().astype(float) for name, frame in tables.items()}


def _held(prefix: str, columns: np.ndarray, true: np.ndarray, step: int) -> dict[str, float]:
    """The low and the high end are the last of every `step` columns."""
    low, high = columns[:, step - 2 :: step], columns[:, step - 1 :: step]
    return {f"{prefix}covered": ((low <= true) & (true <= high)).mean(), f"{prefix}margin": (high - low).mean() / 2}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path, metavar="CONFIG")
    parser.add_argument("periods", nargs="+", metavar="PERIOD")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=11)
    parser.add_argument("--every", action="store_true")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="Keep the releases here, and reuse them.")
    arguments = parser.parse_args()
    seeds, count = range(arguments.first_seed, arguments.first_seed + arguments.seeds), len(arguments.periods)
    with tempfile.TemporaryDirectory() as scratch:
        series = Series(arguments.config, arguments.periods, arguments.keep or Path(scratch))
        places = range(1 if arguments.every else count - 1, count)
        rows = pd.DataFrame(row for seed in seeds for at in places for row in series.figures(seed, at))
    means = rows.groupby(["way", "period", "table", "level"], sort=False).mean()
    ratios = (means.loc["following"] / means.loc["alone"]).drop(columns=means.filter(like="covered"))
    print(
        means.round(3).to_string(),
        "\nFollowing over alone:",
        ratios.dropna(axis=1, how="all").round(3).to_string(),
        sep="\n",
    )


if __name__ == "__main__":
    main()
