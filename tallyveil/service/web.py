"""What stands in front of Prefect's server: the reports, and the rules on who may ask."""

import base64
import hmac
from dataclasses import dataclass

from starlette.datastructures import Headers
from starlette.responses import FileResponse, JSONResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from tallyveil.runtime.workspace import Workspace
from tallyveil.service.reports import ROUTE, shared

NOT_FOUND = "There is no such page."
# A report shares an origin with the UI, so it is given no scripts and no access to that origin's storage.
REPORT_HEADERS = {"Content-Security-Policy": "sandbox", "X-Content-Type-Options": "nosniff"}


@dataclass(frozen=True)
class Front:
    """An ASGI application. `inner` gets every request that is not for a report, and checks the password itself."""

    inner: ASGIApp
    workspace: Workspace
    password: str

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._handler(scope)(scope, receive, send)

    def _handler(self, scope: Scope) -> ASGIApp:
        if scope["type"] != "http":
            return self.inner
        path, authorization = scope["path"], Headers(scope=scope).get("authorization", "")
        if path.startswith(f"{ROUTE}/"):
            return self._report(path.removeprefix(f"{ROUTE}/"), authorization)
        if path.startswith("/api/") and authorization and not _knows(self.password, authorization):
            return JSONResponse({"exception_message": "Unauthorized"}, 401)  # Prefect crashes on one beyond ASCII
        if path.startswith("/api/collections/views/"):
            return PlainTextResponse(NOT_FOUND, 404)  # Prefect would fetch these from GitHub
        return self.inner

    def _report(self, name: str, authorization: str) -> Response:
        if not _knows(self.password, authorization):
            challenge = {"WWW-Authenticate": 'Basic realm="Tallyveil", charset="UTF-8"'}
            return PlainTextResponse("Give the service's password, with any user name.", 401, challenge)
        path = shared(self.workspace, name)
        return FileResponse(path, headers=REPORT_HEADERS) if path else PlainTextResponse(NOT_FOUND, 404)


def _knows(password: str, authorization: str) -> bool:
    """Whether the Authorization header holds the password.

    Prefect's clients send the password alone, and a browser puts a user name before it.
    """
    try:
        given = base64.b64decode(authorization.removeprefix("Basic "), validate=True)
    except ValueError:
        return False
    return any(hmac.compare_digest(offered, password.encode()) for offered in (given, given.partition(b":")[2]))
