"""`tallyveil ledger` and `clean`, which look after the workspace."""

from typing import Annotated

import typer
from rich.table import Column, Table
from rich.text import Text

from tallyveil.cli.terminal import console, say, tell
from tallyveil.errors import ConfigError
from tallyveil.runtime.workspace import Workspace

app = typer.Typer(help="List each data set's charges and what is left, or set its lifetime limit.")


@app.callback(invoke_without_command=True)
def show(
    context: typer.Context,
    delta: Annotated[float, typer.Option(min=1e-100, max=0.1, help="The delta at which to give epsilon.")] = 1e-10,
) -> None:
    if context.invoked_subcommand:
        return
    from tallyveil.privacy.accounting import epsilon_of_rho
    from tallyveil.privacy.ledger import Ledger
    from tallyveil.spec.schema import exact

    workspace = Workspace.open()
    accounts = Ledger(workspace.ledger).accounts()
    if not accounts:
        say(f"Nothing has been charged in the ledger {workspace.ledger}.")
    for account in accounts:
        events = [(change.at, f"limit: {change.reason}", change.rho) for change in account.limits]
        for charge in account.charges:
            period = f"period {charge.period}, " if charge.period else ""
            events.append((charge.at, f"charge: {period}revision {charge.revision}", charge.rho))
        columns = Column("When (UTC)", no_wrap=True), Column("What", overflow="fold"), Column("rho", justify="right")
        table = Table(*columns, box=None)
        for at, what, rho in sorted(events, key=lambda event: event[0]):
            table.add_row(at[:19].replace("T", " "), Text(what), f"{float(rho):.6g}")
        console.print(account.dataset, style="bold")
        console.print(table, soft_wrap=False)
        epsilon = epsilon_of_rho(account.spent, exact(delta))
        say(f" Spent: rho {float(account.spent):.6g}, which is epsilon {epsilon:.4g} at delta {delta:g}")
        say(f" Left: rho {float(account.left):.6g} of a lifetime limit of {float(account.limits[-1].rho):.6g}\n")


@app.command()
def limit(
    dataset: Annotated[str, typer.Argument(help="The data set's name.")],
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Who decided, and why. It is recorded.")],
    rho: Annotated[str | None, typer.Option(metavar="NUMBER", help="The new lifetime limit.")] = None,
    releases: Annotated[int | None, typer.Option(min=1, metavar="N", help="Or: N times the first charge.")] = None,
) -> None:
    """Set a data set's lifetime limit."""
    from tallyveil.privacy.ledger import Ledger, new_ledger_notice
    from tallyveil.spec.schema import exact

    if not dataset or dataset != dataset.strip():
        raise ConfigError("A data set's name is not blank, and has no space at either end. Give its `dataset`.")
    if (rho is None) == (releases is None) or not reason.strip():
        raise ConfigError("Give a --reason, and either --rho or --releases.")
    if reason.strip(" '\"<>").upper() == "TEXT":
        raise ConfigError('In place of TEXT, say who decided and why, as in: --reason "Board decision 12".')
    ledger = Ledger(Workspace.open().ledger)
    charges = ledger.account(dataset).charges
    if releases and not charges:
        raise ConfigError(f'"{dataset}" has no charge yet. Check the name, or give the limit as --rho.')
    try:
        amount = releases * charges[0].rho if releases else exact(rho)
    except ValueError:
        raise ConfigError("--rho must be a number, or a fraction such as 5/2.") from None
    if not ledger.accounts():
        tell(new_ledger_notice(ledger.path))
    ledger.set_limit(dataset, amount, reason)
    left = ledger.account(dataset).left
    say(f'The lifetime limit of "{dataset}" is now rho {float(amount):.6g}, with {float(left):.6g} left.')


def clean(dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would be removed.")] = False) -> None:
    """Remove finished runs' confidential cross-tabs. The ledger and the measurements stay."""
    from tallyveil.service import cleaning

    workspace, found = Workspace.open(), False
    for line in cleaning.clean(workspace, dry_run):
        found = True
        say(line)
    if not found:
        say(f"There are no cross-tabs in {workspace.home}.")
    for name in ("refusals", "errors"):
        if any(workspace.home.glob(f"{name}/*")):
            say(f"The notes in {workspace.home / name} may quote records. Delete them once they are read.")
