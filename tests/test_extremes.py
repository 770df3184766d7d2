"""Cubes that strain the solvers: up to billions of people, 12 types of residence, and any budget. Each must finish."""

import math
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from generated_persons import drawn_units, rows_of

import tallyveil
from tallyveil.published.opening import Published

# The powers of ten between which a population is drawn, and how often. Microdata make the largest ones slow.
POPULATIONS = {(1, 3): 0.3, (3, 5): 0.3, (5, 7): 0.34, (7, 8.5): 0.05, (9, math.log10(2e9)): 0.01}
BUDGETS = {
    "discrete_gaussian": ("rho", [1e-7, 1e-5, 1e-3, 0.05, 0.25, 1, 4, 100, 1e6, 1e12]),
    "discrete_laplace": ("epsilon", [0.01, 0.1, 0.5, 1, 4, 10, 100, 1e4, 1e12]),
}
MOST_LEAVES, MOST_COUNTS = 600, 30_000


def generate(number):
    """A configuration, its inputs and the settings of its release."""
    random = np.random.default_rng(number)

    def one(options, p=None):
        return list(options)[random.choice(len(options), p=p)]

    drawn = round(10 ** random.uniform(*one(POPULATIONS, list(POPULATIONS.values()))))
    types = one([0, 0, 0, 1, 2, 3, 5, 8, 12])
    sizes = {"home": types} if types else {}
    sizes |= {name: one([2, 2, 3, 4, 7]) for name in "abc"[: one([1, 2, 2, 3] if types < 5 else [1, 2])]}
    areas = _areas(random, one([1, 2, 3, 4, 5]), min(MOST_LEAVES, MOST_COUNTS // math.prod(sizes.values())))
    persons = {"attributes": {name: {"values": [f"v{v}" for v in range(size)]} for name, size in sizes.items()}}
    allowed = np.ones(list(sizes.values()), bool)
    if "b" in sizes and random.random() < 0.3:
        persons["structural_zeros"] = [{"a": "v1", "b": "v0"}]
        np.moveaxis(allowed, (list(sizes).index("a"), list(sizes).index("b")), (0, 1))[1, 0] = False
    truth = _people(random, drawn, len(areas), allowed, bool(types))
    levels = ["nation", *areas.columns]
    if random.random() < 0.6:
        persons["invariant_total"] = one(levels)
    queries = ["total", *(sizes if len(sizes) > 1 else ()), *(["a*b"] if "b" in sizes and len(sizes) > 2 else ())]
    if sizes["a"] > 2:
        persons["recodes"] = {"ra": {"of": "a", "groups": {"low": ["v0"], "high": ["v1", "v2"]}}}
        queries.append("ra")
    queries = [str(name) for name in random.permutation(queries)[: one([1, 2, 3])]]
    queries += ["detailed"] * (random.random() < 0.55)
    persons["budget"] = {"queries": _shares(random, queries), "levels": _shares(random, levels)}
    mechanism = one(BUDGETS)
    config = {
        "dataset": f"case-{number}",
        "budget": {"mechanism": mechanism, BUDGETS[mechanism][0]: one(BUDGETS[mechanism][1])},
        "geography": {"levels": [{"name": name} for name in areas.columns]},
        "accept": {"units_match_persons": "Random bounds can make it so"},
        "persons": persons,
        "tables": {"all": {"by": list(sizes)}},
    }
    inputs = {"areas": areas, "persons": rows_of(areas, truth, persons["attributes"])}
    if types:
        config |= drawn_units(random, truth, areas, persons["attributes"]["home"], inputs)
    method = {"seed": number, "estimator": one(["bayes", "bureau"]), "solver": one(["auto", "pyomo"], [0.9, 0.1])}
    return config, inputs, method


def _areas(random, depth, most):
    """Each level has only children, small families, or one wide family among small ones."""
    paths = [()]
    for _ in range(depth):
        room = max(most // len(paths), 1)
        children = random.integers(1, min(random.choice([1, 3, 3, 6]), room) + 1, len(paths))
        if random.random() < 0.25:
            children[0] += random.integers(0, max(most // 2 - children.sum(), 1))
        paths = [(*path, child) for path, count in zip(paths, children, strict=True) for child in range(count)]
    columns = {f"l{d}": ["x" + "-".join(f"{n:03}" for n in path[:d]) for path in paths] for d in range(1, depth + 1)}
    return pd.DataFrame(columns)


def _people(random, people, leaves, allowed, typed):
    """Leaves differ in size and in make-up, and some values, types and leaves have nobody."""
    share = allowed * random.lognormal(0, random.choice([0.2, 2]), (leaves, *[1] * allowed.ndim))
    for axis, size in enumerate(allowed.shape):
        shape = [leaves, *(size if a == axis else 1 for a in range(allowed.ndim))]
        share = share * random.gamma(random.choice([0.2, 1, 30]), size=shape)
        share *= random.random(shape if typed and axis == 0 else shape[1:]) < 0.75
    share *= random.random((leaves, *[1] * allowed.ndim)) < random.choice([0.6, 1])
    share.flat[0] += 1e-9 * share.sum() + 1e-300
    return random.multinomial(people, (share / share.sum()).ravel()).reshape(share.shape)


def _shares(random, names):
    weights = [1] * len(names)
    if random.random() < 0.5:
        weights = random.permutation([1000, 3, 1, 1, 3, 1000][: len(names)]).tolist()
    return {name: str(Fraction(weight, sum(weights))) for name, weight in zip(names, weights, strict=True)}


@pytest.mark.parametrize("number", range(1, 11))
def test_an_extreme_cube_is_released_near_its_measurements(number, tmp_path):
    config, inputs, method = generate(number)
    out = tallyveil.release(config, tmp_path / "out", **inputs, **method, say=lambda message: None)
    assert {check.name: check.passed for check in Published.open(out).manifest.gate.checks}["near_measurements"]
