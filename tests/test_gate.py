"""A release that is corrupted in any one way is stopped, by the check for that rule."""

import errno
import json
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse as sp
from censuses import ADULT, CHILD, NURSING, PRISON, Census, assert_obeys_every_rule, block, published

import tallyveil
from tallyveil import atomic
from tallyveil.errors import ConfigError, GateFailed
from tallyveil.expectations.suite import load_suite, run_suite
from tallyveil.geography.tree import Tree
from tallyveil.outputs import gate
from tallyveil.outputs.inspection import Findings, check_lines
from tallyveil.outputs.manifest import Manifest, hash_files
from tallyveil.outputs.spending import inspect_noise, inspect_spending
from tallyveil.parquet import write_file
from tallyveil.spec.config import config_from, load_config
from tallyveil.steps import validate as validating
from tallyveil.steps.measure import charge, measure
from tallyveil.steps.prepare import prepare
from tallyveil.steps.publish import publish
from tallyveil.steps.reconcile import reconcile
from tallyveil.steps.run import open_run
from tallyveil.workers import Workers
from tallyveil.workspace import Workspace

PART, SUMMARY = "part-00000.parquet", "summary.parquet"
PERSONS, UNITS, BY_AGE = f"microdata/persons/{PART}", f"microdata/units/{PART}", "tables/persons_by_age/"
# The budget is so large that the release is the truth, and a corruption can name the records that it changes.
CENSUS = Census(
    {
        "111": block(adults=4, children=2, homes=3, vacant=1, place="a"),
        "112": block(adults=5, homes=1, place="b"),
        "113": block(place="b"),
        "121": block(adults=2, homes=1, facilities={PRISON: 1, NURSING: 2}, place="a"),
        "211": block(adults=3, homes=2),
        "311": block(vacant=1),
    },
    budget="rho = 1e8",
    types=4,
    most=5,
    has_areas=True,
)


@pytest.fixture(scope="module")
def reconciled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gate")
    config = load_config(CENSUS.write(folder))
    with open_run(config, folder / "out", 1, workspace=Workspace.open(folder / "workspace")) as run:
        prepare(run)
        charge(run, Workers())
        for level in CENSUS.levels:
            measure(run, level, Workers())
        draft = run.draft()
        reconcile(draft, Workers())
    return draft


@pytest.fixture
def draft(reconciled, tmp_path):
    return replace(reconciled, folder=shutil.copytree(reconciled.folder, tmp_path / "draft"))


def rewritten(name, change):
    """A corruption that passes one file's rows through `change`."""

    def corrupt(stage):
        table = pq.ParquetFile(stage / name).read()
        schema = pa.schema([field.with_nullable(True) for field in table.schema])
        pq.write_table(pa.Table.from_pylist(change(table.to_pylist()), schema), stage / name)

    return corrupt


def first(rows, where):
    return next(row for row in rows if where.items() <= row.items())


def edited(name, where, **values):
    return rewritten(name, lambda rows: first(rows, where).update(values) or rows)


def dropped(name, **where):
    return rewritten(name, lambda rows: rows.remove(first(rows, where)) or rows)


def repeated(name, where, **values):
    return rewritten(name, lambda rows: [*rows, first(rows, where) | values])


def retyped(name, column, change):
    def corrupt(stage):
        table = pq.ParquetFile(stage / name).read()
        values = pa.array(change(table[column].to_pylist()))
        pq.write_table(table.set_column(table.column_names.index(column), column, values), stage / name)

    return corrupt


def added(name):
    def corrupt(stage):
        (stage / name).parent.mkdir(exist_ok=True)
        shutil.copyfile(stage / PERSONS, stage / name)

    return corrupt


def emptied(stage):
    for path in stage.rglob("*.parquet"):
        if path.parent.name != "measurements":
            pq.write_table(pq.read_schema(path).empty_table(), path)


def renoised(stage):
    name = min(stage.glob("measurements/persons-*")).relative_to(stage)
    edited(name, {}, variance=1.0)(stage)


def audited(**excess):
    def corrupt(stage):
        solving = json.loads((stage / gate.SOLVING).read_bytes())
        solving["audit"][0] |= excess
        (stage / gate.SOLVING).write_text(json.dumps(solving))

    return corrupt


def retabulated(*corruptions):
    """Corrupt the microdata and make every table agree with it, as a faulty solver would."""

    def corrupt(stage):
        for corruption in corruptions:
            corruption(stage)
        leaves = pq.read_table(stage / "areas" / PART).to_pylist()
        for table, (universe, lines) in CENSUS.tables().items():
            counts = published(stage, universe)

            def tabulate(rows, counts=counts, lines=lines):
                for row in rows:
                    inside = {leaf["block"] for leaf in leaves if leaf[row["level"]] == row["geoid"]}
                    for column, line in zip(list(row)[2:], lines, strict=True):
                        row[column] = sum(n for cell, n in counts.items() if cell[0] in inside and line(cell[1:]))
                return rows

            for name in (PART, SUMMARY):
                rewritten(f"tables/{table}/{name}", tabulate)(stage)

    return corrupt


def ages(name, geoid, total, children, adults):
    values = {"persons_by_age_0001": total, "persons_by_age_0002": children, "persons_by_age_0003": adults}
    return edited(BY_AGE + name, {"geoid": geoid}, **values)


def with_margins(*corruptions):
    """Give every count an interval of no width, and then corrupt the release."""

    def corrupt(stage):
        for path in (stage / "tables").rglob("*.parquet"):
            rows = pq.ParquetFile(path).read()
            ends = {f"{name}_{end}": rows[name] for name in rows.column_names[2:] for end in ("low", "high")}
            keys = {name: rows[name] for name in ("level", "geoid")}
            write_file(pa.table(keys | ends), stage / "intervals" / path.parent.name / path.name)
        columns = ("geoid", "universe", "cell", "replicate", "stand_in", "estimate")
        write_file(pa.table({name: [] for name in columns}), stage / "replicates" / PART)
        for corruption in corruptions:
            corruption(stage)

    return corrupt


def in_every_table(corruption):
    return lambda stage: [corruption(table)(stage) for table in CENSUS.tables()]


ESTIMATES, INTERVALS = "estimates/persons_by_age/level-03-00000.parquet", "intervals/persons_by_age/"
ADULT_IN_111 = {"GEOID": "111", "VOTING_AGE": ADULT}
# Corruptions that break one rule and no other.
ALONE = {
    "missing_areas": {
        "an empty block is left out": dropped(BY_AGE + PART, geoid="113"),
        "an empty block is there twice": repeated(BY_AGE + PART, {"geoid": "113"}),
        "an unlisted block": repeated(BY_AGE + PART, {"geoid": "113"}, geoid="999"),
    },
    "whole_counts": {
        "a fraction": retyped(BY_AGE + PART, "persons_by_age_0002", lambda values: [v + 0.5 for v in values]),
        "a null": retyped(BY_AGE + SUMMARY, "persons_by_age_0002", lambda values: [v or None for v in values]),
    },
    "microdata_codes": {
        "an unknown code": repeated(PERSONS, {}, CENRACE="99"),
        "a null code": repeated(UNITS, {}, HH_STATUS=None),
        "an unlisted block": repeated(PERSONS, {}, GEOID="999"),
    },
    "microdata_agree": {
        "a person changes race": edited(PERSONS, {}, CENRACE="02"),
        "a home falls vacant": edited(UNITS, {"GEOID": "211"}, HH_STATUS="2"),
    },
    "invariant_totals": {
        "a person changes state": retabulated(edited(PERSONS, ADULT_IN_111, GEOID="211")),
        "the stated total moves": edited("invariants/totals.parquet", {"geoid": "2"}, count=4),
        "a total of zero is not stated": dropped("invariants/totals.parquet", geoid="3"),
        "a total is stated twice": repeated("invariants/totals.parquet", {"geoid": "1"}),
    },
    "invariant_units": {
        "a home moves": retabulated(edited(UNITS, {"GEOID": "111", "HH_STATUS": "2"}, GEOID="112")),
        "a facility goes": retabulated(dropped(UNITS, GQTYPE_PL=PRISON)),
        "an invariant at the wrong level": repeated(f"invariants/{PART}", {}, level="county", count=0),
    },
    "no_unit": {
        "in a prison that is not there": retabulated(edited(PERSONS, ADULT_IN_111, GQTYPE_PL=PRISON)),
    },
    "too_few_residents": {"an empty prison": retabulated(edited(PERSONS, {"GQTYPE_PL": PRISON}, GQTYPE_PL="0"))},
    "occupancy": {
        "residents and no occupied home": retabulated(edited(UNITS, {"GEOID": "112"}, HH_STATUS="2")),
        "an occupied home and no resident": retabulated(edited(UNITS, {"GEOID": "311"}, HH_STATUS="1")),
    },
    "solver_audit": {"a worse fit": audited(fit_excess=1e-3), "a dearer rounding": audited(rounding_excess=1)},
    "structural_zeros": {"a nursed child": retabulated(edited(PERSONS, {"GQTYPE_PL": NURSING}, VOTING_AGE=CHILD))},
    "spine": {
        "a block is left out": dropped(f"spine/{PART}", block="112"),
        "a block with no unit": repeated(f"spine/{PART}", {"block": "112"}, block="113"),
        "the wrong state": edited(f"spine/{PART}", {"block": "112"}, state="2"),
        "the wrong parent": edited(f"spine/{PART}", {"block": "112"}, county="12|b"),
    },
    "measurements": {"a changed variance": renoised},
    "estimates": {
        "not a number": edited(ESTIMATES, {}, persons_by_age_0002=float("nan")),
        "a null": edited(ESTIMATES, {}, persons_by_age_0002_se=None),
        "a negative standard error": edited(ESTIMATES, {}, persons_by_age_0002_se=-1.0),
        "one table lacks a block": dropped(ESTIMATES, geoid="112"),
        "a block twice": in_every_table(lambda table: repeated(f"estimates/{table}/level-03-00000.parquet", {})),
        "a level is missing": lambda stage: [path.unlink() for path in stage.glob("estimates/*/level-01-*")],
    },
    "intervals": {
        "above the count": with_margins(edited(INTERVALS + PART, {"geoid": "111"}, persons_by_age_0002_low=3)),
        "below the count": with_margins(edited(INTERVALS + SUMMARY, {"geoid": "b"}, persons_by_age_0001_high=4)),
        "below zero": with_margins(edited(INTERVALS + PART, {}, persons_by_age_0002_low=-1)),
        "a null": with_margins(edited(INTERVALS + PART, {}, persons_by_age_0002_high=None)),
        "a fraction": with_margins(retyped(INTERVALS + PART, "persons_by_age_0002_high", lambda v: [99.5] * len(v))),
        "a block is left out": with_margins(dropped(INTERVALS + PART, geoid="113")),
    },
}
# Corruptions that cannot help breaking other rules too.
AMONG_OTHERS = {
    "areas_checked": {"every file is empty": emptied},
    "files": {
        "a table is missing": lambda stage: shutil.rmtree(stage / BY_AGE),
        "a file is cut short": lambda stage: (stage / PERSONS).write_bytes((stage / PERSONS).read_bytes()[:-9]),
        "a column is missing": lambda stage: pq.write_table(pa.table({"GEOID": ["111"]}), stage / PERSONS),
        "a stray part": added("microdata/persons/part-00001.parquet"),
        "a stray file": added("persons.parquet"),
        "a stray folder": added("crosstabs/persons.parquet"),
        "a stray file among the estimates": added("estimates/persons.parquet"),
        "records in place of estimates": added(ESTIMATES),
        "no estimates at all": lambda stage: shutil.rmtree(stage / "estimates"),
        "one table lacks estimates": lambda stage: (stage / ESTIMATES).unlink(),
        "records in place of replicates": with_margins(added(f"replicates/{PART}")),
        "one table lacks intervals": with_margins(lambda stage: shutil.rmtree(stage / INTERVALS)),
        "intervals with no replicates": with_margins(lambda stage: shutil.rmtree(stage / "replicates")),
    },
    "missing_areas": {
        "one table lacks a state": dropped(BY_AGE + SUMMARY, geoid="3"),
        "every table lacks an empty state": lambda stage: [
            dropped(f"tables/{table}/{SUMMARY}", geoid="3")(stage) for table in CENSUS.tables()
        ],
    },
    "no_unit": {"in an empty block": retabulated(edited(PERSONS, ADULT_IN_111, GEOID="113"))},
    "too_many_residents": {"six in a home for five": retabulated(edited(PERSONS, ADULT_IN_111, GEOID="112"))},
    "negative_counts": {"in a block": ages(PART, "113", 0, -1, 1), "in a state": ages(SUMMARY, "3", 0, -1, 1)},
    "margins": {"in a block": ages(PART, "111", 6, 2, 5), "in a place": ages(SUMMARY, "b", 5, 1, 5)},
    "tables_agree": {"in a block": ages(PART, "111", 6, 3, 3), "in a county": ages(SUMMARY, "21", 3, 1, 2)},
    "levels_agree": {
        "a block is listed in another place": edited(f"areas/{PART}", {"block": "111"}, place="b"),
        "two states change places": lambda stage: [
            retyped(f"tables/{table}/{SUMMARY}", "geoid", lambda ids: [{"1": "2", "2": "1"}.get(i, i) for i in ids])(
                stage
            )
            for table in CENSUS.tables()
        ],
    },
}


def failed_checks(draft, monkeypatch):
    """Validate and try to publish a draft that must be stopped."""
    results, out = [], draft.folder.with_name("out")
    monkeypatch.setattr(validating, "run_gate", lambda *a, **k: results.append(gate.run_gate(*a, **k)) or results[0])
    with pytest.raises(GateFailed, match="nothing was published") as refusal:
        validating.validate(draft, Workers())
    with pytest.raises(GateFailed, match="has not passed the gate"):
        publish(draft, out, Workers())
    assert refusal.value.exit_status == 4
    assert not out.exists()
    return {verdict.name: verdict for verdict in results[0].verdicts if not verdict.passed}


def test_a_sound_release_is_published(draft, tmp_path):
    retabulated()(draft.stage)
    with_margins()(draft.stage)
    validating.validate(draft, Workers())
    publish(draft, tmp_path / "out", Workers())
    assert_obeys_every_rule(CENSUS, tmp_path / "out")


def test_every_check_has_a_corruption():
    assert {check["meta"]["name"] for check in load_suite("release")} == ALONE.keys() | AMONG_OTHERS.keys()


CASES = [
    pytest.param(rule, corrupt, group is ALONE, id=f"{rule}: {name}")
    for group in (ALONE, AMONG_OTHERS)
    for rule, cases in group.items()
    for name, corrupt in cases.items()
]


@pytest.mark.parametrize(("rule", "corrupt", "alone"), CASES)
def test_a_corrupted_release_is_stopped(rule, corrupt, alone, draft, monkeypatch):
    corrupt(draft.stage)
    failed = failed_checks(draft, monkeypatch)
    assert rule in failed
    assert not alone or len(failed) == 1, failed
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
def test_a_faulty_suite_stops_a_sound_release(suite, check, draft, monkeypatch):
    monkeypatch.setattr(gate, "load_suite", lambda name: suite)
    assert list(failed_checks(draft, monkeypatch)) == [check]


def test_a_breach_stops_the_release_even_if_the_suite_has_lost_its_check(draft, monkeypatch):
    suite = [check for check in load_suite("release") if check["meta"]["name"] != "spine"]
    monkeypatch.setattr(gate, "load_suite", lambda name: suite)
    ALONE["spine"]["a block is left out"](draft.stage)
    assert list(failed_checks(draft, monkeypatch)) == ["spine"]


@pytest.mark.parametrize(("values", "passes"), [([0], True), ([], False), ([None], False), ([0, None], False)])
def test_an_empty_table_or_a_null_fails_its_check(values, passes):
    suite = [check for check in load_suite("release") if check["meta"]["name"] == "margins"]
    assert [check.passed for check in run_suite(suite, pd.DataFrame({"margins": values}, dtype=float))] == [passes]


def test_an_inspection_that_errs_passes_none_of_its_rules(draft, monkeypatch):
    monkeypatch.setattr(gate, "inspect_part", lambda job: 1 / 0)
    failed = failed_checks(draft, monkeypatch)
    assert "ZeroDivisionError" in failed["files"].places[0]
    assert {"margins", "no_unit", "structural_zeros"} <= failed.keys()


def test_files_that_change_after_the_gate_are_not_published(draft, tmp_path):
    validating.validate(draft, Workers())
    edited(PERSONS, {}, CENRACE="02")(draft.stage)
    with pytest.raises(GateFailed, match="changed after the gate"):
        publish(draft, tmp_path / "out", Workers())
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("make", [Path.mkdir, Path.touch, lambda out: out.symlink_to("nowhere")])
def test_the_output_is_never_overwritten(make, draft, tmp_path, home):
    out = tmp_path / "out"
    make(out)
    before = out.lstat()
    with pytest.raises(ConfigError, match="never overwritten"):
        tallyveil.release(CENSUS.write(tmp_path / "input"), out)
    assert not (home / "ledger.sqlite").exists()
    validating.validate(draft, Workers())  # as if `out` had appeared during the run
    with pytest.raises(ConfigError, match="never overwritten"):
        publish(draft, out, Workers())
    assert out.lstat() == before


@pytest.fixture
def elsewhere(tmp_path):
    """A folder on another file system."""
    if not Path("/dev/shm").is_dir() or Path("/dev/shm").stat().st_dev == tmp_path.stat().st_dev:
        pytest.skip("there is no second file system at /dev/shm")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        yield Path(folder)


def test_the_output_appears_whole_on_another_file_system(draft, elsewhere, monkeypatch):
    out, copy = elsewhere / "out", shutil.copyfile
    files = validating.validate(draft, Workers()).files
    seen = []

    def interrupted(source, target, **options):
        seen.append(out.exists())
        if len(seen) == len(files):
            raise OSError(errno.EIO, "Input/output error")
        return copy(source, target, **options)

    monkeypatch.setattr(atomic.shutil, "copyfile", interrupted)
    with pytest.raises(OSError, match="Input/output"):
        publish(draft, out, Workers())
    assert not list(elsewhere.iterdir())
    publish(draft, out, Workers())
    assert not any(seen)
    assert list(elsewhere.iterdir()) == [out]
    assert hash_files(out, Workers()) == Manifest.read(out).files == files


def test_more_adults_of_a_race_than_people_of_it_is_a_disagreement_between_tables():
    settings = {"dataset": "d", "preset": "us-2020-redistricting", "input": {"persons": "-", "units": "-"}}
    specification = config_from(settings, Path()).specification
    one, other = next(table for table in specification.tables if table.name == "P4").lines[4:6]
    blocks = []
    for table in specification.tables:
        cells = [one.cells[0], (other if table.name in ("P3", "P4") else one).cells[0], one.cells[0]]
        blocks.append(table.matrix[cells] if table.universe == "persons" else sp.csr_array((3, len(table.lines))))
    findings = Findings()
    check_lines(specification, sp.hstack(blocks, format="csr"), "block", pa.array(["a", "b", "c"]), findings)
    assert findings.places == {"tables_agree": ["block b"]}


def test_a_root_that_spends_its_childrens_budget_too_is_stopped(tmp_path, monkeypatch):
    chains = Tree.chains
    monkeypatch.setattr(Tree, "chains", lambda tree, depth, areas: chains(tree, depth, areas) + (depth == 0))
    config = Census({"111": block(adults=4, homes=3), "211": block(adults=3, homes=2)}).write(tmp_path)
    with pytest.raises(GateFailed, match=r"\(measurements\)") as failed:
        tallyveil.release(config, tmp_path / "out", seed=1, estimator="bureau")
    assert "persons in 111 are overspent" in (failed.value.report / "report.html").read_text()


@pytest.mark.parametrize("change", [{}, {"mechanism": "none"}, {"variance": 1.0}, {"geoid": "elsewhere"}], ids=str)
def test_spending_is_checked_apart_from_the_hashes(change, draft, tmp_path):
    path, spent = min(draft.stage.glob("measurements/persons-*")), tmp_path / "spent"
    edited(path.relative_to(draft.stage), {}, **change)(draft.stage)
    findings = inspect_noise((draft.specification, path, spent))
    findings.merge(inspect_spending((draft.specification, draft.stage, spent)))
    assert findings.counts["measurements"] == len(change)
