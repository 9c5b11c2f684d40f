"""The checks that come before a request's body is read, and the headers that every reply gets."""

import base64
import secrets
from collections.abc import Collection
from contextlib import nullcontext, suppress

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from poet.web.service import TOO_LARGE, CaptionService, Limits, QueueFull, is_loopback

HEALTH_PATH = "/health"
WEBSOCKET_POLICY_VIOLATION = 1008
CONTENT_SECURITY_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "connect-src 'self'",
    "img-src 'self' blob: data:",
    "media-src 'self' blob:",
    "base-uri 'none'",
    "form-action 'self'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",  # so that no string can be parsed as HTML
)
SECURITY_HEADERS = {
    "Content-Security-Policy": "; ".join(CONTENT_SECURITY_POLICY),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "private, no-cache",  # or a browser would mix the modules of two releases
}


class AuthMiddleware:
    """Refuses a request that lacks the token, comes from another site or is too large, before its body is read."""

    def __init__(self, app: ASGIApp, limits: Limits) -> None:
        self.app = app
        self.limits = limits

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self.app(scope, receive, send)
            return
        try:
            self._check_headers(HTTPConnection(scope))
            await self.app(scope, self._limit_body(receive), send)
        except HTTPException as error:
            await _refuse(error, scope, receive, send)

    def _check_headers(self, request: HTTPConnection) -> None:
        if request.scope["path"] == HEALTH_PATH and request.scope.get("method") == "GET":
            return
        if self.limits.token:
            offered = _offered_token(request.headers.get("authorization", ""))
            if not secrets.compare_digest(offered, self.limits.token.encode()):
                ask_browser_for_it = {"WWW-Authenticate": 'Basic realm="Poet"'}
                raise HTTPException(401, "send the token: Authorization: Bearer TOKEN", ask_browser_for_it)
        elif not is_loopback(request.url.hostname or ""):  # a web page can point a name of its own at this machine
            raise HTTPException(403, "without POET_TOKEN, this server answers only to localhost")
        # A browser would add the token to a form that another site posts here.
        is_foreign = request.headers.get("sec-fetch-site") in ("cross-site", "same-site")
        if is_foreign and request.scope.get("method") != "GET":
            raise HTTPException(403, "this server takes no requests from other sites' pages")
        length = request.headers.get("content-length", "")
        if length.isdecimal():
            self._require_within_limit(int(length))

    def _limit_body(self, receive: Receive) -> Receive:
        """Count a body's bytes as they come, since it need not declare its length."""
        size = 0

        async def receive_and_count() -> Message:
            nonlocal size
            message = await receive()
            size += len(message.get("body", b""))
            self._require_within_limit(size)
            return message

        return receive_and_count

    def _require_within_limit(self, size: int) -> None:
        if size > self.limits.upload_bytes:
            raise HTTPException(413, TOO_LARGE.format(f"{self.limits.upload_bytes / 10**6:g}"))


class QueueMiddleware:
    """Holds a place in the service's queue for each request to some paths, or refuses it before its body is read."""

    def __init__(self, app: ASGIApp, service: CaptionService, paths: Collection[str]) -> None:
        self.app = app
        self.service = service
        self.paths = paths

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            with self.service.queue_slot() if scope.get("path") in self.paths else nullcontext():
                await self.app(scope, receive, send)
        except QueueFull as error:
            await _refuse(HTTPException(503, str(error), {"Retry-After": "1"}), scope, receive, send)


class SecurityHeadersMiddleware:
    """Adds the security headers to every reply that does not set them itself."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in SECURITY_HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        await self.app(scope, receive, send_with_headers)


def _offered_token(authorization: str) -> bytes:
    """A program sends the token as a bearer token, and a browser as the password of any user."""
    scheme, _, value = authorization.partition(" ")
    if scheme.lower() != "basic":
        return value.encode()
    with suppress(ValueError):
        return base64.b64decode(value).partition(b":")[2]
    return b""


async def _refuse(refusal: HTTPException, scope: Scope, receive: Receive, send: Send) -> None:
    if scope["type"] == "websocket":
        await send({"type": "websocket.close", "code": WEBSOCKET_POLICY_VIOLATION})
        return
    response = JSONResponse({"detail": refusal.detail}, refusal.status_code, refusal.headers)
    await response(scope, receive, send)
