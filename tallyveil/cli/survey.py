"""`tallyveil survey`."""

import math
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tallyveil.cli.terminal import tell
from tallyveil.errors import ConfigError
from tallyveil.findings import Finding, Note
from tallyveil.runtime.atomic import atomic_file, require_new
from tallyveil.runtime.network import LOOPBACK, listen, url_of
from tallyveil.runtime.workspace import Workspace

if TYPE_CHECKING:
    from tallyveil.survey.spec import Survey

app = typer.Typer(help="Surveys in which each respondent perturbs their own answers.", no_args_is_help=True)

Config = Annotated[Path, typer.Argument(metavar="SURVEY", help="The survey's TOML file.")]
DEFAULT_MARGIN = 0.01  # of each question's range


@app.command()
def perturb(
    config: Config,
    answers: Annotated[Path, typer.Argument(metavar="ANSWERS", help="A row a respondent, a column a question.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="A new CSV file for the reports.")],
) -> None:
    """Turn a file of raw answers into reports. Each run costs every respondent epsilon again."""
    from tallyveil.survey.perturb_file import perturb_file
    from tallyveil.survey.spec import load_survey

    survey, workspace = load_survey(config), Workspace.open()
    with workspace.confidential(), workspace.scratch() as scratch:
        respondents = perturb_file(survey, answers, out, scratch=scratch, tell=tell)
    typer.echo(f"Wrote the reports of {respondents:,} respondents to {out}. {_cost(survey)}")


@app.command()
def form(
    config: Config,
    out: Annotated[Path, typer.Option(metavar="FILE", help="A new file for the page.")] = Path("form.html"),
    collector: Annotated[
        str | None, typer.Option(metavar="URL", help="The collector's address, if the page is hosted apart.")
    ] = None,
) -> None:
    """Write the questionnaire: one page that perturbs in the browser."""
    from tallyveil.survey.form import render_form
    from tallyveil.survey.spec import load_survey

    survey = load_survey(config)
    page = render_form(survey, collector)
    require_new(out)
    _note_english(survey)
    with atomic_file(out) as partial:
        partial.write_text(page, encoding="utf-8")
    typer.echo(f"Wrote {out}. {_cost(survey)} `tallyveil survey collect` receives its reports.")


@app.command()
def collect(
    config: Config,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The reports to add to.")] = Path("reports.csv"),
    host: Annotated[str, typer.Option(help="The address to listen on.")] = LOOPBACK,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
    allow_origin: Annotated[
        list[str] | None, typer.Option(metavar="URL", help="Another site that hosts the form. Repeatable.")
    ] = None,
) -> None:
    """Serve the questionnaire and store its reports, until interrupted."""
    from tallyveil.survey.collector import collector_app, collector_server
    from tallyveil.survey.form import require_labels
    from tallyveil.survey.spec import load_survey
    from tallyveil.survey.store import open_store

    survey = load_survey(config)
    require_labels(survey)
    scratch = Workspace.open().folder("scratch")
    with listen(host, port) as listener, open_store(survey, out, scratch=scratch, tell=tell) as store:
        server = collector_server(collector_app(survey, store, allow_origin or ()))
        address = url_of(host, listener.getsockname()[1]) + "/"
        typer.echo(f"The form is at {address} and reports go to {out}. {_cost(survey)} Stop with Ctrl+C.")
        _note_english(survey)
        with suppress(KeyboardInterrupt):
            server.run([listener])


@app.command()
def estimate(
    config: Config,
    reports: Annotated[Path, typer.Argument(metavar="REPORTS", help="From `perturb`, `collect` or any client.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder for the estimates and the report.")],
) -> None:
    """Estimate each question's mean, missing rate and sum, with confidence intervals."""
    from tallyveil.cli.connection import prefect_session
    from tallyveil.readers import exists
    from tallyveil.survey.spec import load_survey

    load_survey(config)  # refuse what is plainly wrong before the seconds that Prefect takes to start
    require_new(out)
    if not exists(reports):
        raise ConfigError(f"No file matches {reports}. Check the path.")
    with prefect_session() as session:
        from tallyveil.flows.survey import survey

        session.wait()
        survey(config.absolute(), reports.absolute(), out.absolute())


@app.command()
def plan(
    config: Config,
    margin: Annotated[
        list[str] | None,
        typer.Option(
            metavar="QUESTION=X",
            help="The wanted half-width of a mean's interval, in the answer's units. Repeatable. "
            "By default 1% of every question's range.",
        ),
    ] = None,
    pilot: Annotated[
        list[str] | None,
        typer.Option(metavar="EPSILON=RATE", help="A pilot's missing rate at one total epsilon. Give two or more."),
    ] = None,
    gap: Annotated[
        float, typer.Option(help="How far those who decline may differ from the rest, as a share of the range.")
    ] = 0.0,
) -> None:
    """Give the sample size for a wanted precision and, from a pilot, the best epsilon."""
    from tallyveil.survey.plan import best_option, epsilon_options, sample_sizes
    from tallyveil.survey.spec import load_survey

    survey = load_survey(config)
    margins = dict(_pair("--margin", text, "weight=0.5") for text in margin or ()) or {
        question.name: DEFAULT_MARGIN * (question.high - question.low) for question in survey.questions
    }
    if pilot:
        pairs = [_pair("--pilot", text, "2=0.3") for text in pilot]
        rates = {_number("--pilot", epsilon, "2=0.3"): rate for epsilon, rate in pairs}
        if len(rates) < len(pairs):
            raise ConfigError("--pilot gives one epsilon twice. Pool its missing rates into one.")
        options = epsilon_options(survey, margins, rates, gap)
        best = best_option(options)
        for option in options:
            if option is best or option.total_epsilon in rates:
                typer.echo(
                    f"total epsilon {option.total_epsilon:<5g} {option.missing_rate:>4.0%} missing  "
                    f"{_people(option.respondents):>24}{'  <- best' * (option is best)}"
                )
        if best is None:
            typer.echo("At every epsilon the bias from refusals exceeds the margin. Widen it, or lower --gap.")
            return
        needs, total = best.needs, best.total_epsilon
    else:
        needs, total = sample_sizes(survey, margins, gap), float(survey.total_epsilon)
    typer.echo(f"At a total epsilon of {total:g} and {100 * survey.confidence:g}% confidence:")
    for need in needs:
        question = need.question
        typer.echo(
            f"  {question.name} to within {need.margin:g}: {_people(need.respondents)} "
            f"({question.mechanism}, epsilon {float(question.epsilon):.4g}, "
            f"{question.outlook.missing_rate:.0%} missing)"
        )


def _cost(survey: "Survey") -> str:
    return f"A respondent's total epsilon is {float(survey.total_epsilon):.15g}."


def _note_english(survey: "Survey") -> None:
    if names := ", ".join(survey.wording.untranslated):
        text = f"Tallyveil has no texts in {survey.wording.language}, so these are in English. Give them under [texts]"
        tell(Finding(Note.untranslated_texts, f"{text}: {names}.", public=True))


def _people(respondents: float) -> str:
    return f"{respondents:,} respondents" if math.isfinite(respondents) else "no sample is enough"


def _pair(option: str, text: str, example: str) -> tuple[str, float]:
    name, sign, number = text.rpartition("=")
    if not sign:
        raise ConfigError(f"{option} {text} has no =. Write it as in {option} {example}.")
    return name, _number(option, number, example)


def _number(option: str, text: str, example: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise ConfigError(f"{option}: {text!r} is not a number. Write, say, {option} {example}.") from None
