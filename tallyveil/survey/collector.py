"""The web server that hands out the form and receives reports. It keeps no address, time or header."""

import json
import logging
from collections.abc import Sequence
from typing import Annotated

import uvicorn
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import HTMLResponse
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from starlette.requests import ClientDisconnect

from tallyveil.survey.form import render_form
from tallyveil.survey.report_format import FORMAT_VERSION, ID_DIGITS
from tallyveil.survey.spec import Survey
from tallyveil.survey.store import CheckedReport, ReportStore

PAGE_HEADERS = {"Cache-Control": "no-store", "Content-Security-Policy": "frame-ancestors 'none'"}


class _Sent(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)
    question: str
    s: int
    b: int
    report_id: Annotated[str, Field(pattern=f"^[0-9a-f]{{{ID_DIGITS}}}$")]


class _Submission(BaseModel):
    """One respondent's reports."""

    model_config = ConfigDict(extra="forbid", strict=True)
    format_version: str
    fingerprint: str
    groups: dict[str, str] = {}
    reports: list[_Sent]


def collector_app(survey: Survey, store: ReportStore, origins: Sequence[str] = ()) -> FastAPI:
    """GET / is the form, and POST /reports takes a submission. Pages at `origins` may also submit."""
    page, limit = render_form(survey), size_limit(survey)
    app = FastAPI(openapi_url=None)
    if origins:
        # A browser names only the origin, so a page's whole address would match nothing.
        allowed = ["/".join(url.split("/")[:3]) for url in origins]
        app.add_middleware(CORSMiddleware, allow_origins=allowed, allow_methods=["POST"])

    @app.get("/")
    def form() -> HTMLResponse:
        return HTMLResponse(page, headers=PAGE_HEADERS)

    @app.post("/reports")
    async def receive(request: Request) -> Response:
        # A browser lets other sites post text or a form without asking, but not JSON.
        if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            raise HTTPException(415, "Send the submission as application/json.")
        reports = _checked(survey, await _body(request, limit))
        try:
            await run_in_threadpool(store.append, reports)
        except OSError as error:
            logging.getLogger(__name__).error("Reports cannot be stored: %s.", error.strerror)
            raise HTTPException(503, "The reports could not be stored. Send the same ones again later.") from None
        return Response(status_code=204)  # the same for a repeat, so that nobody can ask whether an id is held

    return app


def size_limit(survey: Survey) -> int:
    """The most bytes in a submission: room for the longest honest one, however its JSON is spaced."""
    names = [question.name for question in survey.questions]
    names += [
        g.name + max((*g.labels, *dict(g.renamed)), key=lambda label: len(json.dumps(label)), default="")
        for g in survey.groupings
    ]
    return 1024 + sum(256 + 2 * len(json.dumps(name)) for name in names)


def collector_server(app: FastAPI) -> uvicorn.Server:
    """A server with no access log. Start it with `run([listen(host, port)])`."""
    return uvicorn.Server(
        uvicorn.Config(app, access_log=False, log_level="error", proxy_headers=False, server_header=False, ws="none")
    )


async def _body(request: Request, limit: int) -> bytes:
    body = b""
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > limit:
                raise HTTPException(413, f"A submission has at most {limit} bytes.", {"Connection": "close"})
    except ClientDisconnect:
        raise HTTPException(400, "The submission was cut short. Send it again.") from None
    return body


def _checked(survey: Survey, body: bytes) -> list[CheckedReport]:
    """No refusal repeats what was sent: a faulty client might have sent a raw answer."""
    try:
        sent = _Submission.model_validate_json(body)
    except ValidationError:
        raise HTTPException(
            422,
            "Send only format_version, fingerprint, groups and reports, and in each report only question, "
            f"whole numbers s and b, and a report_id of {ID_DIGITS} lower-case hexadecimal digits.",
        ) from None
    if sent.format_version != FORMAT_VERSION or sent.fingerprint not in survey.fingerprints:
        raise HTTPException(409, "The reports are for another survey, or another version of this one.")
    allowed = {question.name: question.table.reports for question in survey.questions}
    if not all((report.s, report.b) in allowed.get(report.question, ()) for report in sent.reports):
        raise HTTPException(422, "A report has an unknown question, or an s and b that it cannot have.")
    wanted = 1 if survey.ask_one else len(allowed)
    questions, ids = {r.question for r in sent.reports}, {r.report_id for r in sent.reports}
    if not len(sent.reports) == len(questions) == len(ids) == wanted:
        raise HTTPException(422, f"Send {wanted} report(s), each with its own question and report_id.")
    chosen = [(sent.groups.get(grouping.name, ""), dict(grouping.renamed)) for grouping in survey.groupings]
    labels = tuple(renamed.get(label, label) for label, renamed in chosen)
    if len(sent.groups) != len(labels) or not all(
        label in grouping.labels for label, grouping in zip(labels, survey.groupings, strict=True)
    ):
        raise HTTPException(422, "Give each of the survey's groups one of its listed labels.")
    return [CheckedReport(r.question, r.s, r.b, r.report_id, labels) for r in sent.reports]
