"""The questionnaire: one page that perturbs in the browser and loads nothing."""

import base64
import hashlib
import math
import re
from collections.abc import Mapping
from functools import cache, partial
from importlib.resources import files

import jinja2
from markupsafe import Markup, escape

from tallyveil.errors import ConfigError
from tallyveil.report.wording import PLACEHOLDER
from tallyveil.survey.report_format import FORMAT_VERSION
from tallyveil.survey.schema import UNTITLED
from tallyveil.survey.spec import Grouping, Survey, digest

SCRIPTS = ("form_draw.js", "form_numbers.js", "form_saved.js", "form_fields.js", "form.js")
_SETTINGS = 'const survey = JSON.parse(document.getElementById("settings").textContent);'
_ADDRESS = re.compile(r"(https?://(?:[A-Za-z0-9.-]+|\[[0-9A-Fa-f:]+\])(?::\d+)?)(/[\w./~%-]*)?", re.ASCII)


def render_form(survey: Survey, collector: str | None = None) -> str:
    """The questionnaire's HTML. It sends to the collector at `collector`, or else to the one that served it."""
    require_labels(survey)
    origin, endpoint = "'self'", "reports"
    if collector is not None:
        address = _ADDRESS.fullmatch(collector)
        if address is None:
            raise ConfigError("--collector must be an address such as https://survey.example.org/health.")
        origin, endpoint = address[1], collector.rstrip("/") + "/reports"
    script, style = "\n".join(['"use strict";', _SETTINGS, *map(_source, SCRIPTS)]), _source("form.css")
    policy = (
        f"default-src 'none'; script-src {_hash(script)}; style-src {_hash(style)}; connect-src {origin}; "
        "img-src data:; form-action 'none'; base-uri 'none'"
    )
    texts = dict(survey.wording.texts)
    title = texts["untitled"] if survey.title == UNTITLED else survey.title
    settings = {
        "endpoint": endpoint,
        "formatVersion": FORMAT_VERSION,
        "fingerprint": survey.fingerprint,
        "fingerprints": survey.fingerprints,
        "design": survey.design,
        "sameAs": survey.same_as,
        "title": title,
        "language": survey.wording.language,
        "texts": texts,
        "totalEpsilon": float(survey.total_epsilon),
        "askOne": survey.ask_one,
        "groups": [
            {"name": grouping.name, "labels": grouping.labels, "texts": _label_texts(grouping)}
            for grouping in survey.groupings
        ],
        "questions": [
            {
                "name": question.name,
                "design": digest([survey.period, question.design])[:16],
                "wording": digest(question.wording)[:16],
                "unit": question.unit,
                "clip": question.clip,
                "low": question.low,
                "high": question.high,
                "reports": question.table.reports,
                "answers": question.table.answers,
                "noAnswer": question.table.no_answer,
            }
            for question in survey.questions
        ],
    }
    return _template().render(
        survey=survey,
        title=title,
        say=partial(_filled, texts),
        settings=settings,
        policy=policy,
        script=script,
        style=style,
        compulsory=any(question.compulsory for question in survey.questions),
        **_in_plain_numbers(float(survey.total_epsilon)),
    )


def require_labels(survey: Survey) -> None:
    """Groups are sent unperturbed, so a respondent picks from a list and cannot type something revealing."""
    for grouping in survey.groupings:
        if not grouping.labels:
            raise ConfigError(
                f"The form must offer the labels of {grouping.name}. List them under [groups]: "
                f'{grouping.name} = ["a", "b"].'
            )


def _label_texts(grouping: Grouping) -> list[tuple[str, str]]:
    """Each label that a saved report may bear, present or renamed, with the words that the form has for it."""
    texts = dict(zip(grouping.labels, grouping.label_texts, strict=True))
    return [*texts.items(), *((old, texts[new]) for old, new in grouping.renamed)]


def _filled(texts: Mapping[str, str], name: str, **values: float | str) -> Markup:
    """The text as HTML. The script rewrites each number in the survey's language."""

    def shown(placeholder: re.Match[str]) -> str:
        value = values[placeholder[1]]
        if isinstance(value, str):
            return f'<bdi dir="ltr">{escape(value)}</bdi>'
        return f'<data value="{value!r}">{value:.15g}</data>'

    return Markup(PLACEHOLDER.sub(shown, str(escape(texts[name]))))


def _in_plain_numbers(epsilon: float) -> dict[str, float | str]:
    """Epsilon, e^epsilon, and the most that an even guess can become. Rounding is up, so none flatters."""
    factor = math.exp(min(epsilon, 700))
    belief = math.ceil(1000 / (1 + 1 / factor)) / 10
    shown = f"10^{math.ceil(epsilon / math.log(10))}" if factor > 1e9 else math.ceil(factor * 10) / 10
    return {"epsilon": epsilon, "factor": shown, "belief": belief}


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    return environment.from_string(_source("form.html"))


def _source(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
