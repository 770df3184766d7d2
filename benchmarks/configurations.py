"""Release many generated cases, each under a cap on time and memory, and judge them against their records.

python benchmarks/configurations.py [SEEDS ...] [--processes 2] [--keep DIR] [--people N] [--seconds 300] [--gib 4]

SEEDS are numbers or ranges with both ends included, such as `7 12 100-199`. The default is 0-499.
`tests/generated.py` makes the cases, and `tests/judge.py` is the judge. Each case that is not right gets a line, and
counts by feature and outcome follow. `--keep` leaves such a case's configurations, inputs and releases in DIR/SEED.
"""

import argparse
import queue
import shutil
import sys
import tempfile
import time
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pandas as pd
from capped import Capped

sys.path.append(str(Path(__file__).parents[1] / "tests"))

OUTCOMES = ["right", "wrong", "stopped by the gate", "refused", "crashed"]


@dataclass(frozen=True)
class Result:
    """`blunt` counts the judged tables whose truth is so near zero, for their noise, that zeros would pass."""

    outcome: str
    line: str
    tables: int = 0
    blunt: int = 0


@cache
def take_shortcuts() -> None:
    import pytest
    import shortcuts

    shortcuts.take(pytest.MonkeyPatch())


def features_of(seed: int, people: int | None) -> list[str]:
    from generated import generate

    return sorted(generate(seed, people).features)


def trial(seed: int, people: int | None, folder: Path) -> Result:
    from generated import generate, try_case

    take_shortcuts()
    try:
        verdict = try_case(generate(seed, people), folder)
    except Exception as error:
        (folder / "traceback.txt").write_text(traceback.format_exc())
        place = traceback.extract_tb(error.__traceback__)[-1]
        return Result("crashed", f"crashed: {error!r} at {Path(place.filename).name}:{place.lineno}")
    bites = [bool(j.wrong_cells(name, 0 * truth)) for j in verdict.judges[-1:] for name, truth in j.truth.items()]
    return Result(verdict.outcome, str(verdict), len(bites), bites.count(False))


def seeds_of(text: str) -> range:
    first, _, last = text.partition("-")
    return range(int(first), int(last or first) + 1)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("seeds", nargs="*", type=seeds_of, default=[range(500)])
    for name, default in {"processes": 2, "people": None, "seconds": 300, "gib": 4}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--keep", type=Path)
    return parser.parse_args()


def main() -> None:
    arguments, start = parse(), time.monotonic()
    idle: queue.Queue[Capped] = queue.Queue()
    for _ in range(arguments.processes):
        idle.put(Capped(arguments.seconds, arguments.gib))

    def run(seed: int) -> tuple[list[str], Result]:
        process = idle.get()
        with tempfile.TemporaryDirectory() as folder:
            features = process.run(features_of, seed, arguments.people).result or []
            ran = process.run(trial, seed, arguments.people, Path(folder))
            idle.put(process)
            result = ran.result or Result("crashed", f"crashed: {ran.fault}")
            if result.outcome != "right":
                print(f"seed {seed} | {result.line} | {'; '.join(features)}\n", end="", flush=True)
                if arguments.keep:
                    shutil.rmtree(arguments.keep / str(seed), ignore_errors=True)
                    shutil.copytree(folder, arguments.keep / str(seed))
        return features, result

    with ThreadPoolExecutor(arguments.processes) as threads:
        results = list(threads.map(run, sorted({seed for seeds in arguments.seeds for seed in seeds})))
    counts = Counter((feature, result.outcome) for features, result in results for feature in ["all", *features])
    rows = sorted({feature for feature, _ in counts}, key=lambda feature: (feature == "all", feature))
    print(f"\n{pd.DataFrame([[counts[row, o] for o in OUTCOMES] for row in rows], rows, OUTCOMES).to_string()}\n")
    blunt, tables = sum(result.blunt for _, result in results), sum(result.tables for _, result in results)
    print(f"Zeros would pass for {blunt} of {tables} tables. It took {time.monotonic() - start:.0f} s.")
    sys.exit(counts["all", "right"] < len(results))


if __name__ == "__main__":
    main()
