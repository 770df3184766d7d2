"""What a run shows in the UI. Prefect stores all of it, so all of it is public.

Descriptions are Markdown, so text from users goes only into the cells of tables.
"""

from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path
from uuid import UUID

from prefect.artifacts import create_link_artifact, create_table_artifact
from prefect.client.orchestration import get_client
from prefect.client.schemas.actions import ArtifactCreate
from prefect.client.schemas.filters import ArtifactFilter
from prefect.runtime import flow_run

from tallyveil.outputs.layout import NOTE, REPORT
from tallyveil.privacy.accounting import epsilon_of_rho
from tallyveil.published.manifest import Verdict
from tallyveil.published.opening import Published
from tallyveil.runtime.workspace import Workspace
from tallyveil.service.pages import share, share_site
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
    withdraw("gate", "report")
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
    withdraw("budget")
    create_table_artifact(rows, key="budget", description=summary)


def show_report(workspace: Workspace, report: Path, about: str = "The public report.") -> None:
    create_link_artifact(share(workspace, report), "Open the report", key="report", description=about)


def show_published(workspace: Workspace, out: Path, earlier: Sequence[Path]) -> None:
    """Link to a release's pages, in place of its candidate's. The tick that started the run gets the links too."""
    digest = Published.open(out).digest
    links = {
        "site": share_site(workspace, out, digest, earlier),
        "report": share(workspace, out / REPORT),
        "quality note": share(workspace, out / NOTE),
    }
    withdraw("report")
    for name, link in links.items():
        about = f"The {name} of the published release `{digest[:12]}`."
        create_link_artifact(link, f"Open the {name}", key=name.replace(" ", "-"), description=about)
    if tick := flow_run.parent_flow_run_id:
        text, about = (
            "\n".join(f"- [Open the {name}]({link})" for name, link in links.items()),
            f"Published by `{flow_run.name}`.",
        )
        with get_client(sync_client=True) as client:
            client.create_artifact(
                ArtifactCreate(key="published", type="markdown", description=about, data=text, flow_run_id=tick)
            )


def withdraw(*keys: str, run: UUID | None = None) -> None:
    """Delete what an earlier step or attempt showed under these keys, so that all that a run shows is current."""
    shown = ArtifactFilter.model_validate({"flow_run_id": {"any_": [run or flow_run.id]}, "key": {"any_": keys}})
    with get_client(sync_client=True) as client:
        for artifact in client.read_artifacts(artifact_filter=shown):
            client.delete_artifact(artifact.id)
