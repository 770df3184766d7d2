import pytest
from censuses import Census, block
from messages import mentions
from planning.countries import planned

EVEN = {state + county + digit: block(5, homes=2) for state in "12" for county in "12" for digit in "12"}


def waste(folder, queries="", extra="", blocks=EVEN, **settings):
    config = Census(blocks, queries=queries, has_units=False, has_areas=True, **settings).write(folder)
    config.write_text(config.read_text() + extra)
    return [(finding.kind, pytest.approx(finding.share), finding.text) for finding in planned(config).waste]


def test_the_defaults_waste_nothing(tmp_path):
    assert waste(tmp_path) == []


def test_an_invariant_total_is_waste_at_its_level_and_above(tmp_path):
    ((kind, share, text),) = waste(tmp_path, "queries = { total = 0.4, detailed = 0.6 }")
    assert (kind, share) == ("invariant", 0.4 / 2)
    assert mentions(text, "`total`", "nation, state:")


def test_the_number_of_units_of_each_type_is_waste_everywhere(tmp_path):
    config = Census(EVEN).write(tmp_path)
    config.write_text(config.read_text() + "[units.budget]\nqueries = { home = 0.5, status = 0.5 }")
    (finding,) = (finding for finding in planned(config).waste if finding.text.startswith("Units"))
    assert finding.share == pytest.approx(0.03 / 2)
    assert mentions(finding.text, "`home`", "every level")


def test_an_only_childs_budget_is_counted_where_it_is_spent(tmp_path):
    one_state = {name: contents for name, contents in EVEN.items() if name[0] == "1"}
    found = waste(tmp_path, "queries_at.nation = { total = 0.5, detailed = 0.5 }", blocks=one_state)
    assert [finding[:2] for finding in found] == [("invariant", 0.25), ("only_children", 0.25)]


def test_queries_that_no_table_needs(tmp_path):
    tables = '[tables.a]\nby = ["age", "home"]\n[tables.b]\nby = ["race"]'
    found = waste(tmp_path, 'queries = { "age*home" = 0.4, race = 0.3, origin = 0.2, "age*race" = 0.1 }', tables)
    assert [finding[:2] for finding in found] == [("unneeded", 0.2), ("unneeded", 0.1)]
    assert mentions(found[0][2], "`origin`")
    assert "`age*race`" in found[1][2]


def test_noise_that_is_always_zero(tmp_path):
    assert [finding[:2] for finding in waste(tmp_path, "queries = { detailed = 1 }", budget="rho = 100")] == [
        ("noiseless", 1)
    ]
    assert waste(tmp_path, "queries = { detailed = 1 }", budget="rho = 50") == []
