"""A small census, and the ways to corrupt its release, by the rule that each breaks."""

import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
from censuses import ADULT, CHILD, NURSING, PRISON, Census, block, published

from tallyveil.gate import release as gate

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


def widened(stage):
    """Let every count lie anywhere within its interval, so that changing one breaks only the rule under test."""
    for path in (*stage.glob("intervals/*/*"), *stage.glob("subtotals/*/*")):
        rows = pq.ParquetFile(path).read()
        ends = [pa.repeat(10**6 * name.endswith("_high"), len(rows)) for name in rows.column_names[2:]]
        pq.write_table(pa.table([*rows.columns[:2], *ends], schema=rows.schema), path)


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


def in_every_table(corruption):
    return lambda stage: [corruption(table)(stage) for table in CENSUS.tables()]


ESTIMATES, INTERVALS = "estimates/persons_by_age/level-03-00000.parquet", "intervals/persons_by_age/"
ERRORS = "errors/persons/level-03-00000.parquet"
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
    "near_measurements": {
        "two children and four adults change race": retabulated(
            rewritten(PERSONS, lambda rows: [row | {"CENRACE": "02"} if row["GEOID"] == "111" else row for row in rows])
        ),
        "three adults become children": retabulated(*[edited(PERSONS, ADULT_IN_111, VOTING_AGE=CHILD)] * 3),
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
        "above the count": edited(INTERVALS + PART, {"geoid": "111"}, persons_by_age_0002_low=3),
        "below the count": edited(INTERVALS + SUMMARY, {"geoid": "b"}, persons_by_age_0001_high=4),
        "below zero": edited(INTERVALS + PART, {}, persons_by_age_0002_low=-1),
        "a null": edited(INTERVALS + PART, {}, persons_by_age_0002_high=None),
        "a fraction": retyped(INTERVALS + PART, "persons_by_age_0002_high", lambda v: [99.5] * len(v)),
        "a block is left out": dropped(INTERVALS + PART, geoid="113"),
        "a block has no errors": dropped(ERRORS, geoid="111"),
        "an error is no number": retyped(ERRORS, "variance", lambda v: [[float("nan")] * len(each) for each in v]),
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
        "records in place of replicates": added(f"replicates/{PART}"),
        "one table lacks intervals": lambda stage: shutil.rmtree(stage / INTERVALS),
        "intervals with no errors": lambda stage: shutil.rmtree(stage / "errors"),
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
