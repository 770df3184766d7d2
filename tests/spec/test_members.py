"""A table of persons by their household gets the queries that determine it, or is refused."""

import json
from itertools import combinations_with_replacement, product

import numpy as np
import pytest
from messages import naming
from spec.test_one_member import FAMILIES, load

from tallyveil.errors import ConfigError
from tallyveil.spec.cells import Records
from tallyveil.spec.config import in_edition, specification_of
from tallyveil.spec.households import members_of
from tallyveil.spec.specification import specification_from_json
from tallyveil.spec.zeros import within_any

ATTRIBUTES = FAMILIES["households"]["attributes"] | {"tenure": {"values": ["owner", "tenant"]}}
PAID = {"members": {"job": "paid"}, "bands": [0, 1, 2, 3]}
ALONE = {"by": ["age", "job"], "where": {"size": "1"}}


def with_table(table, **changes):
    base = {"households__attributes": dict(ATTRIBUTES), "households__max_size": 3, "tables": {"asked": table}}
    return load(**base | changes)


def added(specification):
    return [name for name, attribute in specification.document.households.attributes.items() if attribute.implied]


def every_household(specification):
    """By universe, areas by cells. Each household that keeps the rules is an area, and so is each person outside."""
    linkage, persons = specification.linkage, specification.persons.cells
    everyone = np.array(list(product(range(4), [0, 1, 3], range(2))))
    everyone = everyone[~within_any(persons.domain, persons.zeros, everyone)]
    inside, outside = everyone[linkage.inside(everyone)], everyone[~linkage.inside(everyone)]
    groups = [group for size in (1, 2, 3) for group in combinations_with_replacement(inside, size)] * 2
    home, areas = np.repeat(np.arange(len(groups)), list(map(len, groups))), len(groups) + len(outside)
    values = linkage.derived(np.vstack(groups), home, len(groups)) | {"tenure": np.repeat([0, 1], len(groups) // 2)}
    values = np.column_stack([values[axis.name] for axis in linkage.households.attributes])
    valid = ~within_any(linkage.households, specification.households.cells.zeros, values)
    area, homes = np.append(home, np.arange(len(groups), areas)), np.append(0 * home, [-1] * len(outside))
    records = {
        "persons": Records(area, np.vstack([*groups, outside]), None, homes)[
            np.append(valid[home], homes[len(home) :] < 0)
        ],
        "households": Records(np.arange(len(groups)), values, None, np.zeros(len(groups), int))[valid],
    }
    records["members"] = members_of(records["persons"], records["households"])
    return {u.name: u.cells.tabulate(records[u.name], areas).toarray() for u in specification.counted}


def follows(specification):
    """Whether the table is one linear function of the measured answers, whatever the households are."""
    counts, table = every_household(specification), specification.tables[0]
    answers = np.hstack([counts[u.name][:, : u.programme.width_at(table.depth)] for u in specification.universes])
    lines = counts["members"] @ table.matrix.toarray()
    return lines.any() and np.allclose(answers @ np.linalg.lstsq(answers, lines, rcond=None)[0], lines)


@pytest.mark.parametrize(
    ("table", "changes", "attributes"),
    [
        (ALONE, {}, ["job_of_role_head"]),
        (
            {"by": ["job"], "where": {"size": "1"}},
            {"households__attributes": {"size": ATTRIBUTES["size"]}, "households__structural_zeros": []},
            ["job_of_only_member"],
        ),
        ({"by": ["grown", "tenure"], "where": {"role": "partner"}}, {}, []),
        ({"by": ["size"]}, {}, []),
        ({"by": ["tenure"], "where": {"age": "0-14"}}, {}, ["members_age_0_14"]),
        ({"by": ["job", "size"]}, {}, ["members_job_none", "members_job_paid"]),
        ({"by": ["job", "size"]}, {"households__attributes__paid": PAID}, ["members_job_none"]),
        ({"by": ["role", "head_age"]}, {}, ["members_role_other"]),
        ({"lines": [{"where": {"job": "paid"}}, {"where": {"job": "paid", "size": "2"}}]}, {}, ["members_job_paid"]),
    ],
)
def test_the_added_queries_determine_the_table(table, changes, attributes):
    config = with_table(table, **changes)
    specification = config.specification
    assert (config.refusal, specification.unmeasured, added(specification)) == (None, [], attributes)
    assert follows(specification)
    for text in (json.dumps(specification.as_json()), specification.document.model_dump_json()):
        assert specification_from_json(text).as_json() == specification.as_json()
    old = specification_of(in_edition(config.document, None))
    assert (old.unmeasured, follows(old)) == (["asked"], False)


def test_nothing_is_added_where_a_difference_of_measured_counts_gives_it():
    tables = {"asked": {"by": ["job", "size"]}, "paid": {"universe": "households", "by": ["size", "paid"]}}
    specification = with_table(None, tables=tables, households__attributes__paid=PAID).specification
    assert [marginal.name for marginal in specification.households.cells.marginals] == ["total", "size*paid"]
    assert follows(specification)


@pytest.mark.parametrize(
    ("table", "changes", "named"),
    [
        ({"by": ["job", "tenure"]}, {"households__max_size": None}, ["`households.max_size`", "10,000"]),
        ({"by": ["years", "tenure"]}, {"persons__attributes__years": {"bands": list(range(60))}}, [67, 60]),
        ({"by": ["age", "head_age", "partner_job"]}, {"households__max_size": 4000}, ["200,000"]),
        (ALONE, {"households__budget": {"queries": {"size": 1}}}, ['"size_1*head_age*job_of_role_head"']),
        (ALONE, {"households__budget": {"queries_at": {"town": {"total": 1}}}}, ["households.budget", "`down_to`"]),
    ],
)
def test_a_table_that_nothing_would_determine_is_refused(table, changes, named):
    with pytest.raises(ConfigError, match=naming("asked", *named)):
        with_table(table, **changes).require_measurable()


def test_what_is_made_from_an_undetermined_table_is_left_out_with_it():
    tables = {
        "alone": ALONE,
        "copy": {"lines": [{"table": "alone"}]},
        "share": {"share": "job", "where": {"size": "1"}},
    }
    old = specification_of(in_edition(with_table(None, tables=tables).document, None))
    assert old.unmeasured == ["alone", "copy", "share"]
    assert [table.name for table in old.publishable.tables] == ["persons"]
    assert [u.budget for u in old.publishable.universes] == [u.budget for u in old.universes]
