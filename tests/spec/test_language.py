"""The configuration language with no preset: what each key means, and what is refused."""

import re
import tomllib
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import pytest
from messages import naming

from tallyveil.errors import ConfigError
from tallyveil.spec import schema
from tallyveil.spec.config import config_from

MANUAL = (Path(__file__).parents[2] / "docs" / "configuration.md").read_text(encoding="utf-8")
BASE = """
dataset = "register"
input = { persons = "people.csv", areas = "areas.csv" }
budget.rho = 1
geography.levels = [{ name = "region" }, { name = "town" }]
persons.attributes.age.bands = [0, 1, 18, 65]
persons.attributes.sex = { values = ["f", "m"], labels = ["Female", "Male"] }
"""


def merged(base, changes):
    both = {key: merged(base[key], changes[key]) for key in base.keys() & changes.keys() if isinstance(base[key], dict)}
    return {key: value for key, value in (base | changes | both).items() if value != "(none)"}


def configured(*texts):
    """Later texts add to and replace the keys of BASE. The value "(none)" removes a key."""
    document = {}
    for text in (BASE, *texts):
        document = merged(document, tomllib.loads(text, parse_float=Decimal))
    return config_from(document, Path())


def shares(specification, depth):
    return {query.name: share for query, share in specification.persons.budget.query_shares[depth]}


def test_the_manual_names_every_key():
    sections = [kind for kind in vars(schema).values() if isinstance(kind, type) and issubclass(kind, schema.Section)]
    keys = {key for section in sections for key in section.model_fields}
    named = {word for quoted in re.findall(r"`([^`\n]+)`", MANUAL) for word in re.findall(r"\w+", quoted)}
    assert len(keys) > 50 and keys - named == set()


def test_the_manuals_examples_are_valid():
    first, *others = re.findall(r"```toml\n(.*?)```", MANUAL, re.DOTALL)
    whole = tomllib.loads(first, parse_float=Decimal)
    assert config_from(whole, Path()).specification.persons.domain.size == 30
    for text in others:
        example = tomllib.loads(text, parse_float=Decimal)
        config_from(example if "dataset" in example else merged(whole, example), Path())


def test_default_shares_and_tables():
    specification = configured('persons.invariant_total = "region"').specification
    assert specification.persons.budget.level_shares == (Fraction(1, 3),) * 3
    assert shares(specification, 1) == {"age": Fraction(1, 6), "sex": Fraction(1, 6), "detailed": Fraction(2, 3)}
    assert shares(specification, 2) == {"age": 1 / 8, "sex": 1 / 8, "detailed": 1 / 2, "total": 1 / 4}
    assert [table.name for table in specification.tables] == ["persons_by_age", "persons_by_sex", "persons"]


def test_shares_are_exact_and_a_level_can_have_its_own():
    specification = configured("""
        [persons.budget]
        levels = { nation = 0.1, region = 0.2, town = 0.7 }
        queries = { total = "1/3", "sex * age" = "2/3" }
        queries_at.town = { sex = 1 }
    """).specification
    assert specification.persons.budget.level_shares == tuple(Fraction(n, 10) for n in (1, 2, 7))
    assert shares(specification, 0) == {"total": Fraction(1, 3), "detailed": Fraction(2, 3)}
    assert shares(specification, 2) == {"sex": 1}


def test_a_budget_as_epsilon_is_never_exceeded():
    guarantee = configured('budget = { rho = "(none)", epsilon = 3, delta = 1e-6 }').specification.guarantee
    assert 2.999 < guarantee.epsilon <= 3 and guarantee.delta == Fraction(1, 10**6)


def test_table_lines():
    specification = configured("""
        persons.recodes.stage = { of = "age", groups = { Minor = ["0", "1-17"], Older = "65+" } }
        tables.stages = { by = ["stage"], prefix = "S" }
        tables.women.lines = [{ where.age = "0" }, { label = "Women", where.sex = "Female", table = "stages" }]
    """).specification
    found = [(line.column, line.label, line.cells.tolist()) for table in specification.tables for line in table.lines]
    assert found == [
        ("S0001", "Total", list(range(8))),
        ("S0002", "Minor", [0, 1, 2, 3]),
        ("S0003", "Older", [6, 7]),
        ("women_0001", "0", [0, 1]),
        ("women_0002", "Women", [0, 2, 4, 6]),
        ("women_0003", "Women: Minor", [0, 2]),
        ("women_0004", "Women: Older", [6]),
    ]


def test_a_total_budget_keeps_the_presets_proportions():
    document = {"dataset": "d", "preset": "us-2020-redistricting", "input": {"persons": "p", "units": "u"}}
    amounts = [
        [universe.budget.amount for universe in config_from(document | changes, Path()).specification.universes]
        for changes in ({}, {"budget": {"rho": 1}})
    ]
    assert sum(amounts[1]) == 1 and amounts[1][0] / amounts[1][1] == amounts[0][0] / amounts[0][1]


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("budget.epsilon = 1", ["`rho`", "`epsilon`"]),
        ("persons.budget.rho = 1", ["[budget]", "[persons.budget]"]),
        ("budget.delta = 0", ["budget.delta", 0, 0.1]),
        ('budget.mechanism = "discrete_laplace"', ["Laplace", "`epsilon`"]),
        ("persons.budget.levels = { nation = 0.5, town = 0.5 }", ["persons.budget.levels", "region"]),
        ("persons.budget.levels = { nation = 0.5, region = 0.3, town = 0.3 }", ["persons.budget.levels", 1.1]),
        ("persons.budget.queries = { total = 1.5, sex = -0.5 }", ["persons.budget.queries.sex", "-1/2"]),
        ("persons.budget.queries = { sx = 1 }", ['"sx"', '"sex"']),
        ('persons.budget.queries = { "age*sex" = 0.5, detailed = 0.5 }', ["persons.budget.queries", "twice"]),
        (
            'persons.recodes.r = { of = "age", groups = { a = ["0", "1-17"], b = "0" } }',
            ["persons.recodes.r", '"0"', "groups"],
        ),
        ('persons.attributes.age.values = ["1"]', ["persons.attributes.age", "`values`", "`bands`"]),
        ("persons.attributes.age.bands = [0, 18, 18]", ["persons.attributes.age", "`bands`", "rise"]),
        ('persons.attributes.sex.labels = ["Female"]', ["persons.attributes.sex", 2, 1, "labels"]),
        ('persons.attributes.sex.labels = ["m", "Male"]', ["persons.attributes.sex", '"m"']),
        ('persons.attributes.total.values = ["a"]', ['"total"', "reserved"]),
        ('persons.attributes.sex.column = "TOWN"', ["persons", "column", "recode"]),
        ('persons.invariant_total = "regions"', ["persons.invariant_total", '"regions"', '"region"']),
        ('persons.structural_zeros = [{ sex = ["f", "m"] }]', ["persons.structural_zeros", "every cell"]),
        ('persons.structural_zeros = [{ age = "17" }]', ["persons.structural_zeros.age", '"17"', '"1-17"']),
        ('geography.code = "id"', ["`code`", "`prefix`"]),
        (
            'geography.levels = [{ name = "a", prefix = 2 }, { name = "b", prefix = 2 }]',
            ["geography.levels", "b", "`prefix`"],
        ),
        ('geography.levels = [{ name = "a", prefix = 2 }]', ["geography", "`code`", "whole"]),
        ('geography.levels = [{ name = "nation" }]', ["geography", "root", "name"]),
        ('input.units = "units.csv"', ["input.units", "given", "[units]"]),
        ("units = {}", ["input.units", "missing"]),
        ("residence.max_per_unit = 9", ["[residence]", "[units]"]),
        ('tables.t = { by = ["age"], lines = [{}] }', ["tables.t", "`by`", "`lines`"]),
        ('tables."a b".by = []', ["tables.a b", "letters"]),
        ('preset = "us-2020"', ['"us-2020"', "us-2020-redistricting"]),
        (
            "geography.levels = [" + ", ".join(f'{{ name = "l{n}" }}' for n in range(13)) + "]",
            ["geography.levels", 12, 13],
        ),
        (
            f'[persons]\nmeasure = "cells"\nattributes = {{ a.bands = {[*range(200)]}, b.bands = {[*range(200)]} }}',
            ["320,000", "200,000"],
        ),
        (f'persons.attributes.a.bands = {[*range(5000)]}\ntables.t.by = ["a", "age", "sex"]', ["tables.t", "25,000"]),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
def test_refusals(text, named):
    with pytest.raises(ConfigError, match=naming(*named)):
        configured(text)
