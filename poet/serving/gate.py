"""Refusals that come before a request's body is read."""

import base64
import secrets
from contextlib import nullcontext, suppress
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from poet.serving.desk import Busy, Desk
from poet.serving.limits import is_loopback


def _offered_token(authorization: str) -> bytes:
    """A program sends it as a bearer token, and a browser as the password of any user."""
    scheme, _, value = authorization.partition(" ")
    if scheme.lower() != "basic":
        return value.encode()
    with suppress(ValueError):
        return base64.b64decode(value).partition(b":")[2]
    return b""


class Gate:
    def __init__(self, app: ASGIApp, desk: Desk) -> None:
        self.app, self.desk, self.limits = app, desk, desk.limits

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self.app(scope, receive, send)
        try:
            self._check(HTTPConnection(scope))
            with self.desk.place_in_queue() if scope.get("method") == "POST" else nullcontext():
                return await self.app(scope, self._counting(receive), send)
        except Busy as error:
            refusal = HTTPException(503, str(error), {"Retry-After": "1"})
        except HTTPException as error:
            refusal = error
        if scope["type"] == "websocket":
            return await send({"type": "websocket.close", "code": 1008})
        return await JSONResponse({"detail": refusal.detail}, refusal.status_code, refusal.headers)(
            scope, receive, send
        )

    def _check(self, request: HTTPConnection) -> None:
        if request.scope["path"] == "/health" and request.scope.get("method") == "GET":
            return
        if token := self.limits.token:
            if not secrets.compare_digest(_offered_token(request.headers.get("authorization", "")), token.encode()):
                raise HTTPException(
                    401, "send the token: Authorization: Bearer TOKEN", {"WWW-Authenticate": 'Basic realm="Poet"'}
                )
        elif not is_loopback(request.url.hostname or ""):  # a web page can point a name of its own at this machine
            raise HTTPException(403, "without POET_TOKEN, this server answers only to localhost")
        if (length := request.headers.get("content-length", "")).isdecimal():
            self._require_within_limit(int(length))

    def _require_within_limit(self, size: int) -> None:
        if size > self.limits.upload_bytes:
            raise HTTPException(413, f"a request may have at most {self.limits.upload_bytes / 10**6:g} MB")

    def _counting(self, receive: Receive) -> Receive:
        """For a body that does not declare its length."""
        size = 0

        async def counted() -> Message:
            nonlocal size
            message: Any = await receive()
            self._require_within_limit(size := size + len(message.get("body", b"")))
            return message

        return counted
