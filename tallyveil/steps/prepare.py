"""Step 1: check the input, and freeze its cross-tabs and public geography in the workspace.

A charged release may go on from the geography that it froze, but only one that the configuration still asks for.
"""

import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from tallyveil import sql
from tallyveil.errors import ConfigError
from tallyveil.estimate.exact import announcement, published_exactly
from tallyveil.findings import Finding, Note
from tallyveil.geography.public import DESCRIPTIONS, PublicFolder
from tallyveil.inputs.cautions import describe_rows
from tallyveil.inputs.crosstabs import Crosstabs
from tallyveil.inputs.kinds import kinds_of
from tallyveil.inputs.reading import missing_inputs, not_found, people_in, read_input
from tallyveil.privacy.ledger import Fingerprints, Headcounts
from tallyveil.readers import fold
from tallyveil.runtime.atomic import replace_folder
from tallyveil.runtime.parquet import read_file, write_file
from tallyveil.spec.hierarchy import NESTED_SEPARATOR
from tallyveil.spec.schema import SpecificationDocument
from tallyveil.steps.run import Run
from tallyveil.steps.screening import (
    People,
    after_reading,
    before_reading,
    described_areas,
    judge,
    require_admitted,
    require_clear,
)
from tallyveil.steps.terms import read_terms, require_same_areas


def prepare(run: Run) -> None:
    """Spends nothing. With the input gone, a run that was already charged goes on from what it froze."""
    scratch = run.folder / "incoming"
    shutil.rmtree(scratch, ignore_errors=True)
    findings = before_reading(run)
    require_clear(run, findings)  # at once, as reading a census takes minutes
    if not (missing := missing_inputs(run.config)):
        _freeze(run, scratch, findings)
    elif run.ledger.is_charged(run.key) and run.geography.exists():
        _go_on(run, findings)
        run.say(f"Not found: {', '.join(missing)}. Going on from what was frozen when this release was charged.")
    else:
        raise not_found(missing)
    figures = published_exactly(run.config.specification, run.tree, PublicFolder(run.geography).groupings)
    run.tell(Finding(Note.published_exactly, announcement(figures), public=True))


def _freeze(run: Run, scratch: Path, findings: list[Finding]) -> None:
    ledger, geography = run.ledger, scratch / "geography"
    try:
        with read_input(run.config, run.workspace, scratch, measured=run.is_charged) as checked:
            if not ledger.is_charged(run.key):
                require_same_areas(run.stated, run.key, checked)
            # A seeded run may be given other records, which its earlier partitions would not fit.
            tree = checked.write_geography(geography, ledger.cuts(run.key) if run.seed is None else None)
            fingerprints = checked.fingerprints(geography)
            headcounts = checked.headcounts(geography) if run.is_new else Headcounts()  # only a new charge needs them
            for name in (universe.name for universe in run.config.specification.universes):
                if name in checked.readings:
                    run.tell(Finding(Note.rows_read, describe_rows(checked, name)))
            found = [*findings, *after_reading(run, checked, geography, headcounts)]
            _judge_and_describe(run, geography, found, lambda: checked.people)
            _admit(run, fingerprints)
            if unmeasured := run.planned(tree) - ledger.commits(run.key).keys():
                crosstabs = Crosstabs(scratch / "crosstabs")
                pa.default_memory_pool().release_unused()  # or what the list of areas took adds to DuckDB's peak
                checked.write_crosstabs(crosstabs, tree)
                crosstabs.write_fingerprints(fingerprints, headcounts)
        del tree  # Windows cannot rename a folder while its files are mapped
        if unmeasured:
            replace_folder(scratch / "crosstabs", run.crosstabs)
        replace_folder(geography, run.geography)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _go_on(run: Run, findings: list[Finding]) -> None:
    require_obedient(run)
    drop_unnamed_kinds(run)
    _judge_and_describe(run, run.geography, findings, lambda: _frozen_people(run))


def _frozen_people(run: Run) -> pa.Table | None:
    """The persons in each leaf, unless the cross-tabs were cleaned away."""
    if not (counts := Crosstabs(run.crosstabs).leaf_counts(run.tree).get("persons")):
        return None
    with run.workspace.confidential(), run.workspace.scratch() as scratch, sql.connect(scratch) as database:
        return people_in(database, counts)


def _judge_and_describe(run: Run, geography: Path, findings: list[Finding], people: People) -> None:
    """Names and boundaries are not measured, so a charged release takes new ones even with its records gone."""
    described, found = described_areas(run, geography, people)
    judge(run, [*findings, *found])
    for kind in DESCRIPTIONS:
        if kind in described:
            write_file(described[kind], PublicFolder(geography).description(kind))
        else:
            PublicFolder(geography).description(kind).unlink(missing_ok=True)


def _admit(run: Run, fingerprints: Fingerprints) -> None:
    if run.seed is None:
        require_admitted(run, fingerprints)
    elif run.ledger.is_charged(run.key) and run.ledger.fingerprints(run.key) != fingerprints:
        # An interrupted study of other records: nothing was spent on it, so it can go.
        shutil.rmtree(run.measurements, ignore_errors=True)
        run.ledger.path.unlink()


def require_obedient(run: Run) -> None:
    """Refuse a run whose input is gone, if its configuration asks for other than what it froze."""
    document, frozen = run.config.document, PublicFolder(run.geography).kinds(run.config.specification.hierarchy)
    ways = [_how_read(terms.specification) for terms in read_terms(run.config, run.key, run.ledger, run.folder)]
    if ways and _how_read(document) not in ways:  # a charge with no terms must finish all the same
        raise ConfigError(
            "The input is not there, and this release was measured with another `age_on` or selection of rows. "
            "Nothing was published. Restore the configuration."
        )
    kinds = {fold(kind): kind for kind in frozen}
    if lacking := [kind for kind in kinds_of(run.config)[0] if fold(kind) not in kinds]:
        raise _disobedient(f"lacks the kind of area {lacking[0]}")
    areas = read_file(PublicFolder(run.geography).paths[0])
    for kind, level in document.area_within.items():
        if fold(kind) in kinds and level in areas.column_names[1:]:
            pairs = zip(areas[kinds[fold(kind)]].to_pylist(), areas[level].to_pylist(), strict=True)
            if not all(code is None or code.startswith(parent + NESTED_SEPARATOR) for code, parent in pairs):
                raise _disobedient(f"does not keep {kind} apart by {level}, as `area_within` asks")
    for kind, width in document.area_widths.items():
        if fold(kind) in kinds and (pc.min(pc.utf8_length(areas[kinds[fold(kind)]])).as_py() or width) < width:
            raise _disobedient(f"has codes of {kind} that are shorter than `area_widths` asks")


def _how_read(document: SpecificationDocument) -> object:
    """What the manifest says of the records, and only their fingerprint could otherwise confirm."""
    return document.selected_by, {key: each.age_on for key, each in document.attributes.items() if each.age_on}


def drop_unnamed_kinds(run: Run) -> None:
    """Take the kinds of area that the configuration does not name out of all of the frozen geography."""
    public, named = PublicFolder(run.geography), [*map(fold, kinds_of(run.config)[0])]
    dropped = [kind for kind in public.kinds(run.config.specification.hierarchy) if fold(kind) not in named]
    for kind in (kind for kind in DESCRIPTIONS if dropped and public.description(kind).exists()):
        write_file(public.described(kind).filter(~pc.field("level").isin(dropped)), public.description(kind))
    for path in reversed(public.paths) if dropped else ():  # the first part, which says what kinds there are, goes last
        areas = read_file(path)
        write_file(areas.select([name for name in areas.column_names if name not in dropped]), path)


def _disobedient(problem: str) -> ConfigError:
    return ConfigError(
        f"The input is not there, and the geography that this release froze {problem}. Nothing was published. "
        "Put the input back, or restore the configuration."
    )
