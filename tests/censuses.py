"""Tiny censuses written out by hand or at random, and a judge of their releases that shares no code with the gate."""

import csv
import itertools
import json
from collections import Counter
from dataclasses import dataclass, field

import pyarrow.parquet as pq

HOUSEHOLD, PRISON, NURSING = "0", "1", "3"
CHILD, ADULT = "1", "2"
OCCUPIED, VACANT, FACILITY = "1", "2", "0"
ORIGINS, RACES = ("1", "2"), ("01", "02")
PERSON_COLUMNS = ("GQTYPE_PL", "VOTING_AGE", "CENHISP", "CENRACE")
UNIT_COLUMNS = ("GQTYPE_PL", "HH_STATUS")
SMALL_LEVELS = {"nation": 0, "state": 1, "county": 2, "block": 3}
US_LEVELS = {"nation": 0, "state": 2, "county": 5, "tract": 11, "block_group": 12, "block": 15}
MARGINS_ONLY = 'queries = { total = "1/4", home = "1/4", age = "1/4", "origin*race" = "1/4" }'


@dataclass
class Block:
    """`persons` counts (type, age, origin, race), and `units` counts (type, status)."""

    persons: Counter = field(default_factory=Counter)
    units: Counter = field(default_factory=Counter)
    place: str = ""


def block(adults=0, children=0, homes=0, vacant=0, facilities=None, place="", race="01"):
    """`facilities` gives the adults in one facility of each type."""
    persons = Counter({(HOUSEHOLD, ADULT, "1", race): adults, (HOUSEHOLD, CHILD, "1", race): children})
    units = Counter({(HOUSEHOLD, OCCUPIED): homes, (HOUSEHOLD, VACANT): vacant})
    for kind, people in (facilities or {}).items():
        persons[kind, ADULT, "1", race], units[kind, FACILITY] = people, 1
    return Block(+persons, +units, place)


@dataclass
class Census:
    """Blocks are named by three digits: state, county, block. With `preset`, they are padded to US GEOIDs."""

    blocks: dict[str, Block]
    budget: str = "rho = 1"
    types: int = 2
    most: int = 99_999
    invariant: str | None = "state"
    has_units: bool = True
    has_areas: bool = False
    queries: str = ""
    preset: bool = False

    @property
    def levels(self):
        return US_LEVELS if self.preset else SMALL_LEVELS

    @property
    def by_geoid(self):
        pattern = "0{0}00{1}000100100{2}" if self.preset else "{0}{1}{2}"
        return {pattern.format(*name): block for name, block in self.blocks.items()}

    @property
    def listed(self):
        return {geoid: block for geoid, block in self.by_geoid.items() if block.units or self.has_areas}

    def records(self, universe):
        blocks = self.by_geoid.items()
        return Counter({(geoid, *cell): n for geoid, block in blocks for cell, n in getattr(block, universe).items()})

    def write(self, folder):
        """Write the input, and return its configuration file."""
        folder.mkdir(parents=True, exist_ok=True)
        files = {"persons": [("GEOID", *PERSON_COLUMNS, "count")], "units": [("GEOID", *UNIT_COLUMNS, "count")]}
        for universe, rows in files.items():
            rows += [(*cell, n) for cell, n in self.records(universe).items()]
        if self.has_areas:
            files["areas"] = [("GEOID", "place"), *((geoid, block.place) for geoid, block in self.by_geoid.items())]
        if not self.has_units:
            del files["units"]
        for name, rows in files.items():
            with (folder / f"{name}.csv").open("w", newline="") as file:
                csv.writer(file).writerows(rows)
        lines = ['dataset = "tiny"', 'preset = "us-2020-redistricting"' if self.preset else self._specification()]
        if self.has_areas:
            lines[1:1] = ['area_within.place = "nation"', *['split_by = ["place"]'] * (self.invariant != "county")]
        lines.insert(1, 'accept.units_match_persons = "An awkward case on purpose"')
        lines += ["[budget]", self.budget, "[input]", *(f'{name} = "{name}.csv"' for name in files)]
        (folder / "release.toml").write_text("\n".join(lines) + "\n")
        return folder / "release.toml"

    def _specification(self):
        types = json.dumps(self._types())
        text = f"""
            [geography]
            root_id = "US"
            code = "GEOID"
            levels = [{{name = "state", prefix = 1}}, {{name = "county", prefix = 2}}, {{name = "block", prefix = 3}}]
            [persons]
            {f'invariant_total = "{self.invariant}"' if self.invariant else ""}
            structural_zeros = [{'{ home = "3", age = "1" }' if NURSING in self._types() else ""}]
            attributes.home = {{ column = "GQTYPE_PL", values = {types} }}
            attributes.age = {{ column = "VOTING_AGE", values = ["1", "2"] }}
            attributes.origin = {{ column = "CENHISP", values = ["1", "2"] }}
            attributes.race = {{ column = "CENRACE", values = ["01", "02"] }}
            [persons.budget]
            {self.queries}
        """
        facilities = self._types()[1:]
        units = f"""
            [units]
            attributes.home = {{ column = "GQTYPE_PL", values = {types} }}
            attributes.status = {{ column = "HH_STATUS", values = ["1", "2", "0"] }}
            structural_zeros = [
                {{ home = "0", status = "0" }}, {{ home = {json.dumps(facilities)}, status = ["1", "2"] }},
            ]
            [residence]
            attribute = "home"
            min_per_unit = {{ {", ".join(f"{kind} = 1" for kind in facilities)} }}
            max_per_unit = {self.most}
            occupied = {{ status = "1" }}
        """
        return text + (units if self.has_units else "")

    def _types(self):
        return [str(kind) for kind in range(self.types)]

    def tables(self):
        """Each table's universe, and for each of its lines a test of whether a cell counts in it."""
        if self.preset:
            return _us_tables()
        axes = {"persons": {"home": self._types(), "age": (CHILD, ADULT), "origin": ORIGINS, "race": RACES}}
        if self.has_units:
            axes["units"] = {"home": self._types(), "status": (OCCUPIED, VACANT, FACILITY)}
        tables = {}
        for universe, attributes in axes.items():
            tables[universe] = universe, [_everyone, *(cell.__eq__ for cell in itertools.product(*attributes.values()))]
            for at, (name, values) in enumerate(attributes.items()):
                tables[f"{universe}_by_{name}"] = universe, [_everyone, *(_has(at, value) for value in values)]
        return tables


def _everyone(cell):
    return True


def _has(position, *values):
    return lambda cell: cell[position] in values


def _among(test, lines):
    return [lambda cell, line=line: test(cell) and line(cell) for line in lines]


def _us_tables():
    def races(first, last):
        return _has(3, *(f"{race:02}" for race in range(first, last + 1)))

    p1 = [_everyone]
    for first, last in ((1, 6), (7, 21), (22, 41), (42, 56), (57, 62), (63, 63)):
        p1 += [races(7, 63)] * (first == 7) + [races(first, last)] + [races(r, r) for r in range(first, last + 1)]
    p2 = [_everyone, _has(2, "2"), *_among(_has(2, "1"), p1)]
    p5 = [_has(0, *kinds) for kinds in ("1234567", "1234", *"1234", "567", *"567")]
    persons = {"P1": p1, "P2": p2, "P3": _among(_has(1, ADULT), p1), "P4": _among(_has(1, ADULT), p2), "P5": p5}
    h1 = [_has(0, HOUSEHOLD), _has(1, OCCUPIED), _has(1, VACANT)]
    return {name: ("persons", lines) for name, lines in persons.items()} | {"H1": ("units", h1)}


def rows_of(folder):
    return [row for path in sorted(folder.iterdir()) for row in pq.ParquetFile(path).read().to_pylist()]


def published(release, universe):
    """The microdata, counted by block and cell."""
    columns, counts = PERSON_COLUMNS if universe == "persons" else UNIT_COLUMNS, Counter()
    for row in rows_of(release / "microdata" / universe):
        geoid = row.get("GEOID") or row["TABBLKST"] + row["TABBLKCOU"] + row["TABTRACT"] + row["TABBLK"]
        counts[geoid, *(row[column] for column in columns)] += 1
    return counts


def _summed(counts, key):
    sums = Counter()
    for cell, n in counts.items():
        sums[key(cell)] += n
    return sums


def assert_obeys_every_rule(census, release):
    counts = {"persons": published(release, "persons")}
    persons, listed = counts["persons"], census.listed
    assert {cell[0] for cell in persons} <= listed.keys()
    assert not any(cell[1:3] == (NURSING, CHILD) for cell in persons)
    if census.invariant:
        width = census.levels[census.invariant]
        totals = [_summed(side, lambda cell: cell[0][:width]) for side in (persons, census.records("persons"))]
        assert totals[0] == totals[1]
    if census.has_units:
        counts["units"] = published(release, "units")
        residents, units, true_units = (
            _summed(cells, lambda cell: cell[:2]) for cells in (persons, counts["units"], census.records("units"))
        )
        assert units == true_units
        assert all((kind == HOUSEHOLD) == (status != FACILITY) for _, kind, status in counts["units"])
        for home in residents.keys() | units.keys():
            assert units[home] * (home[1] != HOUSEHOLD) <= residents[home] <= units[home] * census.most, home
    members = {}
    for geoid, leaf in listed.items():
        areas = [(level, geoid[:width] or "US") for level, width in census.levels.items()]
        for area in areas + [("place", leaf.place)] * bool(census.has_areas and leaf.place):
            members.setdefault(area, set()).add(geoid)
    tables = census.tables()
    assert {path.name for path in (release / "tables").iterdir()} == tables.keys()
    for name, (universe, lines) in tables.items():
        rows = [tuple(row.values()) for row in rows_of(release / "tables" / name)]
        assert sorted(row[:2] for row in rows) == sorted(members)
        for level, geoid, *values in rows:
            inside = [(cell[1:], n) for cell, n in counts[universe].items() if cell[0] in members[level, geoid]]
            assert values == [sum(n for cell, n in inside if line(cell)) for line in lines], (name, level, geoid)
            assert all(type(value) is int for value in values)
