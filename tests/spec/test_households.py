"""What `[households]` may say."""

from dataclasses import replace
from pathlib import Path

import pytest
from households import CENSUS, WITH_UNITS, census
from messages import naming
from programmes import programme

from tallyveil.errors import ConfigError
from tallyveil.spec.config import config_from, in_edition, specification_of
from tallyveil.steps.terms import measurement_key


def load(**changes):
    files = {"persons": "p", "areas": "a"} | ({"units": "u"} if "units" in changes else {})
    return config_from(census(input=files, **changes), Path())


def attribute(**section):
    return {"households__attributes__other": section}


# A change, and what its refusal must name.
REFUSED = {
    "nobody may live alone": ({"households__structural_zeros": [{"size": "1"}]}, ["`structural_zeros`", 1]),
    "nobody who could": (
        {
            "households__structural_zeros": [{"elderly": "0"}],
            "persons__structural_zeros": [{"age": "old", "lives": "home"}],
        },
        ["`structural_zeros`", 1],
    ),
    "a size that units can force": (
        WITH_UNITS | {"households__structural_zeros": [{"size": "4+"}]},
        ["`structural_zeros`", 4, "`max_size`"],
    ),
    "no band for no member": (attribute(members={"sex": "f"}, bands=[1, 2]), ["attributes.other", "band", 0]),
    "no band for one": (attribute(members={}, bands=[2, 3]), ["attributes.other", "band", 1]),
    "a maximum": (attribute(members={}, bands=[1, 2], maximum=9), ["`maximum`", "`households.max_size`"]),
    "values for a count": (attribute(members={}, values=["1"]), ["attributes.other", "`bands`", "`values`"]),
    "members by tenure": (attribute(members={"tenure": "owner"}, bands=[0, 1]), ["other.members", '"tenure"']),
    "a column of persons": (attribute(column="Sex", values=["f", "m"]), ['"Sex"', "sex", "other", "`column`"]),
    "a size of persons": ({"persons__attributes__size": {"bands": [1, 2]}}, ['"size"', "persons", "`column`"]),
    "an area as the id": ({"households__id": "TOWN"}, ["households.id", '"TOWN"']),
    "an edition": ({"households__edition": 2}, ["`edition`", "manifest"]),
    "a cube": ({"persons__measure": "cells"}, ['measure = "cells"']),
    "no occupied units": (
        WITH_UNITS | {"residence": {"attribute": "lives"}},
        ["`residence.occupied`", "occupied units"],
    ),
    "others outside": (WITH_UNITS | {"households__outside": {"age": "old"}}, ["`households.outside`"]),
    "a query of persons by size": (
        {"persons__budget": {"queries": {"age*size": 1}}},
        ["persons.budget.queries", '"size"'],
    ),
    "a slip": ({"tables__by_size": {"by": ["age", "sise"]}}, ["tables.by_size.by", '"sise"', '"size"']),
}


@pytest.mark.parametrize(("changes", "named"), REFUSED.values(), ids=REFUSED)
def test_it_is_refused(changes, named):
    with pytest.raises(ConfigError, match=naming(*named)):
        load(**changes)


def test_a_size_that_a_zero_rules_out_needs_no_household_if_none_can_be_forced():
    zeros = {"households__structural_zeros": [{"size": "4+"}]}
    assert load(**zeros).specification.templates.of_size(4) is None
    assert load(**zeros, **WITH_UNITS, households__max_size=3).specification.residence.most.tolist() == [3, 99_999]


def test_a_name_that_both_have_is_the_households_with_a_prefix():
    section = {"members": {"sex": "f"}, "bands": [0, 1], "column": "women"}
    table = load(households__attributes__sex=section, tables__by_size={"by": ["sex", "household_sex"]})
    assert [line.label for line in table.specification.tables[-1].lines] == ["Total", "f, 0", "f, 1+", "m, 0", "m, 1+"]


def test_the_key_follows_what_is_measured_and_nothing_else():
    same = [
        {},
        {"tables__again": {"by": ["size"], "where": {"age": "old"}}},
        {"tables__by_size": {"by": ["age", "size"], "title": "Ages"}},
    ]
    other = [
        {"households__id": "family"},
        {"households__id_repeats": True},
        {"tables__by_size": {"by": ["sex", "tenure"]}},
        {"households__outside": {"age": "old", "lives": "ward"}},
        {"households__attributes__elderly": CENSUS["households"]["attributes"]["adults"]},
    ]
    assert len({measurement_key(load(**changes)) for changes in same}) == 1
    assert len({measurement_key(load(**changes)) for changes in [{}, *other]}) == 6


def test_charges_with_no_terms_are_still_known_by_their_keys():
    configs = [programme(), programme(geography__cut_by="square"), census()]
    loaded = [config_from(config | {"input": {"persons": "p", "areas": "a"}}, Path()) for config in configs]
    old = [replace(config, specification=specification_of(in_edition(config.document, None))) for config in loaded]
    keys = [measurement_key(config, True) for config in old]
    assert keys == ["97c2bbcacf7dc0330261a21d", "131a00362745436e13e0fcc7", "0d6b313034c4a56e26683bc4"]
