"""A user's program, written against the first release. Add to it as the public surface grows.

Change it only by an upgrade step of `CHANGELOG.md`.

It runs in the folder that `make_office.py` stored, and uses every public name, argument, command and flag.
"""

import json
import os
import random
import shlex
import subprocess
import sys
import tomllib
import urllib.request
from pathlib import Path

import numpy as np
import pandas as pd

import tallyveil
from tallyveil.bureau import export_pl, import_pl
from tallyveil.survey.estimator import estimate
from tallyveil.survey.respondent import perturb
from tallyveil.survey.spec import is_survey, load_survey, parse_survey
from tallyveil.survey.vectorised import perturb_many
from tallyveil.synth import synthesize, synthesize_census

# Each ends by itself, and makes what --out names.
COMMANDS = """
init workers.csv --out drafted/a.toml --geography region --attributes sector,hours
init codes.csv --out coded/b.toml --geography code --prefixes 1,2
init workers.csv --out drafted/c.toml --count count --encoding cp1250
init codes.csv --out coded/d.toml --geography code --no-count --no-household
init members.csv --out coded/e.toml --geography code --household home
init fixed.dat --out coded/f.toml --geography code --layout type=1,code=2-3,sex=4 --keep type=P
plan register.toml --period 2027 --epsilon 2 --epsilon 4 --out plan.html
plan register.toml --period 2027 --target "town totals within 5, 95% of the time" --reserve 0.1 --json
plan register.toml --period 2027 --periods 5 --lifetime 8 --json
ledger --delta 1e-6
ledger limit register --rho 4 --reason "a fourth year"
ledger limit register --releases 5 --reason "a fifth year"
check register.toml --period 2027
release register.toml --out study --period 2027 --seed 1 --estimator bureau --solver auto --replicates 0 --workers 1
verify study --workers 1
reconcile study --out pooled --estimator bayes --solver auto --replicates 0 --workers 1
release register.toml --out study-2 --period 2027 --seed 1 --verbose --follows releases/2025
verify study-2 --verbose
reconcile study-2 --out pooled-2 --verbose
query releases/2025 north-0-1 north-0-2 --table people --column people_0001
query releases/2025 north --level region
query releases/2025 --file areas.csv --id street --by parish --out parishes.csv
export releases/2025 --format csv --out csv --table people --level town
export releases/2025 --format xlsx --out tables.xlsx
export releases/2025 --format long --out long --names names.csv
export releases/2025 --format jsonstat --out jsonstat
export releases/2025 --format sdmx --out sdmx --agency OFFICE
export releases/2025 --format px --out px
export releases/2025 --format site --out site --boundaries regions.geojson --texts texts.toml
export usa-release --format pl --out pl-2
import-pl pl-2 --out imported-2
evaluate register.toml releases/2025 --out evaluation --workers 1
risk register.toml releases/2025 --known age --secret sex --out risk --swap-share 0.2
synth --out usa-2 --people 500 --seed 2
synth --out europe-2 --people 500 --style census
survey perturb survey.toml answers.csv --out reports.csv
survey form survey.toml --out form.html --collector http://127.0.0.1:8000
survey estimate survey.toml collected.csv --out travel
survey plan survey.toml --margin minutes=2 --pilot 1=0.1 --pilot 3=0.2 --gap 0.01
clean --dry-run
 --version
"""
COLLECT = "survey collect survey.toml --out collected.csv --host 127.0.0.1 --port 0 --allow-origin http://127.0.0.1:1"
# These need a server or a cluster, which the tests of those start. Here their words are only checked.
ELSEWHERE = """
serve register.toml --port 0 --host 127.0.0.1
release register.toml --out clustered --period 2025 --dask tcp://127.0.0.1:8786
"""


def use_releases():
    config = tomllib.loads(Path("register.toml").read_text())
    del config["schedule"]
    files = {"persons": "incoming/2027.csv", "units": "homes.csv", "areas": "areas.csv"}
    frames, said = {name: pd.read_csv(path) for name, path in files.items()}, []
    method = {"estimator": "bayes", "solver": "auto", "replicates": 5, "workers": 1}
    folder = tallyveil.release(config, "frames", **frames, **method, period="2027", seed=1, home="own", say=said.append)
    table = tallyveil.read_tables(folder, "people", level="country", labels=True, intervals=False)["people"]
    assert table.Total.item() == len(frames["persons"]) and not table.attrs["private"] and table.attrs["title"] and said
    names = pd.DataFrame({"street": ["north-0-1"], "name": ["High Street"]})
    named = tallyveil.release(
        config, "named", **frames, names=names, period="2028", seed=1, home="own", say=said.append, follows=folder
    )
    assert not tallyveil.read_tables(named, "people", level="country", changes=True)["people"].iloc[0, 2]
    assert "High Street" in set(tallyveil.read_tables(named, "people", flags=True, area_names=True)["people"].name)
    with tallyveil.open_release("register.toml", "steps", period="2026") as steps:
        steps.prepare()
        steps.measure()
        steps.reconcile()
        steps.validate()
        assert tallyveil.read_tables(steps.publish()).keys() == {"people", "homes"}
    for error, status, settings in (
        (tallyveil.ConfigError, 2, {"estimator": "none"}),
        (tallyveil.InputRefused, 2, {"persons": frames["persons"].assign(age=-1)}),
        (tallyveil.BudgetRefused, 3, {}),
    ):
        try:
            tallyveil.release(config, "refused", period="2027", **settings)
        except error as raised:
            assert isinstance(raised, tallyveil.TallyveilError) and raised.exit_status == status
            assert error is not tallyveil.InputRefused or ("age" in raised.reasons() and raised.path.exists())
        else:
            raise AssertionError(f"no {error.__name__}")
    assert tallyveil.GateFailed.exit_status == 4


def use_bureau_formats():
    country = synthesize(out=Path("usa"), people=500, seed=1, on_progress=lambda done, total: None)
    release = tallyveil.release(country.config, "usa-release", seed=1, estimator="bureau")
    export_pl(release=release, out=Path("pl"))
    import_pl(source=Path("pl"), out=Path("imported"))
    assert Path("imported/release.toml").exists()
    census = synthesize_census(out=Path("europe"), people=500, seed=1, on_progress=lambda done, total: None)
    assert census.config.exists()


def use_surveys():
    settings = {"limit": 3, "total_epsilon": 2.5, "mechanism": "bisample", "clip": True}
    assert set(perturb(72.5, (20, 200), epsilon=2, **settings, random_bytes=random.Random(1).randbytes)) <= {0, 1}
    assert is_survey(Path("survey.toml")) and not is_survey(Path("register.toml"))
    (question,) = load_survey(Path("survey.toml")).questions
    assert parse_survey(tomllib.loads(Path("survey.toml").read_text())).questions[0].name == question.name
    counts = np.bincount(perturb_many(question, np.full(100_000, 40.0)), minlength=len(question.table.reports))
    mean = estimate(question, counts, respondents=100_000, confidence=0.9, min_reports=10)["mean"].published
    assert 37 < mean.low < mean.point < mean.high < 43


def use_commands():
    from tallyveil.cli import main

    Path("codes.csv").write_text("code,sex\n11,f\n12,m\n21,f\n21,m\n")
    Path("members.csv").write_text("code,home,sex\n11,1,f\n11,1,m\n21,2,f\n")
    Path("fixed.dat").write_text("H112\nP11f\nP11m\nH211\nP21f\n")
    Path("names.csv").write_text("level,geoid,name\nstreet,north-0-1,High Street\n")
    Path("texts.toml").write_text('language = "es"\ntexts.title = "Registro"\n')
    corners = {"north": [[0, 0], [1, 0], [0, 1], [0, 0]], "south": [[0, 0], [1, 0], [0, -1], [0, 0]]}
    regions = [
        {"type": "Feature", "properties": {"geoid": name}, "geometry": {"type": "Polygon", "coordinates": [ring]}}
        for name, ring in corners.items()
    ]
    Path("regions.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": regions}))
    for name in ("drafted", "coded"):
        Path(name).mkdir()
    for line in [*COMMANDS.strip().splitlines(), *(f"{line} --help" for line in ELSEWHERE.strip().splitlines())]:
        sys.argv = words = ["tallyveil", *shlex.split(line)]
        try:
            main()
        except SystemExit as stop:
            assert not stop.code, line
        assert "--help" in words or "--out" not in words or Path(words[words.index("--out") + 1]).exists(), line
    words, unbuffered = [sys.executable, "-m", "tallyveil", *COLLECT.split()], os.environ | {"PYTHONUNBUFFERED": "1"}
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True, env=unbuffered) as collector:
        try:
            address = next(word for word in collector.stdout.readline().split() if word.startswith("http"))
            assert (
                b"journey to work" in urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address).read()
            )
        finally:
            collector.terminate()


def use_flows():
    """After the commands, whose embedded Prefect server lasts as long as the process."""
    from tallyveil.flows.confidential import evaluate, risk
    from tallyveil.flows.survey import survey

    here = Path.cwd()
    survey(config=here / "survey.toml", reports=here / "perturbed.csv", out=here / "travel-2")
    evaluate(config=here / "register.toml", releases=[here / "releases/2024"], out=here / "evaluation-2")
    risk(config=here / "register.toml", release=here / "releases/2024", known=["age"], secret=["home"], out=here / "r")


if __name__ == "__main__":
    for use in (use_releases, use_bureau_formats, use_surveys, use_commands, use_flows):
        use()
