"""A first programme of tables, from the attributes' names and numbers of values. It sees no record."""

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product

from tallyveil.inputs.words import is_sex
from tallyveil.spec.schema import AttributeSection, RecodeSection
from tallyveil.starter.attributes import AGE_BANDS, holds_ages, size_of
from tallyveil.starter.names import identifier

# A table stops one level higher for each of these that its cells exceed. No cross has more cells than the last.
CELLS_BY_HEIGHT = (40, 200, 1_000)
FIVE_YEARS = range(0, 90, 5)
MOST_BROAD_BANDS, MOST_SEXES = 5, 4


@dataclass(frozen=True)
class DraftTable:
    """With a `statistic`, it is that of the one amount in `by`."""

    by: list[str]
    cells: int
    down_to: str
    universe: str = "persons"
    statistic: str = ""


@dataclass(frozen=True)
class DraftProgramme:
    """The drafted recodes and tables. `core` are the axes that every other attribute is crossed with."""

    recodes: dict[str, RecodeSection]
    core: list[str]
    tables: dict[str, DraftTable]


def draft_programme(
    attributes: Mapping[str, AttributeSection],
    households: Mapping[str, AttributeSection],
    levels: Sequence[str],
    taken: set[str],
) -> DraftProgramme:
    """Draft sex by each grouping of age; then each other attribute alone, and by those two at a higher level.

    Then the `households` by their first attribute, by each other one, and by both at a higher level. An amount gets
    its mean and median. `levels` start with the root. The recodes' names are added to `taken`.
    """
    sizes = {name: size_of(section) for name, section in (*attributes.items(), *households.items())}
    recodes = {}
    forms = {
        name: [name] for name in attributes if sizes[name] > 1 and not attributes[name].amount
    }  # the coarsest first
    for name, section in attributes.items():
        for suffix, bands in _groupings(section).items():
            recode = identifier(f"{name[:40]}_{suffix}", taken)
            recodes[recode] = RecodeSection(of=name, bands=bands)
            sizes[recode] = len(bands) + (section.unknown is not None)
            forms[name].insert(0, recode)
    sex = [name for name in forms if is_sex(str(attributes[name].column)) and sizes[name] <= MOST_SEXES][:1]
    age = [name for name in forms if holds_ages(attributes[name]) and name not in sex][:1]
    main = [*sex, *age] or sorted(forms, key=sizes.__getitem__)[:1]
    leading, core = main[:-1], [*main[:-1], *(forms[name][0] for name in main[-1:])]
    tables, names = {}, set[str]()

    def add(name: str, by: list[str], least_height: int = 0, universe: str = "persons") -> None:
        cells = math.prod(sizes[axis] for axis in by)
        if len(by) == 1 or cells <= CELLS_BY_HEIGHT[-1]:
            height = max(bisect_left(CELLS_BY_HEIGHT, cells), least_height)
            tables[identifier(name, names)] = DraftTable(by, cells, levels[max(len(levels) - 1 - height, 0)], universe)

    for height, form in enumerate(forms[main[-1]] if main else ()):
        add("_by_".join([form, *leading]), [*leading, form], least_height=height)
    for name in (name for name in forms if name not in main):
        for height, form in enumerate(forms[name]):
            add(form, [form], least_height=height)
        add(f"{name[:40]}_detail", [*core, forms[name][0]], least_height=1)
    for at, name in enumerate(name for name in households if not households[name].amount):
        add(f"households_by_{name[:35]}", [name], universe="households")
        if at:
            add(f"households_{name[:30]}_detail", [next(iter(households)), name], 1, "households")
    for universe, sections in (("persons", attributes), ("households", households)):
        for name, statistic in product((name for name in sections if sections[name].amount), ("mean", "median")):
            tables[identifier(f"{statistic}_{name[:40]}", names)] = DraftTable(
                [name], sizes[name], levels[-1], universe, statistic
            )
    return DraftProgramme(recodes, core, tables)


def _groupings(section: AttributeSection) -> dict[str, list[int]]:
    """Coarser bands for an attribute that has many, the finest first."""
    bands = section.bands or []
    if len(bands) <= MOST_BROAD_BANDS:
        return {}
    if holds_ages(section):
        groupings = {"5": FIVE_YEARS, "broad": AGE_BANDS}
        return {suffix: [start for start in starts if start in bands] for suffix, starts in groupings.items()}
    return {"broad": bands[:: math.ceil(len(bands) / MOST_BROAD_BANDS)]}
