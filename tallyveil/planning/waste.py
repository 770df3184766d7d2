"""Budget that buys nothing, or less than it could.

Each rule picks some pairs of a level and a query. Their cost is what is spent on them along the path from the root to a
leaf, as a mean over the leaves and a part of the whole budget.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from itertools import chain, compress
from typing import ClassVar, TypeAlias

import numpy as np

from tallyveil.estimate.evidence import marginals_of
from tallyveil.estimate.pool.covariance import basis_of
from tallyveil.forecast.spine import Spine
from tallyveil.forecast.tables import implied_tables, selections_of
from tallyveil.planning.targets import coarsest_query, is_known
from tallyveil.privacy.accounting import Mechanism
from tallyveil.spec.budget import Budget, Query
from tallyveil.spec.specification import Specification
from tallyveil.spec.tables import Table
from tallyveil.spec.universe import Universe

# Only children are worth a word where they hold this part of a level's leaves.
MANY_ONLY_CHILDREN = 0.25
# Below these stated variances, noise is other than zero less than once in a thousand draws.
SILENT = {Mechanism.GAUSSIAN: 0.065, Mechanism.LAPLACE: 0.001}
# A kind of waste, the depths and queries that have it, the problem, and its fix.
Rule: TypeAlias = tuple[str, list[tuple[int, Query]], str, str]


@dataclass(frozen=True)
class Waste:
    """One finding. `share` is the part of the whole budget that it concerns."""

    kind: str
    share: float
    text: str


@dataclass(frozen=True, eq=False)
class Spending(ABC):
    """What each query at each depth gets, after the budget of an area with no siblings has moved to its parent."""

    specification: Specification
    universe: Universe
    budget: Budget
    spine: Spine

    # Whether an only child's budget goes to the queries of the level above, and does not stay with its own.
    changes_queries: ClassVar[bool]

    @abstractmethod
    def rules(self) -> Iterator[Rule]:
        """The rules on queries that the tables gain nothing from."""

    @abstractmethod
    def is_known(self, depth: int, query: Query) -> bool:
        """Whether the invariants, or an earlier release, already give the query's answers at this depth."""

    def share(self, places: Sequence[tuple[int, Query]]) -> float:
        """The part of the whole budget that these pairs of a depth and a query cost, as a mean over the leaves.

        An area spends the budgets of `length` levels: its own and its only children's. `leaves[length]` is the part
        of all leaves that lie under such areas.
        """
        spent = 0.0
        for depth in {depth for depth, _ in places}:
            leaves = np.bincount(self.spine.chains[depth], self.spine.leaves_under[depth]) / len(self.spine.types)
            for length, part in enumerate(leaves):
                spent += part * sum(
                    amount for query, amount in self.budget.spending(depth, length) if (depth, query) in places
                )
        return float(spent / self.specification.amount)

    @cached_property
    def tables(self) -> list[Table]:
        """The universe's tables, and the queries that the tables of persons by their household call for."""
        tables = (*self.specification.tables, *implied_tables(self.specification))
        return [table for table in tables if table.universe == self.universe.name]

    @property
    def places(self) -> list[tuple[int, Query]]:
        return [(depth, query) for depth, shares in enumerate(self.budget.query_shares) for query, _ in shares]

    def finding(self, kind: str, places: Sequence[tuple[int, Query]], problem: str, fix: str) -> Waste:
        """The waste at `places`, pairs of a depth and a query, worded as the problem, its cost and the fix."""
        names, share = self.specification.hierarchy.names, self.share(places)
        depths = sorted({depth for depth, _ in places})
        levels = "every level" if len(depths) == len(names) else ", ".join(names[depth] for depth in depths)
        queries = ", ".join(dict.fromkeys(f"`{query.name}`" for _, query in places))
        cost = f"This takes {_percent(share)} of the budget."
        if not share:
            cost = "It costs nothing here, but only because every such area is an only child."
        return Waste(kind, share, f"{self.universe.name.capitalize()}, {queries} at {levels}: {problem}. {cost} {fix}.")


class CubeSpending(Spending):
    changes_queries = True

    def rules(self) -> Iterator[Rule]:
        universe = self.universe
        unpooled = list(compress(marginals_of(universe).queries, ~basis_of(universe).pooled))
        problem = "the recoded attributes are too large to pool, so the unbiased estimates leave this out"
        places = [place for place in self.places if place[1] in unpooled]
        yield "unpooled", places, problem, "Query the attributes themselves"
        yield from _unneeded(self, [_attributes(universe, coarsest_query(universe, [table])) for table in self.tables])

    def is_known(self, depth: int, query: Query) -> bool:
        """Whether the level is invariant, and the query splits no invariant count: the total, or a type's units."""
        universe = self.universe
        if universe.invariant_depth is None or depth > universe.invariant_depth:
            return False
        possible = universe.allowed & (self.spine.types_under[0][0] >> universe.type_of_cell & 1).astype(bool)
        answer = universe.domain.marginal(query.axes)[0][possible]
        invariant = universe.type_of_cell[possible] * universe.counts_by_type_are_invariant
        return len(np.unique([invariant, answer], axis=1).T) == len(np.unique(invariant))


class ProgrammeSpending(Spending):
    changes_queries = False

    def rules(self) -> Iterator[Rule]:
        return _unneeded(self, [{*chain(*selections_of(table))} for table in self.tables])

    def is_known(self, depth: int, query: Query) -> bool:
        return is_known(self.universe, [self.universe.domain.axes[name] for name in query.axes], depth)


SPENDINGS: dict[str, type[CubeSpending | ProgrammeSpending]] = {"cells": CubeSpending, "tables": ProgrammeSpending}


def waste_of(specification: Specification, spine: Spine) -> list[Waste]:
    """Find wasted budget. The costliest findings come first, and those on levels with many only children last."""
    spendings = [
        SPENDINGS[universe.cells.measure](specification, universe, universe.budget, spine)
        for universe in specification.universes
        if universe.budget
    ]
    findings = sorted(chain(*map(_of_universe, spendings)), key=lambda finding: -finding.share)
    return [*findings, *_only_children(specification, spine, [s.budget for s in spendings if s.changes_queries])]


def _of_universe(spending: Spending) -> Iterator[Waste]:
    """Each query at each level is named once, under the first rule that it breaks."""
    specification, universe, left = spending.specification, spending.universe, spending.places
    if not spending.tables:
        fix = f"Add a table of {universe.name}, or lower `{universe.name}.budget`"
        rules = [("unneeded", left, f"no table counts {universe.name}, so only the microdata gain", fix)]
    else:
        rules = list(spending.rules())
    known = [(depth, query) for depth, query in left if spending.is_known(depth, query)]
    silent = [
        (depth, query)
        for depth in range(len(specification.hierarchy.names))
        for query, amount in spending.budget.spending(depth, 1)
        if specification.noise(universe, query, amount).variance < SILENT[specification.mechanism]
    ]
    source = "settled by the earlier release" if universe.held else "invariants, published exactly"
    away = "Give that share to the level's other queries, or to other levels"
    bare = "the noise is zero over 999 times in 1,000, so these counts are all but unprotected"
    for kind, places, problem, fix in [
        ("invariant", known, f"the answers are {source}, so measuring them adds nothing", away),
        *rules,
        ("noiseless", silent, bare, "A smaller budget would be about as accurate"),
    ]:
        if places := [place for place in places if place in left]:
            left = [place for place in left if place not in places]
            yield spending.finding(kind, places, problem, fix)


def _unneeded(spending: Spending, needs: Sequence[set[str]]) -> Iterator[Rule]:
    """The rules that queries break by having attributes that no table needs. `needs` has each table's attributes."""
    universe, everywhere = spending.universe, spending.places
    for query in dict.fromkeys(query for _, query in everywhere):
        queried, places = _attributes(universe, query), [place for place in everywhere if place[1] == query]
        if universe.counts_by_type_are_invariant and universe.types > 1:
            queried -= {universe.domain.attributes[0].name}  # a split by type is known in advance
        if unused := queried.difference(*needs):
            problem = f"no table tells {' or '.join(sorted(unused))} apart, so only the microdata gain from that detail"
            yield "unneeded", places, problem, "Use a query without it"
        elif query.name != "detailed" and not any(queried <= need for need in needs):
            yield "unneeded", places, "no table crosses these attributes", "Use the tables' own marginals"


def _attributes(universe: Universe, query: Query) -> set[str]:
    axes = [universe.domain.axes[name] for name in query.axes]
    return {axis.attribute for axis in axes if len(set(axis.group)) > 1}


def _only_children(specification: Specification, spine: Spine, budgets: Sequence[Budget]) -> Iterator[Waste]:
    """The levels where many areas are only children, whose parts of these `budgets` go to other queries."""
    names = specification.hierarchy.names
    for depth, name in enumerate(names if budgets else ()):
        alone = spine.chains[depth] == 0
        part = spine.leaves_under[depth][alone].sum() / len(spine.types)
        if part < MANY_ONLY_CHILDREN:
            continue
        level = sum((budget.amount * budget.level_shares[depth] for budget in budgets), Fraction(0))
        share = float(part * level / specification.amount)
        which = f"Every {name} is" if alone.all() else f"{alone.sum():,} of the {len(alone):,} {name} areas are each"
        yield Waste(
            "only_children",
            share,
            f"{which} the only one in its {names[depth - 1]}, and is not measured. Their {_percent(share)} of the "
            f"budget is not lost, but is spent higher up, on that level's queries and not on those set for {name}. "
            "Check that those are the queries that you want.",
        )


def _percent(share: float) -> str:
    return "under 0.1%" if share < 0.001 else f"{share:.1%}"
