"""The largest counts and the widest noise that a release can be computed with."""

import math

from tallyveil.errors import ConfigError
from tallyveil.spec.specification import Specification
from tallyveil.spec.universe import Universe

# Of persons, and of units. Each is a row of the microdata, and a fit of more would lose whole people to rounding error.
MOST_RECORDS = 10**10
# A programme's search visits every record many times.
MOST_SEARCHED = 10**9


def most_records(specification: Specification) -> int:
    return MOST_SEARCHED if specification.persons.programme else MOST_RECORDS


def require_computable_noise(specification: Specification) -> None:
    """Only a new charge is refused for this. A release that exists is read whatever its budget was."""
    names = specification.hierarchy.names
    for universe in (universe for universe in specification.universes if universe.budget):
        for depth, level in enumerate(names):
            for query, (deviation, _, _) in _noises(specification, universe, depth).items():
                if deviation > MOST_RECORDS:
                    problem = f"The noise of `{query}` at {level} would be about {deviation:.1g}"
                    raise _too_small(universe, problem, MOST_RECORDS)
    persons, most = specification.persons, most_records(specification)
    if persons.invariant_depth is None and not persons.held:
        # Counts cannot be negative, so noise invents people unless some query that covers everyone is precise.
        depth = next(depth for depth in range(len(names)) if _noises(specification, persons, depth))
        at_root = [(sd * size, whole) for sd, size, whole in _noises(specification, persons, depth).values()]
        invented = min((mass for mass, whole in at_root if whole), default=sum(mass for mass, _ in at_root))
        if invented > most:
            raise _too_small(persons, f"Noise could make the population of {names[depth]} about {invented:.1g}", most)


def _noises(specification: Specification, universe: Universe, depth: int) -> dict[str, tuple[float, int, bool]]:
    """Each query's standard deviation, its number of answers, and whether it covers every cell."""
    assert universe.budget
    noises = {}
    for query, amount in universe.budget.spending(depth, 1):
        answer, size = universe.cells.marginal(query.axes)
        deviation = math.sqrt(specification.noise(universe, query, amount).variance)
        noises[query.name] = deviation, size, universe.programme is not None or bool((answer >= 0).all())
    return noises


def _too_small(universe: Universe, problem: str, limit: int) -> ConfigError:
    return ConfigError(
        f"The budget is too small to compute with. {problem}, and the limit is {limit // 10**9} billion. "
        f"Nothing was spent. Raise the budget, or the smallest shares under [{universe.name}.budget]."
    )
