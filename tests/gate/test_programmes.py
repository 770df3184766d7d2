"""The gate stops a corrupted programme, and a corrupted extension."""

import json
import shutil
from dataclasses import replace

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from gate.corruptions import PART, PERSONS, SUMMARY, dropped, edited, repeated, rewritten, widened
from gate.test_gate import failed_checks
from programmes import PROGRAMME, count, invent, measured, microdata, programme, release

from tallyveil.runtime.workers import Workers
from tallyveil.steps.reconcile import reconcile
from tallyveil.steps.validate import validate

INPUTS, EXACT = invent(), programme(budget={"rho": 1e8})
NEW = {"sex_born": {"by": ["sex", "born"]}}


@pytest.fixture(scope="module")
def candidates(tmp_path_factory):
    folder, made = tmp_path_factory.mktemp("gate"), {}
    earlier = release(EXACT, INPUTS, folder / "earlier", home=folder / "home")
    for name, config in {"programme": EXACT, "extension": EXACT | {"extends": str(earlier), "tables": NEW}}.items():
        with measured(config, INPUTS, folder) as run:
            made[name] = run.candidate()
        reconcile(made[name], Workers())
    return made


def retabulated(corruption):
    """Corrupt the microdata and make every table agree with it, as a faulty search would."""

    def corrupt(stage):
        corruption(stage)
        for path in stage.glob("tables/*/*"):
            rows, by = pd.read_parquet(path), (PROGRAMME["tables"] | NEW)[path.parent.name]["by"]
            for level, areas in rows.groupby("level").geoid:
                cells = count(microdata(stage), by, level, areas)
                rows.iloc[areas.index, 2], rows.iloc[areas.index, 3:] = cells.sum(axis=1), cells
            pq.write_table(pa.table(rows).cast(pq.read_schema(path)), path)

    return corrupt


def moved(name, geoid, source, target):
    """One count of a table goes from one line to another."""

    def change(rows):
        row, table = next(row for row in rows if row["geoid"] == geoid), name.split("/")[1]
        row[f"{table}_{source:04}"] -= 1
        row[f"{table}_{target:04}"] += 1
        return rows

    return rewritten(name, change)


def audited(stage):
    solving = json.loads((stage / "solving.json").read_bytes())
    solving["search_audit"][0]["settled_excess"] = 1.5
    (stage / "solving.json").write_text(json.dumps(solving))


def copied(source, target):
    return lambda stage: shutil.copyfile(stage / source, stage / target)


SHOPKEEPER, AGES = {"age": "20-39", "work": "shop"}, f"tables/ages/{SUMMARY}"
ALL_FAR = rewritten(PERSONS, lambda rows: [row | {"born": "far"} for row in rows])
CASES = [
    ("programme", {"search_audit"}, audited),
    ("programme", {"near_measurements"}, retabulated(ALL_FAR)),
    ("programme", {"structural_zeros"}, retabulated(edited(PERSONS, SHOPKEEPER, age="0-9"))),
    ("programme", {"invariant_totals"}, retabulated(dropped(PERSONS))),
    ("programme", {"microdata_codes"}, repeated(PERSONS, {}, born="abroad")),
    ("programme", {"microdata_agree", "levels_agree"}, edited(PERSONS, SHOPKEEPER, work="farm")),
    # Only a table that stops above the leaves can tell these.
    ("programme", {"levels_agree", "tables_agree"}, moved(AGES, "r0", 2, 4)),
    ("programme", {"levels_agree"}, moved(AGES, "r0", 2, 3)),
    ("programme", {"levels_agree"}, edited(PERSONS, {"sex": "f"}, sex="m")),
    ("programme", {"levels_agree", "margins", "tables_agree"}, moved(f"tables/work_born/{SUMMARY}", "all", 2, 1)),
    ("programme", {"missing_areas", "levels_agree"}, dropped(AGES, geoid="r1")),
    (
        "programme",
        {"missing_areas", "levels_agree"},
        repeated(f"tables/work_born/{SUMMARY}", {}, level="region", geoid="r0"),
    ),
    ("programme", {"estimates"}, dropped("estimates/ages/level-01-00000.parquet", geoid="r1")),
    ("programme", {"files"}, copied(AGES, f"tables/ages/{PART}")),
    ("programme", {"files"}, copied("estimates/ages/level-01-00000.parquet", "estimates/ages/level-02-00000.parquet")),
    ("extension", {"earlier_counts"}, retabulated(edited(PERSONS, SHOPKEEPER, work="farm"))),
    ("extension", {"earlier_counts"}, dropped(f"earlier/{PERSONS}")),
    ("extension", {"earlier_counts"}, copied(PERSONS, "earlier/persons.parquet")),
    ("extension", {"earlier_counts"}, lambda stage: shutil.rmtree(stage / "earlier")),
]


@pytest.mark.parametrize(("kind", "rules", "corrupt"), CASES)
def test_a_corrupted_release_is_stopped(kind, rules, corrupt, candidates, tmp_path, monkeypatch):
    candidate = replace(candidates[kind], folder=shutil.copytree(candidates[kind].folder, tmp_path / "candidate"))
    widened(candidate.release.path)
    corrupt(candidate.release.path)
    broken = {name for name, verdict in failed_checks(candidate, monkeypatch).items() if verdict.breaches}
    assert broken - {*["intervals"] * ("missing_areas" in rules)} == rules


@pytest.mark.parametrize("kind", ["programme", "extension"])
def test_a_sound_release_passes(kind, candidates, tmp_path):
    candidate = replace(candidates[kind], folder=shutil.copytree(candidates[kind].folder, tmp_path / "candidate"))
    retabulated(lambda stage: None)(candidate.release.path)
    assert validate(candidate, Workers()).gate.passed
