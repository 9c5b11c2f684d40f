"""The HTTP API, and the checks that come before a request's body is read."""

import base64
import secrets
from contextlib import nullcontext, suppress
from importlib.metadata import version
from typing import Annotated, Any

from fastapi import FastAPI, File, Form, Request, UploadFile
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from poet.errors import PoetError
from poet.guard.constraints import MAX_CANDIDATES, Wishes
from poet.web.service import CaptionService, QueueFull, is_loopback

# Refusals that come before a request's body is read.


def _offered_token(authorization: str) -> bytes:
    """A program sends it as a bearer token, and a browser as the password of any user."""
    scheme, _, value = authorization.partition(" ")
    if scheme.lower() != "basic":
        return value.encode()
    with suppress(ValueError):
        return base64.b64decode(value).partition(b":")[2]
    return b""


class AuthMiddleware:
    def __init__(self, app: ASGIApp, service: CaptionService) -> None:
        self.app, self.service, self.limits = app, service, service.limits

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self.app(scope, receive, send)
        try:
            self._check(HTTPConnection(scope))
            with self.service.queue_slot() if scope["path"] == "/captions" else nullcontext():
                return await self.app(scope, self._counting(receive), send)
        except QueueFull as error:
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


# The HTTP API.


class Captions(BaseModel):
    caption: str = Field(description="The best one")
    candidates: list[str] = Field(description="All, the best first; fewer than asked if the model has no more")
    unused_aspects: list[str] = Field(description="Those that the model has not learned, or past its limit")
    unread_media: list[str] = Field(description="The files that gave no frame, each with the reason")
    note: str = Field(description="Says so if the model was trained on synthetic data")


class Refusal(BaseModel):
    detail: str


REFUSALS = {
    401: "The token is missing or wrong",
    413: "The upload is too large",
    422: "Bad input",
    503: "The queue is full",
}


def make_app(service: CaptionService) -> FastAPI:
    # FastAPI's own documentation pages would load their scripts from another host.
    app = FastAPI(title="Poet", version=version("poet-captioner"), docs_url=None, redoc_url=None)
    app.add_middleware(AuthMiddleware, service=service)

    @app.exception_handler(PoetError)
    def bad_input(_: Request, error: PoetError) -> JSONResponse:
        return JSONResponse({"detail": str(error)}, 422)

    @app.exception_handler(RequestValidationError)
    def bad_form(_: Request, error: RequestValidationError) -> JSONResponse:
        fault = error.errors()[0]
        reason = "upload the file itself; paths and URLs are not read" if "media" in fault["loc"] else fault["msg"]
        return JSONResponse({"detail": f"{fault['loc'][min(1, len(fault['loc']) - 1)]}: {reason}"}, 422)

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.post("/captions", responses={code: {"model": Refusal, "description": text} for code, text in REFUSALS.items()})
    async def captions(
        media: Annotated[list[UploadFile], File(description="One product's video, or its photos")],
        aspects: Annotated[str, Form(description="As in a catalogue: key:value|key:value")] = "",
        candidates: Annotated[int, Form(ge=1, le=MAX_CANDIDATES)] = 1,
        banned: Annotated[list[str], Form(description="Words that no caption may hold")] = [],  # noqa: B006
        allowed: Annotated[list[str], Form(description="Words to allow despite the Advertising Law's list")] = [],  # noqa: B006
        max_length: Annotated[int | None, Form(ge=1, description="In characters")] = None,
        guard: Annotated[bool, Form(description="Keep out what the aspects do not support")] = True,
    ) -> Captions:
        """Write descriptions for one product."""
        uploads = [(upload.filename or "", upload.file) for upload in media]
        request, result = await service.caption(
            uploads, aspects, Wishes(candidates, banned, max_length, guard, allowed)
        )
        return Captions(
            caption=result.captions[0],
            candidates=result.captions,
            unused_aspects=service.model.unused_aspects(request.aspects),
            unread_media=request.unread_media,
            note=service.model.note,
        )

    return app
