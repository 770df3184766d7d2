"""A plan: what a configuration's budget buys, what others would, and what to change."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from tallyveil.errors import ConfigError
from tallyveil.planning.forecast import Forecast, amount_of, forecasts
from tallyveil.planning.other_way import OtherWay, other_ways
from tallyveil.planning.outline import Outline, outline_of, predictable
from tallyveil.planning.proposal import Proposal, propose
from tallyveil.planning.reading import public_geography
from tallyveil.planning.subjects import planned_tables, totals_of
from tallyveil.planning.targets import read_target
from tallyveil.planning.waste import Waste, waste_of
from tallyveil.privacy.accounting import Mechanism, rho_of_epsilon
from tallyveil.runtime.workspace import Workspace
from tallyveil.spec.config import Config
from tallyveil.spec.specification import Specification, favouring_small_areas
from tallyveil.spec.tables import Table

# Multiples of rho. Under pure DP their roots multiply epsilon, which spans about the same errors.
FACTORS = {
    Mechanism.GAUSSIAN: (Fraction(1, 16), Fraction(1, 4), Fraction(4), Fraction(16)),
    Mechanism.LAPLACE: (Fraction(1, 4), Fraction(1, 2), Fraction(2), Fraction(4)),
}


@dataclass(frozen=True)
class Grouping:
    """A level or a kind of area. Its figures come from `sampled` of its `areas` that can be inhabited."""

    name: str
    areas: int
    sampled: int


@dataclass(frozen=True, eq=False)
class Split:
    """One way to split the spine: into how many `pieces`, and the totals' errors under the present budget."""

    split_by: tuple[str, ...]
    pieces: int
    forecast: Forecast


@dataclass(frozen=True, eq=False)
class Plan:
    """`tables` start with the totals, `forecasts` rise in budget, and `splits` start with the configuration's own."""

    dataset: str
    specification: Specification
    tables: tuple[Table, ...]
    groupings: tuple[Grouping, ...]
    scattered: tuple[str, ...]  # kinds of area that straddle too many families to predict
    grouped: bool  # whether areas that are only nearly alike were treated as alike
    forecasts: tuple[Forecast, ...]
    waste: tuple[Waste, ...]
    splits: tuple[Split, ...]
    proposal: Proposal | None
    proposed: Forecast | None
    other_ways: tuple[OtherWay, ...]

    @property
    def present(self) -> Forecast:
        return next(forecast for forecast in self.forecasts if forecast.factor == 1)


def make_plan(
    config: Config,
    workspace: Workspace,
    targets: Sequence[str],
    epsilons: Sequence[float],
    reserve: float,
) -> Plan:
    """`epsilons` are the budgets to compare with the configuration's. The person file is not opened."""
    config.require_measurable()
    specification = config.specification
    if not 0.001 <= reserve <= 0.9:
        raise ConfigError(f"The reserve is {reserve:g}. Give a part of the budget from 0.001 to 0.9, such as 0.1.")
    factors = sorted(
        {Fraction(1), *([_factor(specification, e) for e in epsilons] or FACTORS[specification.mechanism])}
    )
    with public_geography(config, workspace) as (areas, spines):
        specification = favouring_small_areas(specification, areas)
        outline = outline_of(specification, next(spines))
        names = predictable(specification, outline)
        wanted = [read_target(text, specification, names) for text in targets]
        rivals = [_split(specification, outline_of(specification, spine)) for spine in spines]
    proposal = propose(specification, outline, wanted, reserve) if wanted else None
    tables = planned_tables(specification)
    return Plan(
        config.dataset,
        specification,
        tables,
        tuple(Grouping(name, outline.sample(name).areas, len(outline.sample(name).weights)) for name in names),
        tuple(name for name in outline.spine.groupings if name not in names),
        not all(classes.exact for classes in outline.classes),
        tuple(forecasts(specification, outline, tables, names, factors)),
        tuple(waste_of(specification, outline.spine)),
        (_split(specification, outline), *rivals) if rivals else (),
        proposal,
        forecasts(proposal.specification, outline, tables, names)[0] if proposal else None,
        tuple(other_ways(specification, outline.spine, areas)),
    )


def _factor(specification: Specification, epsilon: float) -> Fraction:
    if not 0.001 <= epsilon <= 10_000:
        raise ConfigError(f"An epsilon of {epsilon:g} cannot be compared. Give one from 0.001 to 10,000.")
    amount = Fraction(str(epsilon))
    if specification.mechanism is Mechanism.GAUSSIAN:
        amount = rho_of_epsilon(amount, specification.document.budget.delta)
    return amount / amount_of(specification)


def _split(specification: Specification, outline: Outline) -> Split:
    (forecast,) = forecasts(specification, outline, [totals_of(specification)], predictable(specification, outline))
    return Split(outline.spine.split_by, len(outline.spine.parents[-2]), forecast)
