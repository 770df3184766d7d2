"""`tallyveil ledger`."""

from typing import Annotated

import typer

from tallyveil.errors import ConfigError

app = typer.Typer(help="Each data set's charges and lifetime limit.")


@app.command()
def limit(
    dataset: Annotated[str, typer.Argument(help="The data set's name.")],
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Who decided, and why. It is recorded.")],
    rho: Annotated[str | None, typer.Option(metavar="NUMBER", help="The new lifetime limit.")] = None,
    releases: Annotated[int | None, typer.Option(min=1, metavar="N", help="Or: N times the first charge.")] = None,
) -> None:
    """Set a data set's lifetime limit."""
    from tallyveil.cli.terminal import say
    from tallyveil.privacy.ledger import Ledger
    from tallyveil.spec.schema import exact
    from tallyveil.workspace import Workspace

    if (rho is None) == (releases is None) or not reason.strip():
        raise ConfigError("Give a --reason, and either --rho or --releases.")
    ledger = Ledger(Workspace.open().ledger)
    charges = ledger.account(dataset).charges
    if releases and not charges:
        raise ConfigError(f'"{dataset}" has no charge yet. Check the name, or give the limit as --rho.')
    try:
        amount = releases * charges[0].rho if releases else exact(rho)
    except ValueError:
        raise ConfigError("--rho must be a number, or a fraction such as 5/2.") from None
    ledger.set_limit(dataset, amount, reason)
    left = ledger.account(dataset).left
    say(f'The lifetime limit of "{dataset}" is now rho {float(amount):.6g}, with {float(left):.6g} left.')
