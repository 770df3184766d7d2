"""Writing a whole country, a batch of block groups at a time."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tallyveil.synth import ppmf
from tallyveil.synth.blocks import draw_blocks
from tallyveil.synth.folder import OnProgress, country_folder
from tallyveil.synth.island import MOST_AREAS, write_boundaries
from tallyveil.synth.plan import RURAL, Plan, draw_plan
from tallyveil.synth.shares import batches, ranks

BATCH_PEOPLE = 500_000
DIGITS = {"state": 2, "county": 5, "tract": 11, "block_group": 12, "block": 15}

CONFIG = """\
dataset = "synthetic-{people}-seed-{seed}"
preset = "us-2020-redistricting"
area_kinds = ["place"]
split_by = ["place"]

[input]
persons = "persons.parquet"
units = "units.parquet"
areas = "areas.csv"
boundaries = "boundaries.geojson"
"""


@dataclass(frozen=True)
class Summary:
    """What was written. `config` is the file to give to `tallyveil release`."""

    config: Path
    people: int
    people_in_facilities: int
    housing_units: int
    facilities: int
    states: int
    counties: int
    tracts: int
    block_groups: int
    blocks: int
    blocks_with_a_unit: int
    places: int

    def describe_records(self) -> str:
        return f"{self.people:,} people, {self.housing_units:,} housing units and {self.facilities:,} facilities"

    def describe_areas(self) -> str:
        return (
            f"{self.states:,} states, {self.counties:,} counties, {self.tracts:,} tracts, "
            f"{self.block_groups:,} block groups, {self.blocks:,} blocks, {self.places:,} places"
        )


def synthesize(out: Path, people: int = 20_000, seed: int = 0, on_progress: OnProgress | None = None) -> Summary:
    """Write a country of exactly `people` persons to the new folder `out`, whole or not at all.

    `on_progress` is called after each batch with the persons written so far and the persons in all.
    """
    with country_folder(out, people, seed) as folder:
        counts = _write(folder, people, seed, on_progress)
    return Summary(config=out / "release.toml", **counts)


def _write(folder: Path, people: int, seed: int, on_progress: OnProgress | None) -> Counter[str]:
    """Write the files, and return the counts of a `Summary`."""
    rng = np.random.default_rng(seed)
    plan = draw_plan(people, rng)
    counts = Counter(
        states=int(plan.groups.state[-1]) + 1,
        counties=int(plan.groups.county[-1]) + 1,
        tracts=int(plan.groups.tract[-1]) + 1,
        block_groups=len(plan.groups),
        blocks=int(plan.blocks.sum()),
        people_in_facilities=int(plan.sites.people.sum()),
        facilities=int(plan.sites.facilities.sum()),
    )
    places: set[int] = set()
    with (
        ppmf.open_records(folder / "persons.parquet", ppmf.PERSON_COLUMNS) as person_file,
        ppmf.open_records(folder / "units.parquet", ppmf.UNIT_COLUMNS) as unit_file,
        (folder / "areas.csv").open("w", encoding="utf-8", newline="") as area_file,
    ):
        area_file.write(ppmf.AREAS_HEADER)
        for groups in batches(plan.groups.people, BATCH_PEOPLE):
            blocks = draw_blocks(plan, groups, rng)
            persons, housing = ppmf.draw_persons(blocks, rng), blocks.occupied + blocks.vacant
            person_file.write_table(persons)
            unit_file.write_table(ppmf.list_units(blocks))
            area_file.write(ppmf.area_lines(blocks))

            counts["people"] += len(persons)
            counts["housing_units"] += int(housing.sum())
            counts["blocks_with_a_unit"] += len(np.union1d(np.flatnonzero(housing), blocks.site_block))
            places.update(np.unique(blocks.place).tolist())
            if on_progress:
                on_progress(counts["people"], people)
    counts["places"] = len(places - {RURAL})
    _write_boundaries(folder, plan, seed)
    (folder / "release.toml").write_text(CONFIG.format(people=people, seed=seed), encoding="utf-8")
    return counts


def _write_boundaries(folder: Path, plan: Plan, seed: int) -> None:
    blocks = np.repeat(plan.groups.geoid, plan.blocks) * 1_000 + ranks(plan.blocks)
    levels = {level: np.unique(blocks // 10 ** (15 - digits)) for level, digits in DIGITS.items()}
    level = [level for level, ids in levels.items() if len(ids) <= MOST_AREAS][-1]
    ids, width = levels[level], DIGITS[level]
    above = [ids // 10 ** (width - digits) for digits in DIGITS.values() if digits < width]
    write_boundaries(folder / "boundaries.geojson", level, [f"{each:0{width}}" for each in ids.tolist()], above, seed)
