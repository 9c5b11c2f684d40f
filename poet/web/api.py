"""The HTTP API, and the checks that come before a request's body is read."""

import base64
import secrets
from contextlib import nullcontext, suppress
from importlib.metadata import version
from typing import Annotated, Any

from fastapi import FastAPI, File, Form, Request, UploadFile
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from poet.errors import PoetError
from poet.guard.constraints import MAX_CANDIDATES, Wishes
from poet.inference.reply import Captions
from poet.models.chat import ChatServerError
from poet.web.service import CaptionService, Limits, ModelHandle, QueueFull, is_loopback

CAPTIONS_PATH = "/captions"
HEALTH_PATH = "/health"
WEBSOCKET_POLICY_VIOLATION = 1008
REFUSALS = {
    401: "The token is missing or wrong",
    413: "The upload is too large",
    422: "Bad input",
    502: "The model's chat server does not answer",
    503: "The queue is full",
}


class Refusal(BaseModel):
    detail: str


def make_app(model: ModelHandle, limits: Limits) -> FastAPI:
    """Return the application that `poet serve` runs: the API, and the page beside it."""
    from poet.web.page import add_page  # NiceGUI is slow to import, and only the serving process needs it

    service = CaptionService(model, limits)
    # FastAPI's own documentation pages would load their scripts from another host.
    app = FastAPI(title="Poet", version=version("poet-captioner"), docs_url=None, redoc_url=None)
    app.add_middleware(AuthMiddleware, service=service)
    _add_error_handlers(app)
    _add_routes(app, service)
    add_page(app, service)
    return app


def _add_routes(app: FastAPI, service: CaptionService) -> None:
    refusals: Any = {code: {"model": Refusal, "description": text} for code, text in REFUSALS.items()}

    @app.get(HEALTH_PATH)
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.post(CAPTIONS_PATH, responses=refusals)
    async def captions(
        media: Annotated[list[UploadFile], File(description="One product's video or photos, if it has any")] = [],  # noqa: B006
        aspects: Annotated[str, Form(description="As in a catalogue: key:value|key:value")] = "",
        candidates: Annotated[int, Form(ge=1, le=MAX_CANDIDATES)] = 1,
        banned: Annotated[list[str], Form(description="Words that no caption may hold")] = [],  # noqa: B006
        required: Annotated[list[str], Form(description="Keywords for every caption to hold")] = [],  # noqa: B006
        allowed: Annotated[list[str], Form(description="Words to allow despite the Advertising Law's list")] = [],  # noqa: B006
        max_length: Annotated[int | None, Form(ge=1, description="In characters")] = None,
        guard: Annotated[bool, Form(description="Keep out what the aspects do not support")] = True,
    ) -> Captions:
        """Write descriptions for one product."""
        uploads = [(upload.filename or "", upload.file) for upload in media]
        wishes = Wishes(candidates, banned, max_length, guard, allowed, required=required)
        request, result = await service.caption(uploads, aspects, wishes)
        return Captions.of(request, result, service.model.unused_aspects(request.aspects), service.model.note)


def _add_error_handlers(app: FastAPI) -> None:
    @app.exception_handler(PoetError)
    def bad_input(_: Request, error: PoetError) -> JSONResponse:
        return JSONResponse({"detail": str(error)}, 502 if isinstance(error, ChatServerError) else 422)

    @app.exception_handler(RequestValidationError)
    def bad_form(_: Request, error: RequestValidationError) -> JSONResponse:
        fault = error.errors()[0]
        field = fault["loc"][:2][-1]  # the location is ("body", FIELD, ...), or only ("body",)
        reason = "upload the file itself; paths and URLs are not read" if field == "media" else fault["msg"]
        return JSONResponse({"detail": f"{field}: {reason}"}, 422)


class AuthMiddleware:
    """Refuses a request that lacks the token, is too large or finds the queue full, before its body is read."""

    def __init__(self, app: ASGIApp, service: CaptionService) -> None:
        self.app = app
        self.limits = service.limits
        self.service = service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self.app(scope, receive, send)
            return
        try:
            self._check_headers(HTTPConnection(scope))
            with self.service.queue_slot() if scope["path"] == CAPTIONS_PATH else nullcontext():
                await self.app(scope, self._limit_body(receive), send)
        except QueueFull as error:
            await _refuse(HTTPException(503, str(error), {"Retry-After": "1"}), scope, receive, send)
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
            raise HTTPException(413, f"a request may have at most {self.limits.upload_bytes / 10**6:g} MB")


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
