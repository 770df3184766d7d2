"""What `[households]` may say."""

from dataclasses import replace
from pathlib import Path

import pytest
from households import CENSUS, WITH_UNITS, census
from programmes import programme

from tallyveil.errors import ConfigError
from tallyveil.spec.config import config_from, in_edition, specification_of
from tallyveil.steps.terms import measurement_key


def load(**changes):
    files = {"persons": "p", "areas": "a"} | ({"units": "u"} if "units" in changes else {})
    return config_from(census(input=files, **changes), Path())


def attribute(**section):
    return {"households__attributes__other": section}


REFUSED = {
    "no household of 1": {"households__structural_zeros": [{"size": "1"}]},
    "no household of 1 was": {
        "households__structural_zeros": [{"elderly": "0"}],
        "persons__structural_zeros": [{"age": "old", "lives": "home"}],
    },
    "no household of 4": WITH_UNITS | {"households__structural_zeros": [{"size": "4+"}]},
    "Start the first at 0": attribute(members={"sex": "f"}, bands=[1, 2]),
    "Start the first at 1": attribute(members={}, bands=[2, 3]),
    "`households.max_size` bounds": attribute(members={}, bands=[1, 2], maximum=9),
    "so it takes `bands`": attribute(members={}, values=["1"]),
    "other.members": attribute(members={"tenure": "owner"}, bands=[0, 1]),
    "an attribute of both": attribute(column="Sex", values=["f", "m"]),
    "remove size from the persons": {"persons__attributes__size": {"bands": [1, 2]}},
    "those are published": {"households__id": "TOWN"},
    "belongs in a manifest": {"households__edition": 2},
    'Remove `measure = "cells"`': {"persons__measure": "cells"},
    "`residence.occupied`": WITH_UNITS | {"residence": {"attribute": "lives"}},
    "Remove `households.outside`": WITH_UNITS | {"households__outside": {"age": "old"}},
    'persons.budget.queries: "size" is not known': {"persons__budget": {"queries": {"age*size": 1}}},
    'Did you mean "size"': {"tables__by_size": {"by": ["age", "sise"]}},
}


@pytest.mark.parametrize("message", REFUSED)
def test_it_is_refused(message):
    with pytest.raises(ConfigError) as refusal:
        load(**REFUSED[message])
    assert message in str(refusal.value)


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
