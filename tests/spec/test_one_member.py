"""Attributes of households that are one member's value."""

from itertools import combinations_with_replacement, product
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from messages import naming
from programmes import changed, measured

from tallyveil.errors import ConfigError
from tallyveil.spec.config import config_from
from tallyveil.spec.zeros import within_any
from tallyveil.steps.terms import measurement_key

HEAD, PARTNER = {"role": "head"}, {"role": "partner"}
FAMILIES = {
    "dataset": "families",
    "budget": {"rho": 10**9},
    "geography": {"levels": [{"name": "town"}]},
    "persons": {
        "attributes": {
            "role": {"values": ["head", "partner", "other", "inmate"]},
            "age": {"bands": [0, 15, 40, 65], "unknown": "unstated"},
            "job": {"values": ["none", "paid"], "labels": ["No job", "Paid"]},
        },
        "recodes": {"grown": {"of": "age", "bands": [15, 65]}},
        "structural_zeros": [{"age": "0-14", "role": ["head", "partner"]}],
    },
    "households": {
        "id": "key",
        "outside": {"role": "inmate"},
        "structural_zeros": [{"heads": ["0", "2+"]}, {"partners": "2+"}],
        "attributes": {
            "size": {"members": {}, "bands": [1, 2, 3]},
            "heads": {"members": HEAD, "bands": [0, 1, 2]},
            "partners": {"members": PARTNER, "bands": [0, 1, 2]},
            "head_age": {"member": HEAD, "of": "age"},
            "partner_age": {"member": PARTNER, "of": "grown"},
            "partner_job": {"member": PARTNER, "of": "job"},
        },
    },
    "tables": {"couples": {"universe": "households", "by": ["head_age", "partner_age", "partner_job"]}},
}


def families(**changes):
    return changed(FAMILIES, changes)


def load(**changes):
    return config_from(families(input={"persons": "p", "areas": "a"}, **changes), Path())


def test_its_values_are_the_members_and_one_more():
    axes = load(households__recodes={"old": {"of": "partner_age", "bands": [65]}}).specification.households.domain.axes
    assert axes["partner_age"].values == ("15-64", "65+", "unstated", "none")
    assert axes["old"].values == ("65+", "unstated", "none")
    assert axes["partner_job"].values == ("none", "paid", "no member")
    assert axes["partner_job"].labels == ("No job", "Paid", "no member")


@pytest.mark.parametrize(
    ("section", "named"),
    [
        ({"member": {"role": "other"}, "of": "job"}, ["other.member", "`households.structural_zeros`"]),
        ({"member": {"role": ["head", "partner"]}, "of": "job"}, ["other.member", "`households.structural_zeros`"]),
        ({"member": HEAD}, ["attributes.other", "`member`", "`of`"]),
        ({"member": HEAD, "of": "job", "values": ["a"]}, ["attributes.other", "`member`", "`of`"]),
        ({"member": HEAD, "of": "size"}, ["other.of", '"size"']),
        ({"member": {"age": "0-14", "grown": "65+"}, "of": "job"}, ["other.member", "nobody"]),
    ],
)
def test_it_is_refused(section, named):
    with pytest.raises(ConfigError, match=naming(*named)):
        load(households__attributes__other=section)


def test_a_narrower_selection_or_a_largest_size_of_one_limits_it_too():
    narrower = load(households__attributes__other={"member": HEAD | {"job": "paid"}, "of": "age"})
    alone = load(households__attributes__other={"member": {}, "of": "age"}, households__max_size=1)
    assert measurement_key(narrower) != measurement_key(alone)


def test_a_mean_leaves_out_the_households_with_no_value():
    (mean,) = load(tables__mean={"universe": "households", "mean": "partner_age"}).specification.derived
    assert (mean.statistic.first.tolist(), mean.statistic.last[0]) == ([15, 65], 64)


def test_the_input_and_the_microdata_give_the_same_values(tmp_path):
    rows = [
        ("a", "head", 70, "none"),
        ("b", "head", 20, "paid"),
        ("b", "partner", 50, "none"),
        ("b", "other", 3, "none"),
    ]
    persons = pd.DataFrame(rows, columns=["key", "role", "age", "job"]).assign(town="t")
    with measured(FAMILIES, {"persons": persons, "areas": pd.DataFrame({"town": ["t"]})}, tmp_path) as run:
        linkage = run.config.specification.linkage
        (answers,) = pq.read_table(run.measurements, filters=[("query", "=", "head_age*partner_age*partner_job")])[
            "values"
        ]
    derived = linkage.derived(np.array([[0, 3, 0], [0, 1, 1], [1, 2, 0], [2, 0, 0]]), np.array([1, 0, 0, 0]), 2)
    due = [[1, 0, 0], [3, 3, 2]]
    assert np.column_stack([derived[name] for name in linkage.chosen]).tolist() == due
    assert np.argwhere(np.reshape(answers.as_py(), (6, 4, 3))).tolist() == due


def test_any_few_persons_are_mended_into_a_household_that_keeps_every_rule():
    zeros = [{"head_age": "65+", "partner_age": "15-64"}, {"size": "1", "head_age": "15-39"}]
    zeros += [{"size": "3+", "partner_job": "no member"}, {"kind": "single", "partner_age": ["15-64", "65+"]}]
    specification = load(
        households__structural_zeros=FAMILIES["households"]["structural_zeros"] + zeros,
        households__attributes__kind={"values": ["single", "couple"]},
        households__max_size=3,
    ).specification
    linkage, persons, households = specification.linkage, specification.persons.cells, specification.households.cells
    everyone = list(product(range(4), [0, 1, 3], [0]))
    for size in (1, 2, 3):
        for members in map(np.array, combinations_with_replacement(everyone, size)):
            mended, needed = specification.templates.mended(members)
            derived = {name: value[0] for name, value in linkage.derived(mended, np.zeros(size, int), 1).items()}
            values = np.array([[({"kind": 0} | derived | needed)[axis.name] for axis in households.domain.attributes]])
            assert all(derived.get(name, value) == value for name, value in needed.items())
            assert linkage.inside(mended).all() and not within_any(persons.domain, persons.zeros, mended).any()
            assert not within_any(households.domain, households.zeros, values).any()
            assert (specification.templates.mended(mended)[0] == mended).all()
    two_heads = np.array([[0, 1, 0], [0, 1, 1], [1, 1, 1]])
    assert (specification.templates.mended(two_heads)[0] != two_heads).any(axis=1).sum() == 1
    assert specification.templates.mended(np.array(everyone[:4])) is None
