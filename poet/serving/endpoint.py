"""The HTTP API."""

from importlib.metadata import version
from typing import Annotated

from fastapi import FastAPI, File, Form, Request, UploadFile
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from poet.errors import PoetError
from poet.serving.desk import Desk
from poet.serving.gate import Gate
from poet.text.rules import MAX_CANDIDATES, Wishes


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


def make_app(desk: Desk) -> FastAPI:
    # FastAPI's own documentation pages would load their scripts from another host.
    app = FastAPI(title="Poet", version=version("poet-captioner"), docs_url=None, redoc_url=None)
    app.add_middleware(Gate, desk=desk)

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
        order, answer = await desk.describe(uploads, aspects, Wishes(candidates, banned, max_length, guard, allowed))
        return Captions(
            caption=answer.captions[0],
            candidates=answer.captions,
            unused_aspects=desk.captioner.unused(order.aspects),
            unread_media=order.unread_media,
            note=desk.captioner.note,
        )

    return app
