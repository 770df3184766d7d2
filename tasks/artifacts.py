"""What a run shows in the UI. Prefect stores all of it, so all of it is public.

Descriptions are Markdown, so text from users goes only into the cells of tables.
"""

from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path

from prefect.artifacts import create_link_artifact, create_table_artifact

from tallyveil.privacy.accounting import epsilon_of_rho
from tallyveil.service.reports import share
from tallyveil.steps.run import Run
from tallyveil.workspace import Workspace


def show_checks(checks: Sequence[tuple[str, bool]]) -> None:
    rows = [{"Result": "passed" if passed else "FAILED", "Rule": rule} for rule, passed in checks]
    passed = sum(passed for _, passed in checks)
    create_table_artifact(rows, key="gate", description=f"{passed} of {len(checks)} checks passed.")


def show_budget(run: Run) -> None:
    account, delta = run.ledger.account(run.charge.dataset), run.config.specification.guarantee.delta
    if not account.limits:
        return

    def row(what: str, rho: Fraction) -> dict[str, str]:
        epsilon = epsilon_of_rho(rho, delta) if rho and delta else None
        return {"Budget": what, "rho": f"{float(rho):.6g}", "epsilon": f"{epsilon:.4g}" if epsilon else ""}

    rows = [
        row("This release", run.charge.rho),
        row(f'Spent on "{account.dataset}" in all', account.spent),
        row("Lifetime limit", account.limits[-1].rho),
        row("Left", account.left) | {"epsilon": ""},  # epsilons do not add, so the remainder has none
    ]
    summary = f"Spent rho {float(account.spent):.6g}, with {float(account.left):.6g} left."
    create_table_artifact(rows, key="budget", description=f"{summary} Epsilon is at delta {float(delta):g}.")


def show_report(workspace: Workspace, report: Path) -> None:
    link = share(workspace, report)
    create_link_artifact(link, "Open the report", key="report", description=f"[Open the report]({link})")
