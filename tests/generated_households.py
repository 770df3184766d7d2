"""Generated cases with households, whose rules are true of their records: single releases, and chains of extensions."""

import itertools

import numpy as np
import pandas as pd

TYPES = ["alone", "couple", "family", "lone parent", "shared"]
PERSONS = {
    "lives": {"values": ["home", "ward"]},
    "sex": {"values": ["f", "m"]},
    "age": {"bands": [0, 15, 30, 50, 65], "maximum": 120},
    "role": {"values": ["head", "partner", "child", "other"]},
    "work": {"values": ["idle", "farm", "shop"]},
}
STAGE = {"of": "age", "bands": [0, 15, 65]}
OWN = {
    "hhtype": {"values": TYPES},
    "tenure": {"values": ["owner", "tenant"]},
    "heating": {"values": ["wood", "gas", "electric"]},
}
COUNTED = {
    "children": {"members": {"stage": "0-14"}, "bands": [0, 1, 2, 3]},
    "elderly": {"members": {"age": "65+"}, "bands": [0, 1, 2]},
    "workers": {"members": {"work": ["farm", "shop"]}, "bands": [0, 1, 3]},
    "women": {"members": {"sex": "f", "age": "15+"}, "bands": [0, 1, 2]},
}
FOR_RULES = {
    "heads": {"members": {"role": "head"}, "bands": [0, 1, 2]},
    "partners": {"members": {"role": "partner"}, "bands": [0, 1, 2]},
    "adults": {"members": {"age": "15+"}, "bands": [0, 1]},
}
OF_ONE_MEMBER = {
    "head_sex": {"member": {"role": "head"}, "of": "sex"},
    "head_stage": {"member": {"role": "head"}, "of": "stage"},
    "head_work": {"member": {"role": "head"}, "of": "work"},
    "partner_sex": {"member": {"role": "partner"}, "of": "sex"},
    "partner_stage": {"member": {"role": "partner"}, "of": "stage"},
}
RULES = {
    "rule: one head": [{"heads": ["0", "2+"]}],
    "rule: at most one partner": [{"partners": "2+"}],
    "rule: type against size and partners": [
        {"hhtype": "alone", "size": "2+"},
        {"hhtype": TYPES[1:], "size": "1"},
        {"hhtype": "couple", "size": "3+"},
        {"hhtype": "family", "size": "2"},
        {"hhtype": ["couple", "family"], "partners": "0"},
        {"hhtype": ["lone parent", "shared"], "partners": "1+"},
    ],
    "rule: not only children": [{"adults": "0"}],
}
# The rule that limits each role to one member, and a zero that is true of that member.
LIMITED_BY = {"head": "rule: one head", "partner": "rule: at most one partner"}
MEMBER_ZEROS = {"head": {"head_stage": "0-14"}, "partner": {"partner_stage": "65+", "children": "3+"}}


def households(draft, people):
    """One release of persons and their households."""
    census = Population(draft, people, units=draft.chance(0.25, "units"))
    census.start_persons()
    census.start_households()
    census.publish(*draft.budgets(1))


def chain(draft, people):
    """A release of persons, with or without their households, and one to three extensions."""
    first, *later = draft.budgets(draft.one([2, 3, 3, 4]))
    added = draft.chance(0.3, "extension: households added to persons")
    census = Population(draft, people, units=not added and draft.chance(0.2, "units"))
    census.start_persons()
    if added:
        census.tabulate_every_attribute()
        census.publish(first)
        first, *later = later
    census.start_households()
    census.publish(first)
    of_households = [census.add_own, census.add_counted, census.add_member, census.cross_households]
    for budget in later:
        draft.feature("extension: of households")
        before = census.tables_by_universe()
        steps = [*of_households, census.add_persons, census.add_persons, census.add_by_household, draft.lower]
        wanted = draft.one([1, 1, 2])
        for step in draft.some(steps, len(steps)):
            if wanted and (done := step()):
                wanted -= 1
                draft.features |= {f"extension: new {done}"} if isinstance(done, str) else set()
        changed = [name for name, tables in census.tables_by_universe().items() if tables != before[name]]
        draft.feature(
            f"extension: tables of {changed[0]} only" if len(changed) == 1 else "extension: several universes"
        )
        census.publish(budget)


class Population:
    """Households whose type, members and own attributes depend on each other and on the leaf.

    The methods that add a table return what kind it was, or None if there is no more of that kind to add.
    """

    def __init__(self, draft, people, units):
        self.draft, self.units = draft, units
        self.sizes = draft.one(
            ["small households", "households of up to 100", "nearly all of one size"], [0.6, 0.2, 0.2]
        )
        self.usual = draft.one([2, 4, 4, 30])
        self.largest = {"small households": 7, "households of up to 100": 100}.get(self.sizes, max(7, self.usual))
        self.outside = draft.chance(0.4, "outside")
        self.own_file = draft.chance(0.3, "file of households")
        self.roles = []
        draft.features |= {"households", self.sizes}
        self.persons = self._invent(people)
        draft.config["persons"]["measure"] = "tables"
        if units or self.outside:
            self.declare("lives")
        if units:
            self._house()

    def declare(self, *names):
        """Add attributes or recodes of either universe to the configuration, with all that they refer to."""
        persons = self.draft.config["persons"]
        for name in names:
            if name in PERSONS:
                persons["attributes"][name] = PERSONS[name]
            elif name == "stage":
                self.declare("age")
                persons["recodes"] = {"stage": STAGE}
            elif name != "size":
                attribute = (OWN | COUNTED | FOR_RULES | OF_ONE_MEMBER)[name]
                self.declare(*attribute.get("members", ()), *attribute.get("member", ()))
                self.declare(*[attribute["of"]] if "of" in attribute else [])
                self.draft.config["households"]["attributes"][name] = attribute

    def table(self, by, universe, **keys):
        self.declare(*by, *keys.get("where", ()))
        self.draft.table(by, universe=universe, **keys)

    def start_persons(self):
        draft = self.draft
        for by in draft.some(
            [["sex", "stage"], ["age"], ["role"], ["stage", "role"], ["sex", "work"]], draft.one([1, 2])
        ):
            self.table(by, "persons")
        if draft.chance(0.5, "zero of persons"):
            self.declare("age", "role")
            draft.config["persons"]["structural_zeros"] = [{"age": "0-14", "role": ["head", "partner"]}]
        if "lives" in draft.config["persons"]["attributes"]:
            self.table(["lives"], "persons")

    def tabulate_every_attribute(self):
        for name in self.draft.config["persons"]["attributes"]:
            if self.draft.depth_of([name]) < 0:
                self.table([name], "persons")

    def start_households(self):
        draft = self.draft
        single = draft.chance(0.5, "size in single numbers")
        size = {"members": {}, "bands": list(range(1, 1 + (self.largest if single else draft.one([3, 5]))))}
        section = draft.config["households"] = {"id": "key", "attributes": {"size": size}, "structural_zeros": []}
        if not single:
            draft.feature("size with an open top band")
        if single or draft.chance(0.7):
            section["max_size"] = self.largest
        if self.outside and not self.units:
            section["outside"] = {"lives": "ward"}
        rules = [rule for rule in RULES if draft.chance(0.65, rule)] if draft.chance(0.85) else []
        zeros = [zero for rule in rules for zero in RULES[rule]]
        self.roles = [role for role, rule in LIMITED_BY.items() if rule in rules]
        if self.roles and draft.chance(0.25, "member attribute in a zero"):
            zeros.append(MEMBER_ZEROS[draft.one(self.roles)])
        section["structural_zeros"] = zeros
        self.declare(*(name for zero in zeros for name in zero))
        self.table(["size"], "households")
        if "hhtype" in section["attributes"]:
            self.table(["hhtype", *draft.some(["size"], draft.one([0, 1]))], "households")
        for step, p in (
            (self.add_counted, 0.7),
            (self.add_own, 0.4),
            (self.add_member, 0.4),
            (self.add_by_household, 0.3),
        ):
            if draft.chance(p):
                step()

    def add_own(self):
        return self._add(OWN, "own attribute")

    def add_counted(self):
        return self._add(COUNTED, "counted attribute")

    def add_member(self):
        limited = [name for name, attribute in OF_ONE_MEMBER.items() if attribute["member"]["role"] in self.roles]
        return self._add(limited, "member attribute")

    def cross_households(self):
        pairs = list(itertools.combinations(self._tabulated(), 2))
        return "crossing of households" if self.draft.cross("households", self.draft.some(pairs, len(pairs))) else None

    def add_persons(self):
        """A new attribute of persons, or a new crossing of those that there are."""
        draft, old = self.draft, set(self.draft.config["persons"]["attributes"])
        pairs = list(itertools.combinations(["sex", "age", "role", "work"], 2))
        if not draft.cross("persons", draft.some(pairs, len(pairs))):
            return None
        self.declare(*(by := list(draft.config["tables"].values())[-1]["by"]))
        return "crossing" if set(by) <= old else "attribute"

    def add_by_household(self):
        """Persons by their household. Without a small `max_size`, only the table's own cells bound the members."""
        draft, section = self.draft, self.draft.config["households"]
        tables = [(["sex", "stage"], {"size": "1"}), (["sex"], {"size": "2"})]
        if section.get("max_size", np.inf) <= 7 or ("max_size" in section and draft.chance(0.3)):
            tables += [(["hhtype"], {"stage": "0-14"}), (["sex", "tenure"], {}), (["tenure"], {})]
        if not (tables := [(by, where) for by, where in tables if draft.depth_of([*by, *where]) < 0]):
            return None
        by, where = draft.one(tables)
        self.table(by, "persons", **{"where": where} if where else {})
        draft.feature("persons by their household")
        return "table of persons by their household"

    def tables_by_universe(self):
        found = {"persons": [], "households": [], "persons by their household": []}
        for table in self.draft.config["tables"].values():
            linked = table["universe"] == "persons" and {*table["by"], *table.get("where", ())} - {*PERSONS, "stage"}
            found["persons by their household" if linked else table["universe"]].append(dict(table))
        return found

    def publish(self, budget):
        """End a wave, and note whether its households count members by what no table of persons has there."""
        draft, inputs = self.draft, {"persons": self.persons}
        if section := draft.config.get("households"):
            of_persons = self.tables_by_universe()["persons"]
            for name, attribute in section["attributes"].items():
                needed = draft.depth_of([name])
                for axis in attribute.get("members", ()) if needed >= 0 else ():
                    alike = {"age", "stage"} if axis in ("age", "stage") else {axis}
                    depths = [draft.levels.index(table["down_to"]) for table in of_persons if alike & {*table["by"]}]
                    if max(depths, default=-1) < needed:
                        draft.feature("counted members: " + ("not at that level" if depths else "in no table"))
            if self.own_file:
                inputs["households"] = self.persons.dropna(subset="key").drop_duplicates("key")[["key", *OWN]]
        if self.own_file:
            inputs["persons"] = self.persons.drop(columns=list(OWN))
        draft.publish(budget, **inputs)

    def _tabulated(self):
        attributes = self.draft.config["households"]["attributes"]
        return [name for name in attributes if self.draft.depth_of([name]) >= 0]

    def _add(self, names, kind):
        """A table of an attribute that no table of households has, perhaps crossed with one that some table has."""
        draft, old = self.draft, self._tabulated()
        if not (new := [name for name in names if name not in old]):
            return None
        self.table([*draft.some(old, draft.one([0, 1, 1])), draft.one(new)], "households")
        return draft.feature(kind)

    def _invent(self, people):
        draft, random, rows = self.draft, self.draft.random, []
        leaves, areas = draft.leaf_shares(), list(draft.areas.itertuples(index=False))
        mixes = random.dirichlet([1.5] * len(TYPES), len(leaves))
        for number in itertools.count():
            if len(rows) >= people:
                break
            leaf = random.choice(len(leaves), p=leaves)
            kind, size = self._type_and_size(mixes[leaf])
            members = self._members(kind, size)
            _, head_age, _, head_work = members[0]
            tenure = "owner" if draft.chance(0.9 if head_age >= 50 else 0.2) else "tenant"
            heating = "wood" if head_work == "farm" else "gas" if draft.chance(0.9 if size > 2 else 0.1) else "electric"
            rows += [(*areas[leaf], "home", *member, f"h{number}", kind, tenure, heating) for member in members]
            if self.outside and leaf % 2 == 0 and draft.chance(0.3):
                rows.append((*areas[leaf], "ward", draft.one("ffm"), 80, "other", "idle", None, None, None, None))
        return pd.DataFrame(rows, columns=[*draft.areas.columns, *PERSONS, "key", *OWN])

    def _type_and_size(self, mix):
        draft = self.draft
        if self.sizes == "nearly all of one size" and draft.chance(0.97):
            return draft.one(["couple" if self.usual == 2 else "family", "lone parent", "shared"]), self.usual
        if self.sizes == "households of up to 100" and draft.chance(0.05):
            return "shared", draft.one([12, 30, 30, 64, 99, 100])
        kind = draft.one(TYPES, mix)
        least = {"alone": 1, "family": 3}.get(kind, 2)
        return kind, least + (0 if kind in ("alone", "couple") else draft.random.binomial(4, 0.3))

    def _members(self, kind, size):
        """Each member's sex, age, role and work, the head first. Partners are of like age, and mostly of unlike sex."""
        draft, random = self.draft, self.draft.random
        old = kind in ("alone", "couple") and draft.chance(0.6)
        age = int(random.integers(65, 95) if old else random.integers(20, 58))
        sexes = "fm" if draft.chance(0.85 if kind in ("alone", "lone parent") else 0.2) else "mf"
        members = [(sexes[0], age, "head")]
        if kind in ("couple", "family"):
            members.append((sexes[draft.chance(0.97)], age + int(random.integers(-4, 5)), "partner"))
        while len(members) < size:
            role, ages = ("other", (10, 80)) if kind == "shared" else ("child", (0, 19))
            members.append((draft.one("fm"), int(random.integers(*ages)), role))
        usual = {"f": "shop", "m": "farm"}
        return [
            (sex, age, role, usual[sex] if 15 <= age < 65 and draft.chance(0.85) else "idle")
            for sex, age, role in members
        ]

    def _house(self):
        """A unit for each household and for each leaf's ward, and some vacant ones."""
        draft = self.draft
        occupied = self.persons.drop_duplicates([draft.levels[-1], "key"])[[*draft.areas.columns, "lives"]]
        vacant = occupied[occupied.lives == "home"][::6]
        draft.inputs["units"] = pd.concat([occupied.assign(use="occupied"), vacant.assign(use="vacant")])
        draft.config |= {
            "units": {"attributes": {"lives": PERSONS["lives"], "use": {"values": ["occupied", "vacant"]}}},
            "residence": {"attribute": "lives", "occupied": {"lives": "home", "use": "occupied"}},
        }
