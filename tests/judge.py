"""A judge of any release against its input, which shares no code with the product.

Every cell of every table may differ from the records by at most

    SLACK + z sqrt(V) + FORCED sqrt(F)

V is the cell's own noise, in the first release of a chain whose measurements determine it. An area's variance `v` is
that of the best sum of its answers to one query that gives the cell, or the sum of its children's `v`. An area is
fitted within its parent, whose whole error can fall on it, so V adds up `v` over the area and its ancestors.

F is what the releases before that one can force, as their counts are kept: the sum of the variances of their answers
that can count the same people as the cell, in the area, above it and below it.

A cell that no measurements determine is a fault. With next to no noise, V and F are 0.
"""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from truth import MEMBERS, Census, box_of, span, within

# People by whom rounding and an inexact search may miss a cell.
SLACK = 3
# z: the standard deviations that one draw passes less than once in a million times.
DEVIATIONS = {"discrete_gaussian": 5, "discrete_laplace": 10}
# Fewer than z, as F counts every earlier answer in full, and only a part of each error can fall on one cell.
FORCED = 3
# Below this sigma^2, a discrete Gaussian is other than 0 less than once in 10^10 draws.
SILENT = 0.02


@dataclass(frozen=True)
class WrongCell:
    """A count that is too far from the records. A tolerance that is not a number means that nothing measured it."""

    table: str
    level: str
    area: str
    cell: str
    got: float
    truth: int
    tolerance: float

    def __str__(self):
        allowed = "never measured" if np.isnan(self.tolerance) else f"tolerance {self.tolerance:.1f}"
        place = f"table {self.table}, {self.level} {self.area}, cell [{self.cell}]"
        return f"{place}: got {self.got:.0f}, truth {self.truth}, {allowed}"


@dataclass(frozen=True)
class BrokenRule:
    """A rule that the published microdata or tables break, and what it is about."""

    rule: str
    about: object = ""

    def __str__(self):
        return f"broken rule {self.rule} {self.about}".strip()


class Noise:
    """The variances of one release's measurements. Arrays have a row for each area of every level, root first.

    `pools` says whether the estimator uses the measurements of children for their parent, where it has its own.
    """

    def __init__(self, census, measurements, mechanism, pools):
        self.census, self.deviations, self.pools = census, DEVIATIONS[mechanism], pools
        self.index = pd.MultiIndex.from_tuples(
            [(level, area) for level in census.levels for area in sorted(set(census.areas[level]))]
        )
        leaves = np.array([census.areas[level] == area for level, area in self.index])
        self.depth = np.array([census.levels.index(level) for level, _ in self.index])
        self.holds = (leaves.astype(int) @ leaves.T > 0) & (self.depth[:, None] <= self.depth)
        if "units" in census.records:
            leaves &= np.isin(np.arange(len(census.areas)), census.records["units"].leaf)
        self.leaves = leaves.sum(axis=1)  # those on the spine: the others are known to be empty
        self.queries = {}
        for (universe, query), rows in measurements.groupby(["universe", "query"]):
            variances = rows.groupby(["level", "geoid"]).variance.min().astype(float)
            if mechanism == "discrete_gaussian":
                variances[variances < SILENT] = 0
            answers = rows["values"].map(len).max()
            self.queries[universe, query] = variances.reindex(self.index).to_numpy(), answers

    @classmethod
    def read(cls, census, release):
        manifest = json.loads((release / "manifest.json").read_bytes())
        measurements = pd.read_parquet(release / "measurements")
        return cls(census, measurements, manifest["mechanism"], manifest["estimator"] != "bureau")

    def own(self, universe, boxes):
        """V for each area and box. It is not a number where the measurements do not determine the count."""
        direct = np.full((len(self.index), len(boxes)), np.nan)
        for (measured, query), (variances, _) in self.queries.items():
            if measured == universe and (axes := self._axes(universe, query)) is not None:
                terms = [_overlap(axes, box) if _determines(axes, box) else np.nan for box in boxes]
                direct = np.fmin(direct, np.outer(variances, terms))
        is_total = [all(picked.all() for picked in box.values()) for box in boxes]
        direct[np.ix_(self.depth <= self._exact_depth(universe), is_total)] = 0
        return self._through_the_tree(direct)

    def of_members(self, boxes):
        """V for the cells of a table of persons by their household, and first for their total.

        A cell is the sum over m of m times the households with m such members, so its variance is that of an answer
        times the sum of m^2. Which queries give those is the product's choice, so the area's noisiest one is taken.
        """
        variances = [variances for (universe, _), (variances, _) in self.queries.items() if universe == "households"]
        noisiest = np.fmax.reduce([np.full(len(self.index), np.nan), *variances])
        squares = [self._squares(box) for box in boxes]
        squares[0] = sum(squares[1:]) or squares[0]
        return self._through_the_tree(np.outer(noisiest, squares))

    def forced(self, universe, boxes):
        """This release's part of F, for each area and box of a later one."""
        forced = np.zeros((len(self.index), len(boxes)))
        for (measured, query), (variances, answers) in self.queries.items():
            if (measured == "units") == (universe == "units"):
                axes = self._axes(measured, query)
                terms = [answers if axes is None else _overlap(axes, box) for box in boxes]
                forced += np.outer((self.holds | self.holds.T) @ np.nan_to_num(variances), terms)
        return forced

    def _through_the_tree(self, variances):
        """From the variances of each area's own answers to V."""
        variances[self.leaves == 0] = 0
        child = self.holds & (self.depth[:, None] + 1 == self.depth)
        for area in np.flatnonzero(child.any(axis=1))[::-1]:
            own, below = variances[area], variances[child[area]].sum(axis=0)
            variances[area] = np.fmin(own, below) if self.pools else np.where(np.isnan(own), below, own)
        for parent, area in zip(*np.nonzero(child), strict=True):
            if self.leaves[area] == self.leaves[parent]:
                variances[area] = variances[parent]
            elif self.leaves[area]:
                variances[area] += np.nan_to_num(variances[parent])
        return variances

    def _axes(self, universe, query):
        """The axes of a query, or None if the product added one of them.

        A table's `where` can imply a recode, which is named `ATTRIBUTE_N`. Its attribute stands in for it.
        """
        known = self.census.axes[universe]
        names = {"total": [], "detailed": self.census.config[universe]["attributes"]}.get(query, query.split("*"))
        axes = [known.get(name) or known.get(name.rstrip("0123456789").removesuffix("_")) for name in names]
        return None if None in axes else axes

    def _exact_depth(self, universe):
        """The lowest level at which the number of the universe's records is public, or -1."""
        config, levels = self.census.config, self.census.levels
        if universe != "persons":
            return len(levels) - 1 if universe == "units" else -1
        return levels.index(config["persons"]["invariant_total"]) if "invariant_total" in config["persons"] else -1

    def _squares(self, box):
        """The sum of m^2 over the kinds of household in the box, and the numbers m of members that they can have."""
        section, kinds = self.census.config["households"], 1
        most = section.get("max_size", np.inf)
        for name, attribute in section["attributes"].items():
            if name in box and box[name].any():
                kinds *= box[name].sum()
                if attribute.get("members") == {}:
                    most = min(most, span(self.census.axes["households"][name].codes[np.flatnonzero(box[name])[-1]])[1])
        return kinds * most * (most + 1) * (2 * most + 1) / 6 if most < np.inf else np.nan


def _overlap(axes, box):
    """How many answers of a query can count a record of the box."""
    return np.prod([len(set(axis.group[box.get(axis.attribute, slice(None))]) - {-1}) for axis in axes])


def _determines(axes, box):
    """Whether the box is a sum of whole answers of the query."""
    groups = {axis.attribute: axis.group for axis in axes}
    for attribute in {*groups, *box}:
        picked = box[attribute] if attribute in box else np.ones(len(groups[attribute]), bool)
        group = groups.get(attribute, np.zeros(len(picked), int))
        if (group[picked] < 0).any() or np.isin(group[~picked], group[picked]).any():
            return False
    return True


class Judge:
    """The truth and the tolerance of each table of a release.

    `config` holds all that the release declares or takes over. `earlier` is the judge of the release that it extends.
    """

    def __init__(self, config, inputs, release, earlier=None):
        self.census, self.release, self.earlier = Census(config, inputs), Path(release), earlier
        self.noises = [*(earlier.noises if earlier else []), Noise.read(self.census, self.release)]
        self.truth = {name: self.census.table(name) for name in config["tables"]}
        self.tolerance = {name: self._tolerance(name) for name in config["tables"]}

    def faults(self):
        """All that is wrong: broken rules, and then cells, with the furthest beyond its tolerance first."""
        tables = {name: self.published(name) for name in self.truth}
        cells = [cell for name, table in tables.items() for cell in self.wrong_cells(name, table)]
        cells.sort(key=lambda cell: np.nan_to_num(-abs(cell.got - cell.truth) / cell.tolerance, nan=-np.inf))
        return [*self.broken_rules(tables, self.microdata()), *cells]

    def published(self, name):
        """A table of the release, with the truth's column labels."""
        rows = pd.read_parquet(self.release / "tables" / name).astype({"level": str, "geoid": str})
        return rows.set_index(["level", "geoid"]).set_axis(self.truth[name].columns, axis=1)

    def microdata(self):
        universes = set(self.census.records) - {MEMBERS}
        return {name: pd.read_parquet(self.release / "microdata" / name) for name in universes}

    def wrong_cells(self, name, table):
        """The cells of `table` that are missing, unmeasured or beyond their tolerance."""
        truth, tolerance = self.truth[name], self.tolerance[name].to_numpy()
        got, true = table.reindex(truth.index).to_numpy(float), truth.to_numpy()
        return [
            WrongCell(
                name, *truth.index[row], truth.columns[line], got[row, line], true[row, line], tolerance[row, line]
            )
            for row, line in np.argwhere(~(np.abs(got - true) <= tolerance))
        ]

    def broken_rules(self, tables, microdata):
        """The rules that these tables and microdata break."""
        made = Census(self.census.config, microdata | {"areas": self.census.areas})
        kept = [*_rules_of_records(made, self.census), *_rules_of_units(made, self.census)]
        if "households" in made.records:
            kept += _rules_of_households(made, microdata)
        for name, table in tables.items():
            kept.append((BrokenRule("microdata_agree", name), _same(table, made.table(name))))
            if self.earlier and name in self.earlier.truth:
                before = self.earlier.published(name)
                kept.append((BrokenRule("earlier_counts", name), _same(table.reindex(before.index), before)))
        return [rule for rule, holds in kept if not holds]

    def _tolerance(self, name):
        universe, boxes = self.census.universe(name), list(self.census.lines(name).values())
        index, forced, of_members = self.noises[0].index, 0, np.nan
        tolerance = np.full((len(index), len(boxes)), np.nan)
        for noise in self.noises:
            if universe != MEMBERS:
                own = noise.own(universe, boxes) if universe in noise.census.axes else np.nan
            else:
                # Any release up to the one that first has the table's row may have measured what determines it.
                if "households" in noise.census.axes:
                    of_members = np.fmax(of_members, noise.of_members(boxes))
                levels = noise.census.levels_of(name) if name in noise.census.config["tables"] else []
                own = np.where((noise.depth < len(levels))[:, None], of_members, np.nan)
            allowed = SLACK + noise.deviations * np.sqrt(own) + FORCED * np.sqrt(forced)
            tolerance = np.where(np.isnan(tolerance), allowed, tolerance)
            forced = forced + noise.forced(universe, boxes)
        return pd.DataFrame(tolerance, index, self.truth[name].columns).reindex(self.truth[name].index)


def _same(table, other):
    return table.sort_index().index.equals(other.sort_index().index) and np.array_equal(table.loc[other.index], other)


def _rules_of_records(made, true):
    """The structural zeros and the invariant totals, each with whether it holds."""
    for universe in sorted(set(made.records) - {MEMBERS}):
        for zero in made.config[universe].get("structural_zeros", []):
            ruled_out = within(made.records[universe], box_of(made.axes[universe], zero))
            yield BrokenRule("structural_zeros", zero), not ruled_out.any()
    if level := made.config["persons"].get("invariant_total"):
        totals = [census.count("persons", {"total": {}}, level) for census in (made, true)]
        yield BrokenRule("invariant_totals"), _same(*totals)


def _rules_of_units(made, true):
    """Each leaf's number of units of each type, and the bounds on their residents, each with whether it holds."""
    if "units" not in made.records:
        return
    residence, leaf = made.config["residence"], made.levels[-1]
    axis = made.axes["persons"][residence["attribute"]]
    types = {code: {axis.attribute: axis.pick(code)} for code in axis.codes}
    units, residents = made.count("units", types, leaf), made.count("persons", types, leaf)
    least = [residence.get("min_per_unit", {}).get(code, 0) for code in types]
    most = [residence.get("max_per_unit", {}).get(code, 99_999) for code in types]
    yield BrokenRule("invariant_units"), _same(units, true.count("units", types, leaf))
    yield BrokenRule("too_few_residents"), (residents >= units * least).all(axis=None)
    yield BrokenRule("too_many_residents"), (residents <= units * most).all(axis=None)
    if "households" in made.records:
        occupied = made.count("units", {"total": box_of(made.axes["units"], residence["occupied"])}, leaf)
        yield BrokenRule("households_fill_units"), _same(occupied, made.count("households", {"total": {}}, leaf))


def _rules_of_households(made, microdata):
    """What ties the published households to their members, each with whether it holds."""
    section, leaf = made.config["households"], made.levels[-1]
    key, persons, listed = section["id"], microdata["persons"], microdata["households"]
    homes = [sorted(rows[[key, leaf]].itertuples(index=False)) for rows in (persons.dropna(subset=key), listed)]
    placed = np.array_equal(persons[key].isna(), made.outside()) and sorted(set(homes[0])) == homes[1]
    yield BrokenRule("household_members"), placed and listed[key].is_unique
    yield BrokenRule("household_size"), (persons[key].value_counts() <= section.get("max_size", np.inf)).all()
    derived = made.records["households"]
    stated = made.coded("households", listed, section["attributes"]).set_index(listed[key]).reindex(derived.index)
    for name in section["attributes"]:
        yield BrokenRule("household_attributes", name), np.array_equal(stated[name], derived[name])
