"""Writing a whole country, a batch of districts at a time."""

from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tallyveil.synth.census.areas import Districts, draw_districts
from tallyveil.synth.census.codes import CODES
from tallyveil.synth.census.households import HEAD, RESIDENT, Members, draw_members
from tallyveil.synth.census.lives import draw_lives, draw_work
from tallyveil.synth.folder import OnProgress, country_folder
from tallyveil.synth.island import MOST_AREAS, write_boundaries
from tallyveil.synth.shares import batches

BATCH_PEOPLE = 200_000
LEVELS = ("region", "municipality", "district")
TEXT = pa.dictionary(pa.int32(), pa.string())
SCHEMA = pa.schema({"district": TEXT, "household": pa.int64(), "age": pa.int16()} | dict.fromkeys(CODES, TEXT))


@dataclass(frozen=True)
class CensusSummary:
    """What was written. `config` is the file to give to `tallyveil release`."""

    config: Path
    people: int
    people_in_institutions: int
    households: int
    regions: int
    municipalities: int
    districts: int

    def describe_records(self) -> str:
        return (
            f"{self.people:,} people ({self.households:,} households, "
            f"and {self.people_in_institutions:,} people in institutions)"
        )

    def describe_areas(self) -> str:
        return f"{self.regions:,} regions, {self.municipalities:,} municipalities, {self.districts:,} districts"


def synthesize_census(
    out: Path, people: int = 20_000, seed: int = 0, on_progress: OnProgress | None = None
) -> CensusSummary:
    """Write a country as `synthesize` does, but with a programme of tables of persons and of their households."""
    with country_folder(out, people, seed) as folder:
        rng = np.random.default_rng(seed)
        districts = draw_districts(people, rng)
        codes = [_area_codes(districts, level) for level in LEVELS]
        lines = "".join(",".join(row) + "\n" for row in [LEVELS, *zip(*codes, strict=True)])
        (folder / "areas.csv").write_text(lines, encoding="utf-8", newline="")
        _write_boundaries(folder, districts, codes, seed)
        written = households = 0
        # With no Arrow schema in the file, readers see plain strings.
        with pq.ParquetWriter(folder / "persons.parquet", SCHEMA, compression="zstd", store_schema=False) as file:
            for rows in batches(districts.people, BATCH_PEOPLE):
                if not districts[rows].people.any():
                    continue
                members = draw_members(districts[rows], rng)
                file.write_table(_draw_persons(districts[rows], members, codes[-1][rows], households, rng))
                written, households = written + len(members.age), households + int(np.sum(members.role == HEAD))
                if on_progress:
                    on_progress(written, people)
        programme = files(__package__).joinpath("release.toml").read_text(encoding="utf-8")
        programme = programme.replace('"example-census"', f'"synthetic-census-{people}-seed-{seed}"')
        (folder / "release.toml").write_text(programme, encoding="utf-8")
    in_institutions = int(districts.residents.sum())
    return CensusSummary(out / "release.toml", written, in_institutions, households, *(len(set(c)) for c in codes))


def _write_boundaries(folder: Path, districts: Districts, codes: list[list[str]], seed: int) -> None:
    depth = max(depth for depth, ids in enumerate(codes) if len({*ids}) <= MOST_AREAS)
    ids, firsts = np.unique(codes[depth], return_index=True)
    above = [getattr(districts, level)[firsts] for level in LEVELS[:depth]]
    write_boundaries(folder / "boundaries.geojson", LEVELS[depth], ids.tolist(), above, seed)


def _area_codes(districts: Districts, level: str) -> list[str]:
    """For each district, the code of its area at this level: a letter and a number, as wide as the last one."""
    numbers = (getattr(districts, level) + 1).tolist()
    width = len(str(numbers[-1]))
    return [f"{level[0].upper()}{number:0{width}}" for number in numbers]


def _draw_persons(
    districts: Districts, members: Members, codes: list[str], households_before: int, rng: np.random.Generator
) -> pa.Table:
    values = {"sex": members.sex} | draw_lives(districts, members, rng)
    values |= draw_work(districts, members, values["birthplace"], rng)
    resident = members.role == RESIDENT
    columns = {
        "district": pa.DictionaryArray.from_arrays(members.district.astype(np.int32), codes),
        "household": pa.array(households_before + np.cumsum(members.role == HEAD), mask=resident),
        "age": members.age.astype(np.int16),
    }
    for name, known in CODES.items():
        index = pa.array(values[name].astype(np.int32), mask=resident if name == "tenure" else None)
        columns[name] = pa.DictionaryArray.from_arrays(index, [code.name.lower() for code in known])
    return pa.table(columns, schema=SCHEMA)
