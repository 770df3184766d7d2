"""A programme's levels share its budget by their numbers of areas, which are public and bind no earlier charge."""

import sqlite3
from contextlib import closing
from fractions import Fraction
from pathlib import Path

import households
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from programmes import PROGRAMME, invent, programme

import tallyveil
from tallyveil.errors import ConfigError
from tallyveil.published.opening import Published
from tallyveil.runtime.workers import Workers
from tallyveil.spec.budget import ProgrammeBudget
from tallyveil.spec.config import config_from
from tallyveil.spec.specification import favouring_small_areas
from tallyveil.steps.measure import charge, measure
from tallyveil.steps.prepare import prepare
from tallyveil.steps.run import open_run

# One nation, 16 regions and 81 towns have the fourth roots 1, 2 and 3. They measure 4, 3 and 3 queries.
TOWNS, SHARES = [5] * 15 + [6], (Fraction(4, 19), Fraction(6, 19), Fraction(9, 19))


def in_files(config, inputs, folder):
    for name, rows in inputs.items():
        rows.to_csv(folder / f"{name}.csv", index=False)
    return config | {"input": {name: str(folder / f"{name}.csv") for name in ("persons", *inputs)}}


def opened(config, folder, seed=None):
    with open_run(config_from(config, folder), folder / "unused", seed) as run:
        return run


def shares(run, universe="persons"):
    return run.config.specification.universe(universe).budget.level_shares


def halted(config, folder):
    """A run that is charged, and has measured only the nation."""
    with open_run(config_from(config, folder), folder / "unused") as run:
        prepare(run)
        charge(run, Workers())
        measure(run, "nation", Workers())
    run.ledger.set_limit(config["dataset"], Fraction(100), "no limit saves it")
    return run


@pytest.mark.parametrize("seed", [None, 1])
def test_the_shares_follow_from_the_list_of_areas_with_no_person_file(seed, tmp_path):
    config = in_files(PROGRAMME, {"areas": invent(towns=TOWNS)["areas"]}, tmp_path)
    assert shares(opened(config, tmp_path, seed)) == SHARES


def test_the_noise_that_is_drawn_is_that_of_the_shares_though_most_areas_are_empty(tmp_path):
    config = in_files(PROGRAMME, invent(30, TOWNS), tmp_path)
    out = tallyveil.release(config, tmp_path / "out", say=lambda message: None)
    manifest, noise = Published.open(out).manifest, pd.read_parquet(out / "measurements")
    assert (manifest.specification.persons.budget.level_shares, manifest.specification.charge) == (SHARES, 1)
    assert noise.groupby("level").variance.agg(set).to_dict() == {"nation": {19}, "region": {9.5}, "town": {19 / 3}}


@settings(deadline=None, max_examples=25)
@given(st.lists(st.integers(1, 10**8), min_size=2, max_size=2))
def test_any_numbers_of_areas_give_exact_shares_of_the_whole(areas):
    config = households.CENSUS | {"input": {"persons": "persons.csv", "areas": "areas.csv"}}
    equal = config_from(config, Path()).specification
    weighed = favouring_small_areas(equal, [1, *sorted(areas)])
    assert weighed.charge == equal.charge
    for before, after in zip(equal.universes, weighed.universes, strict=True):
        spent = [amount for depth in range(3) for _, amount in after.budget.spending(depth, 1)]
        assert sum(spent) == before.budget.amount and {type(amount) for amount in spent} == {Fraction}
        gains = [new / old for new, old in zip(after.budget.level_shares, before.budget.level_shares, strict=True)]
        assert gains[-1] / gains[0] == pytest.approx(max(areas) ** 0.25, abs=0.0101)


def test_stated_levels_and_a_cubes_defaults_stay_and_need_no_list(tmp_path):
    stated = programme(persons__budget={"levels": {"nation": "1/2", "region": "1/4", "town": "1/4"}})
    files = {"input": {"persons": "absent.csv", "areas": "absent.csv"}}
    assert shares(opened(stated | files, tmp_path)) == (Fraction(1, 2), Fraction(1, 4), Fraction(1, 4))
    cube = programme(persons__measure="cells", tables={})
    assert shares(opened(cube | files, tmp_path)) == (Fraction(1, 3),) * 3


def test_with_no_list_the_areas_are_those_of_the_units(tmp_path):
    inputs = households.invent()
    units = households.units_of(inputs["persons"]).merge(inputs["areas"])
    config = households.census(**households.WITH_UNITS)
    from_units = opened(in_files(config, {"units": units}, tmp_path), tmp_path)
    listed = {"units": units, "areas": units[["region", "town"]].drop_duplicates()}
    equal = config_from(in_files(config, listed, tmp_path), tmp_path).specification
    for name in ("persons", "households"):
        assert shares(from_units, name) == shares(opened(in_files(config, listed, tmp_path), tmp_path), name)
        assert shares(from_units, name)[-1] > equal.universe(name).budget.level_shares[-1]


@pytest.mark.parametrize("extension", [False, True])
def test_a_charge_is_known_again_when_its_list_of_areas_has_changed_or_is_gone(extension, tmp_path):
    inputs = invent(towns=TOWNS)
    config = in_files(PROGRAMME, inputs, tmp_path)
    if extension:  # which no finding would keep from a second charge
        first = tallyveil.release(config, tmp_path / "first", say=lambda message: None)
        opened(config, tmp_path).ledger.set_limit("isles", Fraction(2), "a further table")
        config |= {"extends": str(first), "tables": {"ages": {"by": ["sex", "age"]}, "work": {"by": ["work", "sex"]}}}
    run = halted(config, tmp_path)
    before, drawn = run.ledger.accounts(), run.ledger.commits(run.key)
    more = pd.DataFrame({"region": "r0", "town": [f"new-{number}" for number in range(175)]})
    pd.concat([inputs["areas"], more]).to_csv(tmp_path / "areas.csv", index=False)
    assert opened(config, tmp_path).key == run.key
    with pytest.raises(tallyveil.TallyveilError):
        tallyveil.release(config, tmp_path / "out", say=lambda message: None)
    assert run.ledger.commits(run.key) == drawn
    (tmp_path / "areas.csv").unlink()
    manifest = Published.open(tallyveil.release(config, tmp_path / "out", say=lambda message: None)).manifest
    assert manifest.specification.persons.budget.level_shares == shares(run)
    assert run.ledger.accounts() == before and drawn and drawn.items() < manifest.measurements.items()


@pytest.mark.parametrize("later", [{"revision": 2}, {"period": "next"}])
def test_a_revision_or_a_period_with_more_areas_has_shares_of_its_own(later, tmp_path):
    config = in_files(PROGRAMME, invent(towns=TOWNS), tmp_path)
    first = halted(config, tmp_path)
    invent(towns=[16] * 16)["areas"].to_csv(tmp_path / "areas.csv", index=False)
    assert shares(opened(config | later, tmp_path)) == (Fraction(4, 22), Fraction(6, 22), Fraction(12, 22))
    assert shares(opened(config, tmp_path)) == shares(first) == SHARES


@pytest.mark.parametrize("damage", ["", "UPDATE terms SET terms = '{'", "UPDATE charges SET period = 'x'"])
def test_a_charge_with_equal_shares_keeps_them(damage, tmp_path, monkeypatch, home):
    config = in_files(PROGRAMME, invent(towns=TOWNS), tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(ProgrammeBudget, "shares_by_areas", lambda budget, areas: budget.level_shares)
        run = halted(config, tmp_path)
    with closing(sqlite3.connect(home / "ledger.sqlite")) as database, database:
        database.execute(damage)
    again = opened(config, tmp_path)
    assert (again.key, shares(again)) == (run.key, (Fraction(4, 10), Fraction(3, 10), Fraction(3, 10)))


@pytest.mark.parametrize(
    "damage", ["UPDATE terms SET terms = '{'", "DELETE FROM terms", "UPDATE charges SET period = 'x'"]
)
def test_a_charge_finishes_with_its_shares_though_the_ledger_is_damaged_and_the_list_is_gone(damage, tmp_path, home):
    config = in_files(PROGRAMME, invent(towns=TOWNS), tmp_path)
    run = halted(config, tmp_path)
    with closing(sqlite3.connect(home / "ledger.sqlite")) as database, database:
        database.execute(damage)
    (tmp_path / "areas.csv").unlink()
    again = opened(config, tmp_path)
    assert (again.key, shares(again)) == (run.key, SHARES)
    assert again.config.specification.as_json() == run.config.specification.as_json()


def test_a_list_that_changes_before_it_is_frozen_is_not_charged_with_the_old_shares(tmp_path):
    inputs = invent(towns=TOWNS)
    config = in_files(PROGRAMME, inputs | {"areas": inputs["areas"][:20]}, tmp_path)
    with open_run(config_from(config, tmp_path), tmp_path / "unused") as run:
        in_files(PROGRAMME, inputs, tmp_path)
        with pytest.raises(ConfigError, match="list of areas"):
            prepare(run)
    assert shares(run) != SHARES and not run.ledger.accounts()


def test_two_runs_that_read_different_lists_are_charged_once(tmp_path):
    inputs = invent(towns=TOWNS)
    config = in_files(PROGRAMME, inputs, tmp_path) | {"accept": {"second_charge": "nothing else stops it"}}
    with open_run(config_from(config, tmp_path), tmp_path / "unused") as slow:
        prepare(slow)
        more = pd.DataFrame({"region": "r0", "town": [f"new-{number}" for number in range(175)]})
        pd.concat([inputs["areas"], more]).to_csv(tmp_path / "areas.csv", index=False)
        quick = halted(config, tmp_path)
        with pytest.raises(ConfigError, match="Another run"):
            charge(slow, Workers())
    assert slow.key != quick.key == opened(config, tmp_path).key and not slow.is_charged
