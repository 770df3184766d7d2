"""Ledgers hold these values for good. If one changed, every earlier release would look new, or look altered."""

import pyarrow.parquet as pq
import pytest

from tallyveil.inputs.crosstabs import Crosstabs
from tallyveil.privacy.ledger import Fingerprints
from tallyveil.spec.config import config_from, load_config
from tallyveil.steps.terms import measurement_key


def test_the_keys_of_fixed_configurations(register, tmp_path):
    preset = {"dataset": "census", "preset": "us-2020-redistricting", "input": {"persons": "p", "units": "u"}}
    assert measurement_key(config_from(preset, tmp_path)) == "ea310976ad12dd15ba003c82"
    assert measurement_key(load_config(register.config), True) == "0433d0673e208c57be66bcbd"  # split by default


def test_the_fingerprints_and_the_files_of_fixed_records(register):
    register.measure()
    assert Crosstabs(register.run_folder / "crosstabs").fingerprints() == Fingerprints(
        ("1689199087888390005:2993028107244956999",),
        "c38962d3aeee99729e5e9824df307903c2d738e2b304c4215ed9303e914e6944",
    )
    files = {
        path.name: pq.read_table(path, filters=[("query", "=", "total")])["geoid"].to_pylist()
        for path in (register.run_folder / "measurements").iterdir()
    }
    assert files == {
        "persons-00-00000.parquet": ["all"],
        "persons-01-00000.parquet": ["north", "south"],
        "persons-02-00000.parquet": ["hill", "moor"],
        "persons-03-00000.parquet": ["n1", "n2", "n3"],
    }


@pytest.mark.parametrize(
    "edit",
    [
        ('rho = "3/2"', 'rho = "3/4"'),
        ('rho = "3/2"', 'epsilon = "3/2"\nmechanism = "discrete_laplace"'),
        ('total = "1/4", active = "1/4"', 'total = "1/8", active = "3/8"'),
        ("[persons]", "[persons]\nbudget.levels = { nation = 0.1, region = 0.2, town = 0.3, street = 0.4 }"),
        ("[persons]", '[persons]\ninvariant_total = "region"'),
        ('["f", "m"]', '["m", "f"]'),
        ('["f", "m"]', '["f", "m"], column = "gender"'),
        ('of = "works"', 'of = "drives"'),
        ('active = ["yes"]', 'active = ["no"]'),
        ('{ name = "town" }, ', ""),
        ('{ name = "street" }', '{ name = "street", within_parent = true }'),
        ("[input]", 'split_by = ["ward"]\n[input]'),
        ("[input]", 'period = "2031"\n[input]'),
        ("[input]", "revision = 2\n[input]"),
    ],
    ids=lambda edit: edit[1],
)
def test_the_key_changes_with_whatever_is_measured(register, edit):
    before = register.key
    register.configure(edit)
    assert register.key != before


@pytest.mark.parametrize(
    "edit",
    [
        ('rho = "3/2"', "rho = 1.5\ndelta = 1e-6"),
        ('total = "1/4", active = "1/4"', "active = 0.25, total = 0.25"),
        ('["f", "m"]', '["f", "m"], labels = ["Female", "Male"], column = "SEX"'),
        ("[persons]", '[tables.T]\nby = ["sex"]\n[persons]\nrounding_order = ["works"]'),
        ('"persons.csv"', '"elsewhere.parquet"'),
    ],
    ids=lambda edit: edit[1],
)
def test_the_key_ignores_the_rest_and_the_records(register, edit):
    before = register.key
    register.configure(edit)
    register.correct_a_record()
    assert register.key == before
