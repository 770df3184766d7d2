"""A plan: forecasts for a configuration, and for others with another amount, spine or way of measuring."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from fractions import Fraction

from tallyveil.engines import ENGINES
from tallyveil.engines.forecasts import Forecast, forecasts, outline_of, predictable
from tallyveil.errors import ConfigError
from tallyveil.forecast.outline import SMALL_OUTLINE, Outline
from tallyveil.forecast.spine import Spine, spine_of
from tallyveil.forecast.tables import planned_tables, totals_of
from tallyveil.geography.public import PublicFolder, write_public
from tallyveil.geography.tree import build_tree
from tallyveil.inputs.public import count_areas, read_public
from tallyveil.planning.proposal import Proposal, propose
from tallyveil.planning.series import MOST_PERIODS, SeriesPlan, part_of
from tallyveil.planning.targets import read_target
from tallyveil.planning.waste import Waste, waste_of
from tallyveil.privacy.accounting import Mechanism, rho_of_epsilon
from tallyveil.runtime.workspace import Workspace
from tallyveil.spec.config import Config
from tallyveil.spec.schema import UniverseBudgetSection
from tallyveil.spec.specification import Specification, favouring_small_areas, resolve
from tallyveil.spec.tables import Table

# Multiples of rho. Under pure DP their roots multiply epsilon, which spans about the same errors.
FACTORS = {
    Mechanism.GAUSSIAN: (Fraction(1, 16), Fraction(1, 4), Fraction(4), Fraction(16)),
    Mechanism.LAPLACE: (Fraction(1, 4), Fraction(1, 2), Fraction(2), Fraction(4)),
}
# The other way of measuring is named where its error is at most this part of the present one.
MUCH_BETTER = 0.75


@dataclass(frozen=True)
class OtherWay:
    """The standard error of a table's typical line, as a mean over tables and levels: now, and under `measure`."""

    universe: str
    measure: str
    present: float
    other: float


@dataclass(frozen=True)
class SampledGrouping:
    """A level or a kind of area. Its figures come from `sampled` of its `areas` that can be inhabited."""

    name: str
    areas: int
    sampled: int


@dataclass(frozen=True, eq=False)
class SpineSplit:
    """One way to split the spine: into how many `pieces`, and the totals' errors under the present budget."""

    split_by: tuple[str, ...]
    pieces: int
    forecast: Forecast


@dataclass(frozen=True, eq=False)
class BudgetPlan:
    """All that `plan` shows. `tables` start with the totals, `forecasts` rise, and the first split is in use."""

    dataset: str
    specification: Specification
    tables: tuple[Table, ...]
    groupings: tuple[SampledGrouping, ...]
    scattered: tuple[str, ...]  # kinds of area that straddle too many families to predict
    grouped: bool  # whether areas that are only nearly alike were treated as alike
    forecasts: tuple[Forecast, ...]
    waste: tuple[Waste, ...]
    splits: tuple[SpineSplit, ...]
    proposal: Proposal | None
    proposed: Forecast | None
    other_ways: tuple[OtherWay, ...]
    series: SeriesPlan | None

    @property
    def present(self) -> Forecast:
        return next(forecast for forecast in self.forecasts if forecast.factor == 1)


def make_plan(
    config: Config,
    workspace: Workspace,
    targets: Sequence[str],
    epsilons: Sequence[float],
    reserve: float,
    periods: int | None = None,
    lifetime: float | None = None,
) -> BudgetPlan:
    """Plan a configuration, and compare its budget with the `epsilons`. The person file is not opened.

    `lifetime` is an epsilon for all `periods` together. Without it, each has the configuration's budget.
    """
    config.require_measurable()
    specification = config.specification
    if not 0.001 <= reserve <= 0.9:
        raise ConfigError(f"The reserve is {reserve:g}. Give a part of the budget from 0.001 to 0.9, such as 0.1.")
    factors = sorted(
        {Fraction(1), *([_factor(specification, e) for e in epsilons] or FACTORS[specification.mechanism])}
    )
    of_period = _period_factor(specification, periods, lifetime)
    with public_geography(config, workspace) as (areas, spines):
        specification = favouring_small_areas(specification, areas)
        outline = outline_of(specification, next(spines))
        names = predictable(specification, outline)
        wanted = [read_target(text, specification, names) for text in targets]
        rivals = [_split(specification, outline_of(specification, spine)) for spine in spines]
    proposal = propose(specification, outline, wanted, reserve) if wanted else None
    tables = planned_tables(specification)
    found = forecasts(specification, outline, tables, names, factors + [of_period] * bool(periods))
    return BudgetPlan(
        config.dataset,
        specification,
        tables,
        tuple(SampledGrouping(name, outline.sample(name).areas, len(outline.sample(name).weights)) for name in names),
        tuple(name for name in outline.spine.groupings if name not in names),
        not all(classes.exact for classes in outline.classes),
        tuple(found[: len(factors)]),
        tuple(waste_of(specification, outline.spine)),
        (_split(specification, outline), *rivals) if rivals else (),
        proposal,
        forecasts(proposal.specification, outline, tables, names)[0] if proposal else None,
        tuple(_other_ways(specification, outline.spine, areas)),
        SeriesPlan.of(specification, periods, found[-1]) if periods else None,
    )


@contextmanager
def public_geography(config: Config, workspace: Workspace) -> Iterator[tuple[list[int], Iterator[Spine]]]:
    """Each level's number of listed areas, and some spines, which are built as they are asked for.

    The first spine is the configuration's. Its rivals follow: not split, and split by each kind of area alone. An
    extension must keep the earlier spine, so it has no rivals.
    """
    persons, hierarchy = config.specification.persons, config.specification.hierarchy
    # Errors depend on which totals are invariant, and not on their values, which come from the person file.
    without_totals = replace(config.specification, persons=replace(persons, invariant_depth=None))
    with read_public(config, workspace) as checked:

        def spine(number: int, split_by: tuple[str, ...]) -> Spine:
            public = checked.scratch / f"public-{number}"
            write_public(checked.database, without_totals, checked.kinds, list(split_by), PublicFolder(public))
            tree = build_tree(checked.database, without_totals, public, public / "tree")
            return spine_of(tree, PublicFolder(public), split_by)

        choices = [tuple(checked.split_by)]
        if hierarchy.leaf_depth - 1 not in (0, persons.invariant_depth) and not config.specification.earlier:
            choices += [(), *((kind,) for kind in checked.kinds)]
        yield count_areas(checked), (spine(*numbered) for numbered in enumerate(dict.fromkeys(choices)))


def _factor(specification: Specification, epsilon: float) -> Fraction:
    if not 0.001 <= epsilon <= 10_000:
        raise ConfigError(f"An epsilon of {epsilon:g} cannot be compared. Give one from 0.001 to 10,000.")
    amount = Fraction(str(epsilon))
    if specification.mechanism is Mechanism.GAUSSIAN:
        amount = rho_of_epsilon(amount, specification.document.budget.delta)
    return amount / specification.amount


def _period_factor(specification: Specification, periods: int | None, lifetime: float | None) -> Fraction:
    if periods is None and lifetime is not None:
        raise ConfigError("Say how many periods the lifetime budget must last, with --periods.")
    if periods is not None and not 2 <= periods <= MOST_PERIODS:
        raise ConfigError(f"A series of {periods} periods cannot be planned. Give from 2 to {MOST_PERIODS:,}.")
    if periods is None or lifetime is None:
        return Fraction(1)
    return part_of(_factor(specification, lifetime) * specification.amount, periods) / specification.amount


def _split(specification: Specification, outline: Outline) -> SpineSplit:
    (forecast,) = forecasts(specification, outline, [totals_of(specification)], predictable(specification, outline))
    return SpineSplit(outline.spine.split_by, len(outline.spine.parents[-2]), forecast)


def _other_ways(specification: Specification, spine: Spine, areas: Sequence[int]) -> Iterator[OtherWay]:
    """The universes that would be much better measured the other way, by cells or by tables, in its default shares.

    An extension has no other way, nor have households.
    """
    if specification.earlier or specification.households:
        return
    document, outline = specification.document, Outline(spine, SMALL_OUTLINE)
    for universe in specification.universes:
        section, (measure,) = getattr(document, universe.name), ENGINES.keys() - {universe.cells.measure}
        if not universe.budget or "measure" not in type(section).model_fields:
            continue
        amount = UniverseBudgetSection(rho=section.budget.rho, epsilon=section.budget.epsilon)
        changed = section.model_copy(update={"measure": measure, "budget": amount})
        try:
            rival = favouring_small_areas(resolve(document.model_copy(update={universe.name: changed})), areas)
        except ConfigError:  # it is past that way's limits
            continue
        cube = {measure: rival, universe.cells.measure: specification}["cells"]
        lines = {table.name: _typical(table) for table in cube.tables}
        present, other = (_error(way, universe.name, outline, lines) for way in (specification, rival))
        if other < MUCH_BETTER * present:
            yield OtherWay(universe.name, measure, present, other)


def _typical(table: Table) -> int:
    """The line with the median number of a cube's cells. Every line of a large cube would take too long."""
    sizes = [len(line.cells) for line in table.lines]
    return sizes.index(sorted(sizes)[(len(sizes) - 1) // 2])


def _error(specification: Specification, universe: str, outline: Outline, lines: dict[str, int]) -> float:
    """The standard error of each table's line in `lines`, as a mean over the universe's tables and the levels."""
    own = specification.tables_of(specification.universe(universe))
    tables = [replace(table, lines=(table.lines[lines[table.name]],)) for table in own]
    (forecast,) = forecasts(specification, outline, tables, specification.hierarchy.names)
    errors = [accuracy.standard_error for accuracy in forecast.accuracy.values() if accuracy.is_noisy]
    return sum(errors) / max(len(errors), 1)
