"""Store what an office holds after a year of use, as an archive that every later version must open.

    python make_office.py /srv/office ARCHIVE.tar.xz

Run it once for each new format version, with the released commit installed. Never make an archive again.
`format-1.tar.xz` is from 9ae6dc0, which had no programmes, and `format-2.tar.xz` from 11b98a4. All the people in them
are invented.
"""

import os
import shutil
import sys
import tarfile
from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd

import tallyveil
from tallyveil.privacy.ledger import Ledger
from tallyveil.runtime.workers import Workers
from tallyveil.service.series import Event, Series
from tallyveil.service.settings import Service
from tallyveil.spec.config import load_config
from tallyveil.steps.measure import charge, measure
from tallyveil.steps.prepare import prepare
from tallyveil.steps.run import open_run
from tallyveil.survey.perturb_file import perturb_file
from tallyveil.survey.spec import load_survey
from tallyveil.survey.store import CheckedReport, open_store

REGISTER = """
dataset = "register"
budget.rho = 1

[input]
persons = "incoming/{period}.csv"
units = "homes.csv"
areas = "areas.csv"

[geography]
root = "country"
levels = [{ name = "region" }, { name = "town" }, { name = "street" }]

[persons]
invariant_total = "region"
structural_zeros = [{ home = "care", age = "0-17" }]
attributes.home.values = ["private", "care"]
attributes.age.bands = [0, 18, 65]
attributes.sex = { values = ["f", "m"], labels = ["Female", "Male"] }

[units]
structural_zeros = [{ home = "care", status = "vacant" }]
attributes.home.values = ["private", "care"]
attributes.status.values = ["occupied", "vacant"]

[residence]
attribute = "home"
min_per_unit = { care = 1 }
occupied = { home = "private", status = "occupied" }

[tables.people]
by = ["age", "sex"]

[tables.homes]
universe = "units"
by = ["status"]

[schedule]
cron = "0 6 * * *"

[service]
approval = true
"""
# No query is `detailed`, and some values have nobody.
MARGINS = """
dataset = "workers"
input = { persons = "workers.csv", areas = "regions.csv" }
budget.epsilon = 3
geography.levels = [{ name = "region" }]

[persons]
budget.queries = { total = "1/4", sector = "1/2", hours = "1/4" }
attributes.sector.values = ["farms", "shops", "mines"]
attributes.hours.values = ["full", "part", "unknown"]

[tables.sectors]
by = ["sector"]
"""
WORKERS = """region,sector,hours,count
north,farms,full,90000
north,shops,full,2600000
north,shops,part,410000
south,farms,part,12000
south,shops,full,750000
"""
# Every share of their budgets is left to the defaults.
PROGRAMME = """
dataset = "{dataset}"
input = {{ persons = "{dataset}.csv", areas = "areas.csv", names = "streets.csv" }}
budget.rho = 1
geography.levels = [{{ name = "region" }}, {{ name = "town" }}, {{ name = "street" }}]

[persons]
measure = "tables"
invariant_total = "nation"
attributes.age = {{ bands = [0, 18, 40, 65], maximum = 120 }}
attributes.sex.values = ["f", "m"]

[tables]
ages = {{ by = ["age"] }}
adults = {{ by = ["sex"], where = {{ age = "18+" }}, down_to = "town" }}
"""
HOUSEHOLDS = """sizes = { universe = "households", by = ["size"] }
tenures = { universe = "households", by = ["tenure", "size"], down_to = "town" }
mean_size = { universe = "households", mean = "size" }

[households]
id = "household"
attributes.size = { members = {}, bands = [1, 2, 3, 4] }
attributes.tenure.values = ["owner", "tenant"]
"""
EXTENSION = """
dataset = "waves"
extends = "{earlier}"
input = {{ persons = "waves.csv", areas = "areas.csv" }}
budget.rho = 0.25
geography.levels = [{{ name = "region" }}, {{ name = "town" }}, {{ name = "street" }}]
persons.attributes.{attribute}.values = ["no", "yes"]
tables.{attribute}.by = ["sex", "{attribute}"]
"""
SURVEY = """
title = "Travel"
period = "2025"
groups.region = ["north", "south"]
questions.minutes = { text = "How long is your journey to work?", range = [0, 120], epsilon = 3 }
"""


def write_input(random):
    rows = [
        (r, f"{r}-{t}", f"{r}-{t}-{s}", "ab"[s % 2]) for r in ("north", "south") for t in range(3) for s in range(5)
    ]
    areas = pd.DataFrame(rows, columns=["region", "town", "street", "parish"])
    areas.to_csv("areas.csv", index=False)
    homes = [(s, "private", "occupied", random.integers(5, 12)) for s in areas.street[1:]]
    homes += [(s, "private", "vacant", 2) for s in areas.street[1::4]] + [("south-1-2", "care", "occupied", 1)]
    pd.DataFrame(homes, columns=["street", "home", "status", "count"]).to_csv("homes.csv", index=False)
    Path("incoming").mkdir()
    for period in ("2024", "2025", "2026", "2027"):
        people = [
            (street, home, random.integers(65 if home == "care" else 0, 95), "fm"[random.integers(2)])
            for street, home, status, count in homes
            for _ in range(count * random.integers(1, 5) * (status == "occupied") + 20 * (home == "care"))
        ]
        pd.DataFrame(people, columns=["street", "home", "age", "sex"]).to_csv(f"incoming/{period}.csv", index=False)
    answers = {"region": random.choice(["north", "south"], 400), "minutes": random.integers(20, 61, 400)}
    pd.DataFrame(answers).to_csv("answers.csv", index=False)
    texts = {"register.toml": REGISTER, "workers.toml": MARGINS, "workers.csv": WORKERS, "survey.toml": SURVEY}
    for name, text in (texts | {"regions.csv": "region\nnorth\nsouth\n"}).items():
        Path(name).write_text(text.lstrip())


def release_series(home):
    """2024 and 2025 are published, 2026 was rejected after it was measured, and 2027 is due."""
    Ledger(home / "ledger.sqlite").set_limit("register", Fraction(7, 2), "three and a half years")
    series = Series(Service.load(Path("register.toml").absolute()))
    for period, settings in (("2024", {"estimator": "bureau"}), ("2025", {"replicates": 5})):
        series.record(Event("approved", period, period, "reviewer", "as planned"))
        tallyveil.release("register.toml", f"releases/{period}", period=period, **settings)
        series.catch_up()
    with tallyveil.open_release("register.toml", "releases/2026", period="2026") as steps:
        steps.prepare()
        steps.measure()
    series.record(Event("rejected", "2026", "2026", "reviewer", "late returns"))
    assert load_config("register.toml", "2027").period in series.due()


def write_programmes(random):
    streets = pd.read_csv("areas.csv")[["street"]]
    streets.assign(name=streets.street.str.title()).to_csv("streets.csv", index=False)
    for dataset in ("census", "unpublished", "halted", "waves"):
        homes = pd.DataFrame({"street": random.choice(streets.street, 400), "household": range(400)})
        people = homes.assign(tenure=random.choice(["owner", "tenant"], 400))
        people = people.loc[people.index.repeat(random.integers(1, 6, 400))]
        drawn = {"age": range(95), "sex": ["f", "m"], "works": ["no", "yes"], "drives": ["no", "yes"]}
        people = people.assign(**{name: random.choice(values, len(people)) for name, values in drawn.items()})
        people.to_csv(f"{dataset}.csv", index=False)
        text = PROGRAMME.format(dataset=dataset) + HOUSEHOLDS * (dataset != "waves")
        Path(f"{dataset}.toml").write_text(text.lstrip())
    for name, earlier, attribute in (("wave-2", "wave-1", "works"), ("wave-3", "wave-2", "drives")):
        Path(f"{name}.toml").write_text(EXTENSION.format(earlier=earlier, attribute=attribute).lstrip())


def release_programmes(home):
    """`unpublished` and the third wave are measured and no more. `halted` is charged, and lacks its lower levels."""
    tallyveil.release("census.toml", "census", replicates=5)
    tallyveil.release("waves.toml", "wave-1")
    Ledger(home / "ledger.sqlite").set_limit("waves", Fraction(2), "commissioned tables")
    tallyveil.release("wave-2.toml", "wave-2")
    for name in ("unpublished", "wave-3"):
        with tallyveil.open_release(f"{name}.toml", name) as steps:
            steps.prepare()
            steps.measure()
    with open_run(load_config("halted.toml"), Path("halted")) as run:
        prepare(run)
        charge(run, Workers())
        for level in ("nation", "region"):
            measure(run, level, Workers())


def collect_reports(home):
    survey = load_survey("survey.toml")
    perturb_file(survey, Path("answers.csv"), Path("perturbed.csv"), scratch=home)
    reports = pd.read_csv("perturbed.csv").itertuples()
    with open_store(survey, Path("collected.csv"), scratch=home) as store:
        store.append([CheckedReport(r.question, r.s, r.b, f"{r.Index + 1:032x}", (r.region,)) for r in reports])


def main(folder, archive):
    folder.mkdir(parents=True)
    os.chdir(folder)
    home = folder / "workspace"
    home.mkdir(mode=0o700)
    os.environ["TALLYVEIL_HOME"] = str(home)
    write_input(np.random.default_rng(1))
    release_series(home)
    tallyveil.release("workers.toml", "workers")
    write_programmes(np.random.default_rng(2))
    release_programmes(home)
    collect_reports(home)
    with tarfile.open(archive, "w:xz") as file:
        file.add(folder, "office")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main(*(Path(argument).absolute() for argument in sys.argv[1:]))
