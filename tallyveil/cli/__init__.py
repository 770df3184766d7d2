"""The command line. Commands import their libraries when they run, so that help comes at once."""

import atexit
import gc
import io
import os
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from tallyveil.cli import survey
from tallyveil.cli.confidential import evaluate, risk
from tallyveil.cli.export import export
from tallyveil.cli.import_pl import import_pl
from tallyveil.cli.init import init
from tallyveil.cli.plan import plan
from tallyveil.cli.query import query
from tallyveil.cli.release import check, reconcile, release, verify
from tallyveil.cli.serve import serve
from tallyveil.cli.synth import synth
from tallyveil.cli.terminal import errors
from tallyveil.cli.workspace import app as ledger
from tallyveil.cli.workspace import clean
from tallyveil.errors import InputRefused, TallyveilError
from tallyveil.runtime.caches import configure_matplotlib
from tallyveil.runtime.deferred import defer_unused
from tallyveil.runtime.workers import COLLECT_EVERY

app = typer.Typer(
    help="Publish detailed counts of people under differential privacy.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
COMMANDS = init, check, plan, release, serve, verify, query, reconcile, export, evaluate, risk, clean, synth, import_pl
for command in COMMANDS:
    app.command()(command)
app.add_typer(ledger, name="ledger")
app.add_typer(survey.app, name="survey")


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"tallyveil {version('tallyveil')}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    configure_matplotlib()


def main() -> None:
    gc.set_threshold(COLLECT_EVERY)
    defer_unused()
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")  # or its idle threads spin, and slow the other processes
    atexit.register(gc.freeze)  # or the exit spends a second on collecting the libraries' objects
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a label may be beyond the terminal's encoding
    try:
        app()
    except TallyveilError as error:
        if isinstance(error, InputRefused):
            errors.print(error.reasons())
        errors.print(f"Error: {error}", style="red")
        sys.exit(error.exit_status)
