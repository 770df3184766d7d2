"""Findings on what a release would spend: beside the ledger, the earlier revisions and the published releases."""

from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tallyveil import sql
from tallyveil.errors import LedgerDamaged
from tallyveil.findings import Finding, Note, Stop
from tallyveil.geography.public import INVARIANTS, PublicFolder
from tallyveil.geography.tree import Tree
from tallyveil.inputs.crosstabs import Crosstabs
from tallyveil.inputs.digests import headcounts
from tallyveil.privacy.advice import revision_advice
from tallyveil.privacy.ledger import Charge, Headcounts, new_ledger_notice
from tallyveil.runtime.parquet import read_file
from tallyveil.spec.protection import weakness
from tallyveil.steps.run import Run

FIGURE = ["universe", "level", "geoid", "residence"]
# The odds at which two data sets count as the same people, and the files of measurements that are enough to tell.
LEAST_ODDS, FILES_COMPARED = 10**6, 12
# More of either would know people through more corrections, and mistake more small data sets for each other.
CORRECTED, WORST_LEAF = 0.05, -4


def of_ledger(run: Run) -> Iterator[Finding]:
    """The findings that come from the ledger. They need no record, and are public."""
    ledger, new, charged = run.ledger, run.charge, run.ledger.is_charged(run.key)
    try:
        accounts, unknown = ledger.accounts(), run.unknown_charges
    except LedgerDamaged:
        if not charged:
            raise
        text = f"The ledger {ledger.path} is damaged, so this release cannot give the total spent."
        yield Finding(Note.ledger_damaged, text, public=True)
        return
    elsewhere = sum((charge.rho for charge in unknown.elements()), Fraction(0))
    if unknown:
        foreign = (release for release in run.beside if not ledger.key_of(release.manifest.measurements))
        example = next(foreign, run.beside[-1]).path
        text = (
            f'Releases of "{new.dataset}" such as {example} have spent rho {float(elsewhere):.6g} that the '
            f"ledger {ledger.path} lacks. Its limit would not hold, and noise could be drawn twice. Restore the newest "
            "backup of the workspace, or set TALLYVEIL_HOME to the one that made them."
        )
        yield Finding(Stop.ledger_behind, text, public=True)
        if Stop.ledger_behind.name in run.config.document.accept:
            yield from _drawn_elsewhere(run, charged)
    if charged:
        return
    if not any(account.charges for account in accounts):
        yield new_ledger_notice(ledger.path)
    account = ledger.account(new.dataset)
    revisions = [charge.revision for charge in account.charges if charge.period == new.period]
    if new.revision in revisions and not run.config.inputs.earlier:
        text = (
            f'"{new.dataset}" was measured under this period and revision with another budget, geography, attribute or '
            "query. Measuring it again would be a second charge. To reuse those measurements, restore the "
            "configuration. To add tables to a published release, name it as `extends`. To replace it at a second "
            f"charge, {revision_advice(new.period, max(revisions) + 1)}."
        )
        yield Finding(Stop.second_charge, text, public=True)
    yield from weakness(run.config.specification, elsewhere + account.spent + new.rho)


def _drawn_elsewhere(run: Run, charged: bool) -> Iterator[Finding]:
    """Going on with a ledger that is behind is no consent to measure again what it has forgotten."""
    new = run.charge
    forgotten = any((each.period, each.revision) == (new.period, new.revision) for each in run.unknown_charges)
    measured = run.geography.exists() and run.planned(run.tree) <= run.ledger.commits(run.key).keys()
    if forgotten and not measured and (charged or not run.config.inputs.earlier):
        text = (
            f'A published release of "{new.dataset}" has this period and revision, and the ledger lacks its '
            "measurements. This would draw noise for them again. `tallyveil reconcile` makes that release again at no "
            f"cost. To replace it at a second charge, {revision_advice(new.period, new.revision + 1)}."
        )
        yield Finding(Stop.second_charge, text, public=True)


def of_earlier_charges(
    run: Run, counts: Headcounts, geography: Path, people: pa.Table | None = None
) -> Iterator[Finding]:
    """The findings of a new charge against earlier ones, from its headcounts, geography and `people` by leaf."""
    for account in run.ledger.accounts():
        if account.dataset == run.charge.dataset:
            revisions = [charge for charge in account.charges if charge.period == run.charge.period]
            yield from _subtractable(run, revisions, geography)
        elif any(counts.match(_headcounts_of(run, charge)) or _near(run, charge, people) for charge in account.charges):
            yield Finding(
                Stop.same_people,
                f'This input has the same count in each area, or nearly, as the data set "{account.dataset}", which '
                f"has spent rho {float(account.spent):.6g}. Another name gives the same people no fresh budget. Set "
                f'dataset = "{account.dataset}" to keep one account.',
            )


def _headcounts_of(run: Run, charge: Charge) -> Headcounts:
    """A charge from before the ledger kept them still has them in its cross-tabs, unless those were cleaned away."""
    if kept := run.ledger.headcounts(charge.key):
        return kept
    other, workspace = run.folder.with_name(charge.key), run.workspace
    with workspace.confidential(), suppress(OSError, duckdb.Error), workspace.scratch() as scratch:
        counts = Crosstabs(other / "crosstabs").leaf_counts(Tree(other / "geography" / "tree"))
        with sql.connect(scratch) as database:
            return headcounts(database, counts, PublicFolder(other / "geography"))
    return Headcounts()


def _near(run: Run, charge: Charge, people: pa.Table | None) -> bool:
    """Whether the charge's noisy totals of leaves are of these people, somewhat corrected, rather than of others.

    A leaf with n people here has the total n + d there, with noise of variance v. For the same people, d is taken to
    have the variance v + `CORRECTED` n. Other people differ at least as a Poisson count does, by v + n. The logarithms
    of the ratio of those two normal densities are added up. None counts below `WORST_LEAF`, or one leaf would decide.
    """
    files = sorted(run.folder.with_name(charge.key).glob("measurements/persons-*.parquet"))
    if not people or not files:
        return False
    lowest = [path for path in files if path.name.split("-")[1] == files[-1].name.split("-")[1]][:FILES_COMPARED]
    try:
        totals = pq.read_table(lowest, columns=["geoid", "variance", "values"], filters=[("query", "=", "total")])
    except (OSError, pa.ArrowException):
        return False
    rows = people.join(totals.set_column(2, "total", pc.list_flatten(totals["values"])), "leaf", "geoid", "inner")
    here, total, noise = (rows[name].to_numpy().astype(float) for name in ("n", "total", "variance"))
    squares, same, other = (total - here) ** 2, noise + CORRECTED * here, noise + here
    evidence = (np.log(other / same) - squares * (1 / same - 1 / other)) / 2
    return bool(np.maximum(evidence, WORST_LEAF).sum() > np.log(LEAST_ODDS))


def _subtractable(run: Run, earlier: list[Charge], geography: Path) -> Iterator[Finding]:
    """Invariants have no noise, so two sets of them for one period give away whatever was corrected in between.

    Each figure is held against the last charge that gave its level. An extension has its earlier release's.
    """
    figures = _invariants(geography) if earlier and not run.config.inputs.earlier else None
    for charge in reversed(earlier):
        if not figures:
            return
        frozen = _invariants(run.folder.with_name(charge.key) / "geography")
        if frozen is None:
            problem = f"The invariants of revision {charge.revision} are gone from the workspace, so these may differ"
        elif changed := _changed(frozen, figures):
            problem = f"{changed:,} of the invariants differ from those of revision {charge.revision}"
        else:
            figures = figures.join(_levels(frozen), FIGURE[:2], join_type="left anti")
            continue
        yield Finding(
            Stop.changed_invariants,
            f"{problem}. They are exact, so whoever has both releases can subtract them, and learns where records were "
            "added, removed or moved, down to one person. Release this revision without them: remove "
            "`persons.invariant_total`, or keep the earlier file of units.",
        )
        return


def _invariants(geography: Path) -> pa.Table | None:
    """The exact figures of a public geography, with the larger areas' populations that follow. None if it is gone."""
    public = PublicFolder(geography)
    if not (public.paths and public.totals.exists()):
        return None
    figures, totals = [pq.read_table(public.invariants)], read_file(public.totals)
    for level in totals["level"].unique().to_pylist():
        above = public.groupings[: public.groupings.index(level)]
        areas = pq.read_table(public.areas, columns=[*above, level]).group_by([*above, level]).aggregate([])
        counts = totals["count"].take(pc.index_in(areas[level], totals["geoid"].combine_chunks()))
        for name in above:
            sums = pa.table({"geoid": areas[name], "n": counts}).group_by("geoid").aggregate([("n", "sum")])
            texts = [pa.repeat(text, len(sums)) for text in ("persons", name, "")]
            figures.append(pa.table([*texts[:2], sums["geoid"], texts[2], sums["n_sum"]], schema=INVARIANTS))
    return pa.concat_tables(figures)


def _levels(figures: pa.Table) -> pa.Table:
    return figures.group_by(FIGURE[:2]).aggregate([])


def _changed(old: pa.Table, new: pa.Table) -> int:
    """How many figures differ, at the levels that both give. A figure that is not listed is zero."""
    old, new = (table.set_column(3, "residence", table["residence"].fill_null("")) for table in (old, new))
    levels = [_levels(old), _levels(new)]
    both = old.join(new, FIGURE, join_type="full outer", left_suffix="_old", right_suffix="_new")
    both = both.join(levels[0].join(levels[1], FIGURE[:2], join_type="inner"), FIGURE[:2], join_type="left semi")
    return int((both["count_old"].fill_null(0).to_numpy() != both["count_new"].fill_null(0).to_numpy()).sum())
