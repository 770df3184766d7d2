"""All that can stop a release before its charge. `tallyveil check` and a release go through the same functions."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tallyveil.engines import engine_of
from tallyveil.errors import BudgetRefused, ConfigError, InputRefused, MeasurementsLost, RecordsRefused, TallyveilError
from tallyveil.estimate.solve.models import require_solver
from tallyveil.estimate.ties import MOST_JOINT_COUNTS
from tallyveil.findings import REASON, Finding, Note, Stop, unaccepted
from tallyveil.geography.public import DESCRIPTIONS, PublicFolder
from tallyveil.geography.tree import Tree
from tallyveil.inputs.cautions import columns_left_out, of_kinds, of_records
from tallyveil.inputs.descriptions import inhabited_only, read_description
from tallyveil.inputs.files import of_selections
from tallyveil.inputs.reading import CheckedInput, not_found, refusing
from tallyveil.privacy.ledger import FingerprintConflict, Fingerprints, Headcounts
from tallyveil.readers.sources import exists, share_a_file
from tallyveil.spec.cautions import of_specification, require_computable_noise
from tallyveil.steps.extending import (
    open_earlier,
    require_extensible,
    require_fittable,
    require_right,
    require_rules_can_be_kept,
    require_same_geography,
)
from tallyveil.steps.run import Run
from tallyveil.steps.spending import of_earlier_charges, of_ledger

# Gives the number `n` of persons in each `leaf`, if it is still known.
People = Callable[[], "pa.Table | None"]
OF_SPENDING = {Stop.second_charge, Stop.same_people, Stop.ledger_behind, Stop.changed_invariants}
# These stop even a charged release. Accepting one finishes it at no cost, and a leak cannot be recalled.
LEAKS = {
    Stop.units_match_persons,
    Stop.kind_is_a_count,
    Stop.weights,
    Stop.household_attribute,
    Stop.selected_by_attribute,
}
# A seeded study is never published. It may let a weighted sample stand in for a census, and leave out its tables.
STUDIED = {Stop.weights, Stop.unmeasured_attribute}


def before_reading(run: Run) -> list[Finding]:
    """What can be found with no record read."""
    specification, earlier = run.config.specification, run.config.inputs.earlier
    require_solver(specification.document.solver.name)
    if not run.is_charged:
        require_computable_noise(specification)
        require_fittable(specification)
    if run.is_new:
        _require_whole_ledger(run)
    if earlier:
        with run.workspace.scratch() as scratch:
            require_extensible(specification, open_earlier(specification, earlier), run.seed is None, scratch)
        if run.is_new:
            _earlier_key(run)
        if not run.is_charged:
            require_right("extends", open_earlier(specification, earlier))
    found = [*of_specification(specification), *of_selections(run.config)]
    return [*_where_mendable(run, found), *(of_ledger(run) if run.seed is None else ())]


def after_reading(run: Run, checked: CheckedInput, geography: Path, headcounts: Headcounts) -> list[Finding]:
    """What the records show. A kind of area that splits nothing is not measured, so it can stop a charged release."""
    specification, earlier = run.config.specification, run.config.inputs.earlier
    if earlier:
        require_same_geography(open_earlier(specification, earlier), PublicFolder(geography), checked.scratch)
    if earlier:
        require_rules_can_be_kept(
            specification, open_earlier(specification, earlier), Tree(geography / "tree"), checked.scratch
        )
    if earlier and run.is_new:
        _require_same_records(run, checked.fingerprints(geography, specification.earlier))
    return [
        *columns_left_out(checked),
        *_where_mendable(run, [*of_records(checked), *_unsettled_ties(run, geography)]),
        *of_kinds(checked, [kind for kind in checked.kinds if kind not in checked.split_by]),
        *(of_earlier_charges(run, headcounts, geography, checked.people) if run.is_new else ()),
    ]


def described_areas(run: Run, geography: Path, people: People) -> tuple[dict[str, pa.Table], list[Finding]]:
    """The names and the boundaries that the configuration gives, and the findings about them.

    Where the file is gone, the frozen ones stay. Without the `people`, any area that new ones leave out may be empty.
    """
    described, findings, public, inputs = {}, list[Finding](), PublicFolder(geography), run.config.inputs
    hierarchy = run.config.specification.hierarchy
    for kind, source in (pair for pair in inputs.sources.items() if pair[0] in DESCRIPTIONS):
        described[kind], found = public.described(kind), list[Finding]()
        if not exists(source):
            if not described[kind]:
                raise not_found([f"input.{kind} ({source})"])
            continue
        if any(share_a_file(source, records) for records in (inputs.persons, inputs.units, inputs.households)):
            raise ConfigError(f"input.{kind} is the confidential file, and {kind} are published. Give a public list.")
        with run.workspace.scratch() as scratch, refusing(run.workspace):
            rows = read_description(kind, source, hierarchy, public, scratch, found.append, inputs.encoding)
            if (known := people()) is None and rows.equals(described[kind]):
                findings += _where_mendable(run, found)
            else:
                findings += [*found, *inhabited_only(kind, rows, public, known, dict.fromkeys(hierarchy.names, 0.0))]
        described[kind] = rows
    return described, findings


def judge(run: Run, findings: Sequence[Finding]) -> None:
    """Tell the notes of a whole screening, and raise if anything stops the release."""
    accept = run.config.document.accept
    for finding in findings:
        if not finding.stops:
            run.tell(finding)
        elif finding.kind.name in accept:
            run.tell(Finding(Note.accepted, f"[accept] lets {finding.kind.name} through. {finding.text}"))
    if run.is_new and (idle := accept.keys() - {finding.kind.name for finding in findings}):
        text = f"[accept] names {', '.join(sorted(idle))}, which was not found. Remove it, or it hides a later case."
        run.tell(Finding(Note.needless_acceptance, text))
    require_clear(run, findings)


def require_clear(run: Run, findings: Sequence[Finding]) -> None:
    """The error's own text has the findings only if all are public, because Prefect stores it."""
    if not (stops := unaccepted(findings, run.config.document.accept)):
        return
    names = tuple(dict.fromkeys(finding.kind.name for finding in stops))
    advice = "Nothing was spent. If a case is sound all the same, say why under [accept], which is published:"
    text = "\n".join([*map(str, stops), advice, *(f'  {name} = "{REASON}"' for name in names)])
    spending = any(finding.kind in OF_SPENDING for finding in stops)
    error: TallyveilError
    if all(finding.public for finding in stops):
        error = BudgetRefused(text) if spending else ConfigError(text)
    else:
        error = run.workspace.refusal(text, kind=RecordsRefused if spending else InputRefused)
    error.findings = names
    raise error


def require_admitted(run: Run, fingerprints: Fingerprints) -> None:
    """Raise whatever the ledger would at the charge."""
    try:
        run.ledger.check(run.charge, fingerprints)
    except FingerprintConflict as conflict:
        raise run.workspace.refusal(str(conflict), kind=RecordsRefused) from None


def _where_mendable(run: Run, findings: list[Finding]) -> list[Finding]:
    """Findings on what is measured. Most are only notes once it is charged, as it must finish, and some in a study."""

    def of_run(finding: Finding) -> Finding:
        name = finding.kind.name
        if not finding.stops or name in run.config.document.accept:
            return finding
        if run.seed is not None and finding.kind in STUDIED:
            return Finding(Note.only_seeded, f"Without a seed, {name} would stop this. {finding.text}", finding.public)
        if run.is_charged and finding.kind not in LEAKS:
            text = f"This release is charged already, so {name} does not stop it. {finding.text}"
            return Finding(Note.already_charged, text, finding.public)
        return finding

    return [*map(of_run, findings)]


def _unsettled_ties(run: Run, geography: Path) -> Iterator[Finding]:
    leaves = sum(pq.read_metadata(path).num_rows for path in PublicFolder(geography).spine.glob("*.parquet"))
    for universe in run.config.specification.universes:
        if engine_of(universe).leaves_ties_unsettled(universe, leaves):
            text = (
                f"Higher levels of {universe.name} know margins or totals that lower ones do not measure. To keep all "
                f"of them, every area must be fitted at once, and {leaves:,} areas of {universe.domain.size:,} cells "
                f"are over the limit of {MOST_JOINT_COUNTS:,} counts. Under [{universe.name}.budget], give every level "
                "some `detailed`, or give all levels the same queries, with one that counts everybody."
            )
            yield Finding(Stop.unsettled_ties, text, public=True)


def _require_whole_ledger(run: Run) -> None:
    """Measurements with no charge show that the ledger was lost or rolled back, and would give budget anew."""
    for folder in sorted(run.workspace.home.glob("runs/*")):
        if any(folder.glob("measurements/*.parquet")) and not run.ledger.is_charged(folder.name):
            raise MeasurementsLost(
                f"{folder} holds measurements of which the ledger {run.ledger.path} has no record, so it no longer "
                "knows what has been spent. Nothing new is charged until the ledger is restored from a backup. "
                "If there is none, moving that folder out of the workspace forgets its charge for good."
            )


def _earlier_key(run: Run) -> str:
    """The key of the charge that measured the release which this one extends."""
    folder = run.config.inputs.earlier
    assert folder
    if key := run.ledger.key_of(open_earlier(run.config.specification, folder).manifest.measurements):
        return key
    raise BudgetRefused(
        f"extends: the ledger {run.ledger.path} has no charge for the measurements of {folder}, so it can neither add "
        "up the loss nor know the records again. Nothing was spent. Set TALLYVEIL_HOME to the workspace that made it."
    )


def _require_same_records(run: Run, fingerprints: Fingerprints) -> None:
    if fingerprints.whole != run.ledger.fingerprints(_earlier_key(run)).whole:
        raise run.workspace.refusal(
            f"extends: these records are not those that {run.config.inputs.earlier} was measured from. An extension "
            "keeps that release's counts, so its new tables would fit neither. Give it the earlier records, with any "
            "new columns added. Corrected records need a whole release of their own, as a new revision.",
            kind=RecordsRefused,
        )
