"""Generated cases without households: cubes, programmes, and chains of extensions of either."""

import itertools

import numpy as np

NAMES = "abcdefg"
ZERO = {"a": "v1", "b": "v0"}


def cube(draft, people):
    """One release that measures the cross of up to three attributes, or only some of its margins."""
    draft.feature("cube")
    census = Population(draft, people)
    census.declare(*NAMES[: draft.one([1, 2, 2, 3])])
    _measure_cells(draft, detailed=draft.chance(0.65))
    census.publish(*draft.budgets(1))


def programme(draft, people):
    """One release of up to five tables that overlap at random."""
    draft.feature("programme")
    census, persons = Population(draft, people), draft.config["persons"]
    census.declare(*NAMES[: draft.one([2, 3, 4, 5])])
    _measure_tables(draft, draft.one([1, 3, 5]))
    if draft.chance(0.3, "where"):
        limited, by = draft.some(persons["attributes"], 2)
        draft.table([by], where={limited: "v0"})
    if draft.chance(0.3):
        lowest = max(draft.levels.index(table["down_to"]) for table in draft.config["tables"].values())
        exact = persons.get("invariant_total") == draft.levels[-1]
        public = draft.levels.index(persons["invariant_total"]) if "invariant_total" in persons else -1
        measured = [level for d, level in enumerate(draft.levels) if d <= lowest or (d > public and not exact)]
        persons["budget"] = {"levels": draft.shares(measured)}
    census.publish(*draft.budgets(1))


def chain(draft, people):
    """A cube or a programme, and one to three extensions."""
    start = draft.one(["cube", "margins", "pairs", "tables"])
    census, persons = Population(draft, people, paired=start == "pairs"), draft.config["persons"]
    first, *later = draft.budgets(draft.one([2, 3, 3, 4]))
    census.declare(*"abc")
    if start == "cube":
        draft.feature("extension: of a cube")
        _measure_cells(draft, detailed=True)
    elif start == "margins":
        level = draft.level()
        for pair in itertools.combinations("abc", 2):
            draft.table(pair, level)
        _measure_tables(draft, 0)
    elif start == "pairs":
        census.declare("d")
        for pair in ("ab", "cd"):
            draft.table(pair)
        _measure_tables(draft, 0)
    else:
        _measure_tables(draft, draft.one([0, 1, 2]))
    census.publish(first)
    persons["measure"] = "tables"
    persons.pop("budget", None)
    for number, budget in enumerate(later):
        old = list(persons["attributes"])
        step = draft.one(["attribute", "crossing", "crossing", "lower"])
        pairs = [pair for pair in itertools.combinations(old, 2) if start != "cube" or set(pair) & set(NAMES[3:])]
        if start == "margins" and number == 0:
            draft.feature("extension: three-way table after its margins")
            draft.table("abc", level)
        elif start == "pairs" and number == 0:
            draft.features |= {"extension: new crossing", "extension: crossing of two tied pairs"}
            draft.table([draft.one("ab"), draft.one("cd")])
        elif step == "crossing" and draft.cross("persons", draft.some(pairs, len(pairs))):
            draft.feature("extension: new crossing")
        elif not (step == "lower" and start != "cube" and draft.lower()):
            draft.feature("extension: new attribute")
            census.declare(added := next(name for name in NAMES if name not in old))
            draft.table([*draft.some(old, draft.one([0, 1, 1, 2])), added])
        census.publish(budget)


def _measure_cells(draft, detailed):
    """Queries that count every attribute, and tables that follow from them."""
    persons = draft.config["persons"]
    names = list(persons["attributes"])
    margins = [[name] for name in names] if len(names) > 1 or not detailed else []
    margins += [["a", "b"]] * (len(names) > 2 and "b" in names) + [["ra"]] * ("recodes" in persons)
    queries = draft.some(margins, draft.one([0, 1, 2, 3]))
    if detailed:
        crossings = [names, *queries, draft.some(names, draft.one([1, 2]))]
    else:
        draft.feature("cube of margins only")
        crossings = queries = queries + [[name] for name in names if not any(name in query for query in queries)]
    for by in crossings:
        draft.table(by)
    named = ["*".join(query) for query in queries] + ["detailed"] * detailed + ["total"] * draft.chance(0.6)
    persons |= {"measure": "cells", "budget": {"queries": draft.shares(named), "levels": draft.shares(draft.levels)}}


def _measure_tables(draft, count):
    """This many tables of up to three attributes, and one more for each attribute that no table has."""
    persons = draft.config["persons"]
    persons["measure"] = "tables"
    for _ in range(count):
        by = draft.some(persons["attributes"], draft.one([1, 2, 2, 3]))
        draft.table("ra" if name == "a" and "recodes" in persons and draft.chance(0.5) else name for name in by)
    for name in persons["attributes"]:
        if draft.depth_of([name]) < 0:
            draft.table([name])


class Population:
    """Attributes, each of which follows the two before it in most people, and perhaps a type of residence.

    With `paired`, each follows only the one before: b gives a exactly, d gives c exactly, and c follows b in most.
    """

    def __init__(self, draft, people, paired=False):
        self.draft, random = draft, draft.random
        types = draft.one([1, 2, 3, 5, 12], [0.2, 0.3, 0.3, 0.1, 0.1]) if draft.chance(0.3, "units") else 0
        sizes = ({"home": types} if types else {}) | {name: draft.one([2, 2, 3, 3, 4]) for name in NAMES}
        sizes |= {"b": sizes["a"], "d": sizes["c"]} if paired else {}
        self.attributes = {name: {"values": [f"v{v}" for v in range(size)]} for name, size in sizes.items()}
        self.has_zero = draft.chance(0.35)
        share = draft.leaf_shares()
        for name, size in sizes.items():
            given = share.shape[-2:]
            usual = np.eye(size)[random.integers(0, size, given)] if share.ndim > 1 + bool(types) else 0
            local = random.dirichlet([draft.one([0.3, 3])] * size, (len(share), *[1] * (share.ndim - 1)))
            weight = draft.one([4, 20]) * usual + local + 1e-9
            if paired and name in ("b", "c", "d"):
                weight = np.eye(size)[np.arange(given[-1]) % size] + (0.1 * local if name == "c" else 0)
            if name == "b" and self.has_zero:
                weight[..., 1, 0] = 0
            share = share[..., None] * weight / weight.sum(axis=-1, keepdims=True)
        self.counts = random.multinomial(people, (share / share.sum()).ravel()).reshape(share.shape)
        if types:
            self.declare("home")
            self._house()

    def declare(self, *names):
        """Add attributes to the configuration, with the recode and the zero that go with them."""
        persons = self.draft.config["persons"]
        persons["attributes"] |= {name: self.attributes[name] for name in names}
        if "a" in names and len(values := self.attributes["a"]["values"]) > 2:
            self.draft.feature("recode")
            persons["recodes"] = {"ra": {"of": "a", "groups": {"even": values[::2], "odd": values[1::2]}}}
        if "b" in names and self.has_zero:
            self.draft.feature("zero of persons")
            persons["structural_zeros"] = [ZERO]

    def publish(self, budget):
        """End a wave, whose input is a row for each cell of the attributes so far."""
        declared = self.draft.config["persons"]["attributes"]
        counts = self.counts.sum(axis=tuple(range(1 + len(declared), self.counts.ndim)))
        self.draft.publish(budget, persons=rows_of(self.draft.areas, counts, declared))

    def _house(self):
        draft = self.draft
        sections = drawn_units(draft.random, self.counts, draft.areas, self.attributes["home"], draft.inputs)
        draft.config |= {"accept": {"units_match_persons": "Random bounds can make it so"}, **sections}
        if draft.chance(0.5, "table of units"):
            draft.table(["home", "status"], universe="units")


def rows_of(areas, counts, attributes):
    leaf, *places = np.nonzero(counts)
    values = {
        name: np.array(section["values"])[at] for (name, section), at in zip(attributes.items(), places, strict=True)
    }
    return areas.iloc[leaf].reset_index(drop=True).assign(**values, count=counts[counts > 0])


def drawn_units(random, truth, areas, home, inputs):
    """Units that are full, nearly empty or in between, so that bounds bind on both sides. Type v0 can be vacant."""
    residents = truth.reshape(*truth.shape[:2], -1).sum(axis=2)
    most = random.choice([1, 2, 4, 50, 99_999], residents.shape[1])
    least = random.integers(0, 2, len(most)) * (np.arange(len(most)) > 0)
    fewest, fill = -(-residents // most), random.choice([0, 0, 0.3, 1], residents.shape)
    units = np.zeros((*residents.shape, 2), int)
    units[:, :, 0] = fewest + (fill * (residents - fewest)).astype(int)
    units[:, 0, 1] = random.integers(0, 3, len(units))
    attributes = {"home": home, "status": {"values": ["occupied", "vacant"]}}
    inputs["units"] = rows_of(areas, units, attributes)
    bounds = {"min_per_unit": least.tolist(), "max_per_unit": most.tolist()}
    residence = {key: dict(zip(home["values"], by_type, strict=True)) for key, by_type in bounds.items()}
    zeros = [{"home": home["values"][1:], "status": "vacant"}] if len(most) > 1 else []
    return {
        "units": {"attributes": attributes, "structural_zeros": zeros},
        "residence": {"attribute": "home", "occupied": {"home": "v0", "status": "occupied"}, **residence},
    }
