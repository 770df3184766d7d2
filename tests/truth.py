"""The tables that a configuration asks for, counted from records by pandas and numpy alone.

It reads attributes, recodes, selections, households and tables of `by` and `where` as `docs/configuration.md` defines
them. Each level must be a column of unique ids, and persons and households must not share a name.
"""

import itertools
import math
import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

MEMBERS = "members"  # the universe of a table of persons by their household


@dataclass(frozen=True, eq=False)
class Axis:
    """An attribute or recode. `group` gives each value of the attribute its place among `codes`, or -1 for none."""

    attribute: str
    codes: list[str]
    group: np.ndarray

    def pick(self, wanted):
        """Which values of the attribute are within these codes or ranges."""
        places = []
        for text in [wanted] if isinstance(wanted, str) else wanted:
            if text in self.codes:
                places.append(self.codes.index(text))
            else:
                low, high = span(text)
                places += [at for at, code in enumerate(self.codes) if low <= span(code)[0] <= span(code)[1] <= high]
        return np.isin(self.group, places)


def span(code):
    """The first and last number of a band such as `3`, `0-14` or `65+`."""
    low, high, is_open = re.fullmatch(r"(\d+)(?:-(\d+)|(\+))?", code).groups()
    return int(low), math.inf if is_open else int(high or low)


def band_codes(starts):
    closed = [str(low) if above == low + 1 else f"{low}-{above - 1}" for low, above in itertools.pairwise(starts)]
    return [*closed, f"{starts[-1]}+"]


def axes_of(section, of_persons=None):
    """A universe's attributes and recodes by name. An attribute of one member takes its codes from `of_persons`."""
    axes = {}
    for name, attribute in section.get("attributes", {}).items():
        if "member" in attribute:
            codes = [*of_persons[attribute["of"]].codes, "none"]
        else:
            codes = attribute.get("values") or band_codes(attribute["bands"])
        axes[name] = Axis(name, codes, np.arange(len(codes)))
    for name, recode in section.get("recodes", {}).items():
        groups = recode.get("groups") or {code: code for code in band_codes(recode["bands"])}
        group = np.full(len(axes[recode["of"]].codes), -1)
        for place, values in enumerate(groups.values()):
            group[axes[recode["of"]].pick(values)] = place
        axes[name] = Axis(recode["of"], list(groups), group)
    return axes


def box_of(axes, *selections):
    """The values of each attribute that all the selections pick. An attribute that is absent is not limited."""
    box = {}
    for selection in selections:
        for name, wanted in selection.items():
            attribute = axes[name].attribute
            box[attribute] = axes[name].pick(wanted) & box.get(attribute, True)
    return box


def within(records, box):
    """Which records lie in the box."""
    inside = np.ones(len(records), bool)
    for attribute, picked in box.items():
        inside &= picked[records[attribute].to_numpy()]
    return inside


class Census:
    """The records of each universe, with their `leaf`, their `count`, and their place among each attribute's values.

    `inputs` are the frames `areas` and `persons`, and perhaps `households` and `units`: a release's input, or its
    microdata. Whatever a household's members determine is derived from them.
    """

    def __init__(self, config, inputs):
        self.config = config
        self.levels = ["nation", *(level["name"] for level in config["geography"]["levels"])]
        self.areas = inputs["areas"].assign(nation="all")[self.levels]
        self.axes = {name: axes_of(config[name]) for name in ("persons", "units") if name in config}
        self.records = {name: self.coded(name, inputs[name], config[name]["attributes"]) for name in self.axes}
        if "households" in config:
            self._group(inputs)

    def coded(self, universe, rows, attributes):
        leaves = pd.Index(self.areas[self.levels[-1]])
        records = {"leaf": leaves.get_indexer(rows[self.levels[-1]])}
        for name in attributes:
            bands = self.config[universe]["attributes"][name].get("bands")
            if bands and rows[name].dtype.kind in "iu":
                records[name] = np.digitize(rows[name], bands) - 1
            else:
                records[name] = pd.Index(self.axes[universe][name].codes).get_indexer(rows[name].astype(str))
        if undeclared := [name for name, places in records.items() if (places < 0).any()]:
            raise ValueError(f"The {universe} have undeclared values of {undeclared}.")
        return pd.DataFrame(records).assign(count=rows["count"].to_numpy() if "count" in rows else 1)

    def outside(self):
        """Which persons belong to no household, by their attributes."""
        persons, axes = self.records["persons"], self.axes["persons"]
        if "units" in self.config:
            residence = self.config["residence"]
            kind = residence["attribute"]
            return ~within(persons, box_of(axes, {kind: residence["occupied"][kind]}))
        selection = self.config["households"].get("outside")
        return within(persons, box_of(axes, selection)) if selection else np.zeros(len(persons), bool)

    def _group(self, inputs):
        section, of_persons = self.config["households"], self.axes["persons"]
        axes = self.axes["households"] = axes_of(section, of_persons)
        self.axes[MEMBERS] = of_persons | axes
        inside = ~self.outside() & inputs["persons"][section["id"]].notna().to_numpy()
        members, rows = self.records["persons"][inside], inputs["persons"][inside]
        home, ids = pd.factorize(rows[section["id"]])
        described = rows.drop_duplicates(section["id"]).set_index(section["id"])
        if "households" in inputs:
            described = inputs["households"].set_index(section["id"]).combine_first(described[[self.levels[-1]]])
        own = [name for name, attribute in section["attributes"].items() if not {"members", "member"} & set(attribute)]
        households = self.coded("households", described.loc[ids], own).set_index(ids)
        for name, attribute in section["attributes"].items():
            if "members" in attribute:
                counted = home[within(members, box_of(of_persons, attribute["members"]))]
                households[name] = np.digitize(np.bincount(counted, minlength=len(ids)), attribute["bands"]) - 1
            elif "member" in attribute:
                chosen, of = within(members, box_of(of_persons, attribute["member"])), of_persons[attribute["of"]]
                places = np.full(len(ids), len(of.codes))
                places[home[chosen]] = of.group[members[of.attribute].to_numpy()[chosen]]
                households[name] = places
        self.records["households"] = households
        self.records[MEMBERS] = members.assign(**{name: households[name].array[home] for name in section["attributes"]})

    def universe(self, table):
        section = self.config["tables"][table]
        universe = section.get("universe", "persons")
        return universe if {*section["by"], *section.get("where", {})} <= set(self.axes[universe]) else MEMBERS

    def levels_of(self, table):
        return self.levels[: 1 + self.levels.index(self.config["tables"][table].get("down_to", self.levels[-1]))]

    def lines(self, table):
        """Each line's box by its label: the total, and then every combination, the last axis running fastest."""
        section, axes = self.config["tables"][table], self.axes[self.universe(table)]
        by, where = section["by"], section.get("where", {})
        cells = [dict(zip(by, codes, strict=True)) for codes in itertools.product(*(axes[name].codes for name in by))]
        return {
            ", ".join(f"{name}={code}" for name, code in cell.items()) or "total": box_of(axes, where, cell)
            for cell in [{}, *cells]
        }

    def count(self, universe, boxes, level):
        """The records in each area of the level, by the labels of `boxes`."""
        records, counts = self.records[universe], {}
        leaf, weight = records["leaf"].to_numpy(), records["count"].to_numpy()
        for label, box in boxes.items():
            counts[label] = np.bincount(leaf, weight * within(records, box), len(self.areas)).astype(int)
        return pd.DataFrame(counts).groupby(self.areas[level].to_numpy()).sum()

    def table(self, table):
        """A row for each level and area, and a column for each line."""
        leaves = self.count(self.universe(table), self.lines(table), self.levels[-1])
        above = self.areas.set_index(self.levels[-1], drop=False)
        return pd.concat({level: leaves.groupby(above[level]).sum() for level in self.levels_of(table)})
