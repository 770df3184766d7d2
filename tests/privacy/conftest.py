import json
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import pytest

import tallyveil
from tallyveil.privacy.ledger import Ledger
from tallyveil.runtime.atomic import sha256
from tallyveil.runtime.workers import Workers
from tallyveil.spec.config import load_config
from tallyveil.steps.measure import charge, measure
from tallyveil.steps.prepare import prepare
from tallyveil.steps.run import open_run
from tallyveil.steps.terms import measurement_key

SPECIFICATION = """
[input]
persons = "persons.csv"
areas = "areas.csv"

[geography]
levels = [{ name = "region" }, { name = "town" }, { name = "street" }]

[budget]
rho = "3/2"

[persons]
attributes.sex = { values = ["f", "m"] }
attributes.works = { values = ["yes", "no"] }
attributes.drives = { values = ["yes", "no"] }
recodes.active = { of = "works", groups = { active = ["yes"] } }
budget.queries = { total = "1/4", active = "1/4", detailed = "1/2" }
"""
# South is a chain of only children, and so is Moor. Nobody lives in n3.
STREETS = ["north,hill,n1", "north,hill,n2", "north,hill,n3", "north,moor,n4", "south,bay,s1"]
PERSONS = ["n1,f,yes,no", "n1,m,no,no", "n1,m,no,no", "n2,f,yes,yes", "n4,m,yes,no", "s1,f,no,yes", "s1,m,yes,yes"]


@dataclass
class Register:
    """A very small data set on disk, and its workspace."""

    folder: Path
    home: Path

    @property
    def config(self):
        return self.folder / "release.toml"

    @property
    def persons(self):
        return self.folder / "persons.csv"

    @property
    def ledger(self):
        return Ledger(self.home / "ledger.sqlite")

    @property
    def charges(self):
        return [charge for account in self.ledger.accounts() for charge in account.charges]

    @property
    def key(self):
        return measurement_key(load_config(self.config))

    @property
    def run_folder(self):
        return self.home / "runs" / self.key

    def configure(self, *edits, **top):
        """Write the configuration with these top-level keys, and each (old, new) text replaced."""
        text = SPECIFICATION
        for old, new in edits:
            assert old in text
            text = text.replace(old, new)
        keys = "".join(f"{key} = {json.dumps(value)}\n" for key, value in ({"dataset": "towns"} | top).items())
        self.config.write_text(keys + text)

    def write_persons(self, rows=PERSONS):
        self.persons.write_text("\n".join(["street,sex,works,drives", *rows, ""]))

    def correct_a_record(self):
        self.write_persons(["n2,f,yes,no", *PERSONS[1:]])

    def write_streets(self, rows=STREETS):
        (self.folder / "areas.csv").write_text("\n".join(["region,town,street", *rows, ""]))

    def measure(self, levels=None, seed=None, workers=None):
        """Run the confidential steps, for all levels or the first few, and return what was said."""
        said, workers = [], workers or Workers()
        with open_run(load_config(self.config), self.folder / "unused", seed, say=said.append) as run:
            prepare(run)
            charge(run, workers)
            for level in run.config.specification.hierarchy.names[:levels]:
                measure(run, level, workers)
        return "\n".join(said)

    def release(self, name="out", **options):
        tallyveil.release(self.config, self.folder / name, **options)
        return self.folder / name

    def measurements(self, folder=None):
        """The hash of each file of measurements, in the workspace or in a release."""
        return {path.name: sha256(path) for path in ((folder or self.run_folder) / "measurements").glob("*.parquet")}


def new_register(folder, home):
    made = Register(folder / "register", home)
    made.folder.mkdir()
    made.configure()
    made.write_persons()
    made.write_streets()
    return made


@pytest.fixture
def register(tmp_path, home):
    return new_register(tmp_path, home)


@pytest.fixture(scope="session")
def charged_twice(tmp_path_factory):
    """A workspace in which the register has two limits and two charges. Copy it before changing anything."""
    folder = tmp_path_factory.mktemp("charged")
    register = new_register(folder, folder / "workspace")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TALLYVEIL_HOME", str(register.home))
        register.measure()
        register.ledger.set_limit("towns", Fraction(100), "a series")
        register.configure(period="2")
        register.measure(levels=1)
    return register.home
