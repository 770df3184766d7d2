"""What a run shows in the UI. Prefect stores all of it, so all of it is public.

Descriptions are Markdown, so text from users goes only into the cells of tables.
"""

from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path

from prefect.artifacts import create_link_artifact, create_table_artifact

from tallyveil.privacy.accounting import epsilon_of_rho
from tallyveil.published.manifest import Verdict
from tallyveil.runtime.workspace import Workspace
from tallyveil.service.access import share
from tallyveil.spec.protection import delta_for_totals
from tallyveil.steps.run import Run


def show_checks(checks: Sequence[Verdict], not_run: Sequence[str]) -> None:
    """Show the gate's verdicts as a table, failures first."""
    rows = [
        {"Result": "passed" if check.passed else "FAILED", "Rule": check.rule, "Where": ", ".join(check.places)}
        for check in sorted(checks, key=lambda check: check.passed)
    ]
    rows += [{"Result": "not run", "Rule": rule, "Where": ""} for rule in not_run]
    summary = f"{sum(check.passed for check in checks)} of {len(checks)} checks passed."
    create_table_artifact(rows, key="gate", description=summary + (f" {len(not_run)} were not run." if not_run else ""))


def show_budget(run: Run) -> None:
    account = run.ledger.account(run.charge.dataset)
    delta = delta_for_totals(run.config.specification)

    def row(what: str, rho: Fraction, as_epsilon: bool = True) -> dict[str, str]:
        epsilon = f"{epsilon_of_rho(rho, delta):.4g}" if as_epsilon else ""
        return {"Budget": what, "rho": f"{float(rho):.6g}", f"epsilon at delta {float(delta):g}": epsilon}

    rows = [
        row("This release", run.config.specification.guarantee.rho),
        row(f'Spent on "{account.dataset}" in all', account.spent),
        row("Lifetime limit", account.limits[-1].rho),
        row("Left", account.left, as_epsilon=False),  # epsilons do not add, so the remainder has none
    ]
    summary = f"Spent rho {float(account.spent):.4g}, with {float(account.left):.4g} left."
    create_table_artifact(rows, key="budget", description=summary)


def show_report(workspace: Workspace, report: Path, digest: str = "") -> None:
    """Link to the report. `digest` is the hash of the release's manifest, which tells a retried run's reports apart."""
    link = share(workspace, report)
    about = f"The public report of release `{digest[:12]}`." if digest else "The link to the public report."
    create_link_artifact(link, "Open the report", key="report", description=about)
