"""A release that is corrupted in any one way is stopped, by the check for that rule."""

import re
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse as sp
from censuses import Census, assert_obeys_every_rule, block
from gate.corruptions import ALONE, AMONG_OTHERS, CENSUS, edited, retabulated, widened

import tallyveil
from tallyveil.errors import GateFailed
from tallyveil.expectations.suite import load_suite, run_suite
from tallyveil.gate import release as gate
from tallyveil.gate.counts import Breaches, check_lines
from tallyveil.gate.spending import inspect_noise, inspect_spending
from tallyveil.geography.tree import Tree
from tallyveil.runtime.workers import Workers
from tallyveil.spec.config import config_from
from tallyveil.steps import validate as validating
from tallyveil.steps.publish import publish


def failed_checks(candidate, monkeypatch):
    """Validate and try to publish a candidate that must be stopped."""
    results, out = [], candidate.folder.with_name("out")
    monkeypatch.setattr(validating, "run_gate", lambda *a, **k: results.append(gate.run_gate(*a, **k)) or results[0])
    with pytest.raises(GateFailed) as refusal:
        validating.validate(candidate, Workers())
    with pytest.raises(GateFailed):
        publish(candidate, out, Workers())
    assert refusal.value.exit_status == 4 and refusal.value.report.is_dir()
    assert not out.exists()
    return {verdict.name: verdict for verdict in results[0].checks if not verdict.passed}


def test_a_sound_release_is_published(candidate, tmp_path):
    retabulated()(candidate.release.path)
    validating.validate(candidate, Workers())
    publish(candidate, tmp_path / "out", Workers())
    assert_obeys_every_rule(CENSUS, tmp_path / "out")


def test_every_check_has_a_corruption():
    from gate.test_households import CASES as OF_HOUSEHOLDS
    from gate.test_programmes import CASES

    covered = {*ALONE, *AMONG_OTHERS, *(rule for rule, _, _ in OF_HOUSEHOLDS)}.union(*(rules for _, rules, _ in CASES))
    covered.add("tables_measured")  # only an earlier version's release can break it, as in `released/test_stored.py`
    covered |= {"changes", "past_carried", "accumulated"}  # spoilt in `steps/test_following.py`
    assert {check["meta"]["name"] for check in load_suite("release")} == covered


CASES = [
    pytest.param(rule, corrupt, group is ALONE, id=f"{rule}: {name}")
    for group in (ALONE, AMONG_OTHERS)
    for rule, cases in group.items()
    for name, corrupt in cases.items()
]


@pytest.mark.parametrize(("rule", "corrupt", "alone"), CASES)
def test_a_corrupted_release_is_stopped(rule, corrupt, alone, candidate, monkeypatch):
    widened(candidate.release.path)
    corrupt(candidate.release.path)
    failed = failed_checks(candidate, monkeypatch)
    assert rule in failed
    assert not alone or failed.keys() == {rule, *["intervals"] * (rule == "missing_areas")}, failed
    assert rule == "areas_checked" or (failed[rule].breaches and failed[rule].places)


def with_margins_check(**changes):
    return [check | changes if check["meta"]["name"] == "margins" else check for check in load_suite("release")]


FAULTY_SUITES = {
    "empty": ([], "suite"),
    "misspelt": (with_margins_check(type="expect_column_values_to_be_betwen"), "margins"),
    "no such column": (with_margins_check(kwargs={"column": "margin", "max_value": 0}), "margins"),
    "erroring": (with_margins_check(kwargs={"column": "margins", "max_value": "2020-01-01"}), "margins"),
}


@pytest.mark.parametrize(("suite", "check"), FAULTY_SUITES.values(), ids=FAULTY_SUITES)
def test_a_faulty_suite_stops_a_sound_release(suite, check, candidate, monkeypatch):
    monkeypatch.setattr(gate, "load_suite", lambda name: suite)
    assert list(failed_checks(candidate, monkeypatch)) == [check]


def test_a_breach_stops_the_release_even_if_the_suite_has_lost_its_check(candidate, monkeypatch):
    suite = [check for check in load_suite("release") if check["meta"]["name"] != "spine"]
    monkeypatch.setattr(gate, "load_suite", lambda name: suite)
    ALONE["spine"]["a block is left out"](candidate.release.path)
    assert list(failed_checks(candidate, monkeypatch)) == ["spine"]


@pytest.mark.parametrize(("values", "passes"), [([0], True), ([], False), ([None], False), ([0, None], False)])
def test_an_empty_table_or_a_null_fails_its_check(values, passes):
    suite = [check for check in load_suite("release") if check["meta"]["name"] == "margins"]
    assert [check.passed for check in run_suite(suite, pd.DataFrame({"margins": values}, dtype=float))] == [passes]


def test_rules_that_share_an_expectation_each_get_their_own_verdict():
    suite = load_suite("release")
    table = pd.DataFrame(0.0, range(2), [check["meta"]["name"] for check in suite]).assign(areas_checked=1)
    table.loc[0, "files"], table.loc[1, "spine"], table.loc[1, "margins"] = 1, -1, None
    assert {check.name for check in run_suite(suite, table) if not check.passed} == {"files", "spine", "margins"}


def test_an_inspection_that_errs_passes_none_of_its_rules(candidate, monkeypatch):
    monkeypatch.setattr(gate, "inspect_part", lambda job: 1 / 0)
    failed = failed_checks(candidate, monkeypatch)
    assert "ZeroDivisionError" in failed["files"].places[0]
    assert {"margins", "no_unit", "structural_zeros"} <= failed.keys()


def test_more_adults_of_a_race_than_people_of_it_is_a_disagreement_between_tables():
    settings = {"dataset": "d", "preset": "us-2020-redistricting", "input": {"persons": "-", "units": "-"}}
    specification = config_from(settings, Path()).specification
    one, other = next(table for table in specification.tables if table.name == "P4").lines[4:6]
    blocks = []
    for table in specification.tables:
        cells = [one.cells[0], (other if table.name in ("P3", "P4") else one).cells[0], one.cells[0]]
        blocks.append(table.matrix[cells] if table.universe == "persons" else sp.csr_array((3, len(table.lines))))
    breaches = Breaches()
    check_lines(specification, "block", sp.hstack(blocks, format="csr"), "block", pa.array(["a", "b", "c"]), breaches)
    assert breaches.places == {"tables_agree": ["block b"]}


def test_a_root_that_spends_its_childrens_budget_too_is_stopped(tmp_path, monkeypatch):
    chains = Tree.chains
    monkeypatch.setattr(Tree, "chains", lambda tree, depth, areas: chains(tree, depth, areas) + (depth == 0))
    config = Census({"111": block(adults=4, homes=3), "211": block(adults=3, homes=2)}).write(tmp_path)
    with pytest.raises(GateFailed, match=r"\(measurements\)") as failed:
        tallyveil.release(config, tmp_path / "out", seed=1, estimator="bureau")
    assert re.search(r"persons\b[^<]*\b111\b[^<]*overspent", (failed.value.report / "report.html").read_text())


@pytest.mark.parametrize("change", [{}, {"mechanism": "none"}, {"variance": 1.0}, {"geoid": "elsewhere"}], ids=str)
def test_spending_is_checked_apart_from_the_hashes(change, candidate, tmp_path):
    path, spent = min(candidate.release.path.glob("measurements/persons-*")), tmp_path / "spent"
    edited(path.relative_to(candidate.release.path), {}, **change)(candidate.release.path)
    breaches = inspect_noise((candidate.specification, path, spent))
    breaches.merge(inspect_spending((candidate.specification, candidate.release, spent)))
    assert breaches.counts["measurements"] == len(change)
