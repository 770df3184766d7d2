"""Hold the margins of error of some configurations against their records, pooled over several seeded releases.

python benchmarks/margins.py CONFIG [CONFIG ...] [--seeds N] [--first-seed N] [--replicates N] [--json FOLDER]

It prints the figures of docs/accuracy.md, as `tallyveil evaluate` gives them. A row of few values is left out.
"""

import argparse
import json
import tempfile
from pathlib import Path

import tallyveil
from tallyveil.evaluation.comparison import FIGURES, evaluate
from tallyveil.runtime.workers import Workers
from tallyveil.runtime.workspace import Workspace

FEWEST_VALUES = 200


def figures(config: Path, seeds: range, replicates: int) -> dict:
    with tempfile.TemporaryDirectory() as scratch:
        home, out = Path(scratch, "workspace"), Path(scratch, "evaluation")
        settings = {"home": home, "replicates": replicates, "say": lambda _: None}
        releases = [tallyveil.release(config, Path(scratch, str(seed)), seed=seed, **settings) for seed in seeds]
        evaluate(config, releases, out, Workspace.open(home), Workers())
        evaluation = json.loads((out / FIGURES).read_bytes())
    return evaluation["pooled_intervals"] or evaluation["releases"][0]["intervals"]


def spans(intervals: dict) -> dict[str, str]:
    """The least and the most of each kind of figure."""
    found: dict[str, list[float]] = {}
    for row in (row for row in intervals["summary"] if row["cells"] >= FEWEST_VALUES):
        found.setdefault(f"covered, by {row['by']}", []).append(100 * row["coverage"])
    for row in intervals["stated_errors"]:
        found.setdefault(f"stated over real error, by {row['by']}", []).extend(filter(None, [row["ratio"]]))
        if row["by"] == "level" and row["width_over_replicates"]:
            found.setdefault("width over the replicates'", []).append(row["width_over_replicates"])
    return {name: f"{min(values):.3g} to {max(values):.3g}" for name, values in found.items() if values}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", nargs="+", type=Path, metavar="CONFIG")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=11, help="The method's constants were fitted with seed 1.")
    parser.add_argument("--replicates", type=int, default=0)
    parser.add_argument("--json", type=Path, metavar="FOLDER", help="Keep every figure. They are confidential.")
    arguments = parser.parse_args()
    for config in arguments.configs:
        seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
        intervals = figures(config, seeds, arguments.replicates)
        if arguments.json:
            name = f"{config.absolute().parent.name}-{config.stem}.json"
            (arguments.json / name).write_text(json.dumps(intervals), encoding="utf-8")
        print(config, *(f"  {name}: {span}" for name, span in spans(intervals).items()), sep="\n", flush=True)


if __name__ == "__main__":
    main()
