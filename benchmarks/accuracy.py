"""Make seeded releases of synthetic countries, score them as `tallyveil evaluate` does, and average over the seeds.

python benchmarks/accuracy.py FOLDER [STUDY ...] [--seeds N]

It prints the tables of docs/accuracy.md. FOLDER keeps the countries between runs. A study may also be the path of a
programme's configuration, for the error of its cells at each level.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import accuracy_figures as figures
import pandas as pd
from programme import persons_alone
from scale import country_of

import tallyveil
from tallyveil.evaluation.comparison import FIGURES, evaluate
from tallyveil.runtime.workers import LocalWorkers, Workers
from tallyveil.runtime.workspace import Workspace
from tallyveil.spec.config import load_config
from tallyveil.synth import synthesize_census

NO_UNITS = """
dataset = "no-units"
budget.epsilon = 4
input = { persons = "persons.parquet", areas = "areas.csv" }

[geography]
code = "GEOID"
levels = [
    { name = "state", prefix = 2, column = "TABBLKST" },
    { name = "county", prefix = 5, column = "TABBLKCOU" },
    { name = "tract", prefix = 11, column = "TABTRACT" },
    { name = "block_group", prefix = 12, column = "TABBLKGRP" },
    { name = "block", prefix = 15, column = "TABBLK", width = 4 },
]

[persons.attributes]
voting_age = { column = "VOTING_AGE", values = ["1", "2"] }
hispanic = { column = "CENHISP", values = ["1", "2"] }
"""


@dataclass(frozen=True)
class Method:
    name: str
    config: Path
    estimator: str = "bayes"


@dataclass(frozen=True)
class Study:
    methods: Callable[[Path], list[Method]]
    figures: Callable[[figures.Scores], figures.Rows]
    seeds: int


def variant(config: Path, name: str, after: str = "", before: str = "") -> Path:
    """A copy with more lines at its end or its start."""
    config.with_name(name).write_text(f"{before}\n{config.read_text(encoding='utf-8')}\n{after}\n", encoding="utf-8")
    return config.with_name(name)


def census_of(folder: Path, people: int) -> Path:
    if not (folder / f"census-{people}").exists():
        synthesize_census(folder / f"census-{people}", people)
    return folder / f"census-{people}" / "release.toml"


def preset(folder: Path) -> list[Method]:
    split = country_of(folder, 600_000) / "release.toml"
    whole = split.with_name("whole.toml")
    whole.write_text(split.read_text(encoding="utf-8").replace('split_by = ["place"]', ""), encoding="utf-8")
    smooth = variant(split, "smooth.toml", "[persons]\nkeep_spread = []")
    return [
        Method("bureau", whole, "bureau"),
        Method("default", whole),
        Method("split by place", split),
        Method("split, keep_spread = []", smooth),
    ]


def no_units(folder: Path) -> list[Method]:
    config = country_of(folder, 600_000) / "no-units.toml"
    config.write_text(NO_UNITS, encoding="utf-8")
    return [Method("bureau", config, "bureau"), Method("default", config)]


def programme(folder: Path) -> list[Method]:
    default = persons_alone(census_of(folder, 40_000))
    # A configuration that is only loaded gives each query an equal share at each level.
    levels = load_config(default).specification.as_json()["persons"]["budget"]["levels"]
    stated = "".join(f'{level} = "{share}"\n' for level, share in levels.items())
    equal = variant(default, "equal.toml", f"[persons.budget.levels]\n{stated}")
    return [Method("equal shares", equal), Method("default shares", default)]


def households(folder: Path) -> list[Method]:
    return [Method("default", census_of(folder, 40_000))]


def as_given(config: Path, folder: Path) -> list[Method]:
    return [Method("default", config)]


STUDIES = {
    "preset": Study(preset, figures.of_preset, 5),
    "no-units": Study(no_units, figures.of_leaves, 5),
    "programme": Study(programme, figures.of_programme, 5),
    "households": Study(households, figures.of_households, 2),
}


def score(job: tuple[Study, Method, int]) -> dict[str, object]:
    study, method, seed = job
    with tempfile.TemporaryDirectory() as scratch:
        home, out, start = Path(scratch, "workspace"), Path(scratch, "evaluation"), time.process_time()
        settings = {"estimator": method.estimator, "seed": seed, "home": home}
        release = tallyveil.release(method.config, Path(scratch, "release"), say=lambda _: None, **settings)
        seconds = time.process_time() - start
        evaluate(method.config, [release], out, Workspace.open(home), Workers())
        (scores,) = json.loads((out / FIGURES).read_bytes())["releases"]
    return {"method": method.name, **dict(study.figures(scores)), "CPU seconds": seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("studies", nargs="*", metavar="STUDY", help=f"Any of {', '.join(STUDIES)}. Default: all.")
    parser.add_argument("--seeds", type=int, help="Default: a number for each study, from 2 to 5.")
    arguments = parser.parse_args()
    if unknown := {name for name in arguments.studies if name not in STUDIES and not Path(name).is_file()}:
        parser.error(f"There is no study named {unknown.pop()}. Choose from {', '.join(STUDIES)}.")
    arguments.folder.mkdir(parents=True, exist_ok=True)
    with LocalWorkers() as workers:
        for name in arguments.studies or STUDIES:
            study = STUDIES.get(name) or Study(partial(as_given, Path(name)), figures.of_cells, 3)
            methods, seeds = study.methods(arguments.folder), range(1, (arguments.seeds or study.seeds) + 1)
            jobs = [(study, method, seed) for seed in seeds for method in methods]
            rows = pd.DataFrame(workers.all(name, score, jobs)).groupby("method")
            table = rows.mean().map("{:.4g}".format) + " ± " + rows.sem().map("{:.2g}".format)
            print(f"\n{name}: means of {len(seeds)} seeds, with standard errors")
            print(table.loc[[method.name for method in methods]].T.to_string(), flush=True)


if __name__ == "__main__":
    main()
