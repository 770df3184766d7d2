"""What stands in front of Prefect's server: the public pages, the rules on who may ask, and retries.

A write that the server answers with 503, because SQLite is busy, is retried, as its UI would show an error.
A longer busy timeout cannot help: SQLite fails a deferred transaction at once if it has read and then finds another
writer. Retry libraries work in the client, which here is Prefect's own JavaScript.
"""

import asyncio
import base64
import hmac
import re
import secrets
import time
from concurrent.futures import BrokenExecutor
from dataclasses import dataclass, field

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, HTMLResponse, JSONResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tallyveil.errors import TallyveilError
from tallyveil.runtime.workspace import Workspace
from tallyveil.service.pages import ROUTE, shared

NOT_FOUND = "There is no such page."
# A page shares an origin with the UI, so it has no access to that origin's storage or API. Only a site runs scripts.
REPORT_POLICY, SITE_POLICY = "sandbox", "sandbox allow-scripts allow-downloads; connect-src 'none'"
PAUSE_SECONDS, PATIENCE_SECONDS = 0.2, 30


@dataclass(frozen=True)
class Front:
    """An ASGI application. `inner` gets every request that is not for a report, and checks the password itself."""

    inner: ASGIApp
    workspace: Workspace
    password: str
    _secret: bytes = field(default_factory=secrets.token_bytes)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (await self._handler(scope))(scope, receive, send)

    async def _handler(self, scope: Scope) -> ASGIApp:
        if scope["type"] != "http":
            return self.inner
        path, authorization = scope["path"], Headers(scope=scope).get("authorization", "")
        if path.startswith(f"{ROUTE}/"):
            return await run_in_threadpool(
                self._page, path.removeprefix(f"{ROUTE}/"), authorization, scope["query_string"]
            )
        if path.startswith("/api/") and authorization and not _knows(self.password, authorization):
            return JSONResponse({"exception_message": "Unauthorized"}, 401)  # Prefect crashes on one beyond ASCII
        if path.startswith("/api/collections/views/"):
            return PlainTextResponse(NOT_FOUND, 404)  # Prefect would fetch these from GitHub
        return self.inner

    def _page(self, name: str, authorization: str, query: bytes) -> Response:
        """A browser sends no password for a sandboxed page's scripts and styles. So the page has a key for them."""
        key = hmac.new(self._secret, name.partition("/")[0].encode(), "sha256").hexdigest().encode()
        has_key = name.endswith((".js", ".css")) and hmac.compare_digest(query, key)
        if not (has_key or _knows(self.password, authorization)):
            challenge = {"WWW-Authenticate": 'Basic realm="Tallyveil", charset="UTF-8"'}
            return PlainTextResponse("Give the service's password, with any user name.", 401, challenge)
        try:
            path = shared(self.workspace, name)
        except (TallyveilError, BrokenExecutor, OSError) as error:
            return PlainTextResponse(f"The site cannot be shown. {error}", 404)
        if not path:
            return PlainTextResponse(NOT_FOUND, 404)
        headers = {"Content-Security-Policy": REPORT_POLICY, "X-Content-Type-Options": "nosniff"}
        if path.name != "index.html":
            return FileResponse(path, headers=headers)
        page = re.sub(rb'(?<==")site\.(?:js|css)', rb"\g<0>?" + key, path.read_bytes())
        return HTMLResponse(
            page, headers=headers | {"Content-Security-Policy": SITE_POLICY, "Cache-Control": "no-store"}
        )


def _knows(password: str, authorization: str) -> bool:
    """Whether the Authorization header holds the password.

    Prefect's clients send the password alone, and a browser puts a user name before it.
    """
    try:
        given = base64.b64decode(authorization.removeprefix("Basic "), validate=True)
    except ValueError:
        return False
    return any(hmac.compare_digest(offered, password.encode()) for offered in (given, given.partition(b":")[2]))


@dataclass(frozen=True)
class Retrying:
    """An ASGI application that repeats a write which `inner` refused as busy, and so rolled back."""

    inner: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not _is_small_write(scope):
            return await self.inner(scope, receive, send)
        try:
            body = await Request(scope, receive).body()
        except ClientDisconnect:
            return
        deadline = time.monotonic() + PATIENCE_SECONDS
        while _is_busy(answer := await self._attempt(scope, body, receive)) and time.monotonic() < deadline:
            await asyncio.sleep(PAUSE_SECONDS)
        for message in answer:
            await send(message)

    async def _attempt(self, scope: Scope, body: bytes, receive: Receive) -> list[Message]:
        unread: list[Message] = [{"type": "http.request", "body": body}]
        answer: list[Message] = []

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        async def keep(message: Message) -> None:
            answer.append(message)

        try:
            await self.inner(dict(scope), replay, keep)
        except Exception:  # Starlette answers, and then raises the error again
            if not answer:
                raise
        return answer


def _is_small_write(scope: Scope) -> bool:
    """A form is small, and nothing large is held in memory for a caller who has not yet logged in."""
    length = Headers(scope=scope).get("content-length", "")
    return scope["method"] != "GET" and length.isdecimal() and int(length) < 2**16


def _is_busy(answer: list[Message]) -> bool:
    return bool(answer) and answer[0]["status"] == 503
