"""The HTTP API."""

from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated, Any

from fastapi import FastAPI, File, Form, Request, UploadFile
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.middleware import Middleware
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from poet.errors import PoetError
from poet.guard.constraints import MAX_CANDIDATES, Wishes
from poet.inference import reply
from poet.inference.view import ExplanationView, thumbnail_uri
from poet.models.chat import ChatServerError
from poet.web.components import mount_components
from poet.web.middleware import HEALTH_PATH, AuthMiddleware, QueueMiddleware
from poet.web.service import MAX_FILES, CaptionService, Limits, ModelHandle

CAPTIONS_PATH = "/captions"
PREVIEW_PATH = "/preview"
REFUSALS = {
    401: "The token is missing or wrong",
    413: "The upload is too large",
    422: "Bad input",
    502: "The model's chat server does not answer",
    503: "The queue is full",
}


class Refusal(BaseModel):
    detail: str


class Captions(reply.Captions):
    """The best caption and all the candidates, with the version that wrote them."""

    version: str = Field(description="Of the model that wrote them")
    explanation: ExplanationView | None = Field(default=None, description="Only if `explain` is set")


class ServerInfo(BaseModel):
    version: str = Field(description="Of the model that answers now: models:/NAME/NUMBER, or as --model gave it")
    note: str
    max_upload_bytes: int
    max_files: int
    max_candidates: int


def make_app(current_model: Callable[[], ModelHandle], limits: Limits) -> FastAPI:
    """Return the application that `poet serve` runs: the API, and the page beside it."""
    service = CaptionService(current_model, limits)
    app = guarded_app(limits)
    # `add_middleware` would put it before the token's check.
    app.user_middleware.append(Middleware(QueueMiddleware, service, [CAPTIONS_PATH, PREVIEW_PATH]))
    _add_routes(app, service)
    mount_components(app, "product/index.html", lambda: _aspect_keys(current_model()))
    return app


def guarded_app(limits: Limits) -> FastAPI:
    """Return an application without routes, which demands the token, limits uploads and makes a PoetError a 422."""
    # FastAPI's own documentation pages would load their scripts from another host.
    app = FastAPI(title="Poet", version=version("poet-captioner"), docs_url=None, redoc_url=None)
    app.add_middleware(AuthMiddleware, limits=limits)
    _add_error_handlers(app)
    return app


def _add_routes(app: FastAPI, service: CaptionService) -> None:
    refusals: Any = {code: {"model": Refusal, "description": text} for code, text in REFUSALS.items()}

    @app.get(HEALTH_PATH)
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/info")
    async def info() -> ServerInfo:
        """Say which model answers, and within which limits."""
        model = service.current_model()
        return ServerInfo(
            version=model.version,
            note=model.captioner.note,
            max_upload_bytes=service.limits.upload_bytes,
            max_files=MAX_FILES,
            max_candidates=MAX_CANDIDATES,
        )

    @app.post(PREVIEW_PATH, include_in_schema=False)
    async def preview(media: UploadFile) -> dict[str, str | None]:
        """Check a file that a browser cannot show, such as an iPhone's photo, and return a frame of it."""
        uploads = [(media.filename or "", media.file)]
        request = await service.read(service.current_model(), uploads, "any:aspect", Wishes())
        return {"poster": thumbnail_uri(request.pictures[0]) if request.pictures else None}

    @app.post(CAPTIONS_PATH, responses=refusals, response_model_exclude_none=True)
    async def captions(
        media: Annotated[list[UploadFile], File(description="One product's video or photos, if it has any")] = [],  # noqa: B006
        aspects: Annotated[str, Form(description="As in a catalogue: key:value|key:value")] = "",
        candidates: Annotated[int, Form(ge=1, le=MAX_CANDIDATES)] = 1,
        banned: Annotated[list[str], Form(description="Words that no caption may hold")] = [],  # noqa: B006
        required: Annotated[list[str], Form(description="Keywords for every caption to hold")] = [],  # noqa: B006
        allowed: Annotated[list[str], Form(description="Words to allow despite the Advertising Law's list")] = [],  # noqa: B006
        max_length: Annotated[int | None, Form(ge=1, description="In characters")] = None,
        guard: Annotated[bool, Form(description="Keep out what the aspects do not support")] = True,
        explain: Annotated[bool, Form(description="Also return what lies behind each word")] = False,
    ) -> Captions:
        """Write descriptions for one product."""
        uploads = [(upload.filename or "", upload.file) for upload in media]
        wishes = Wishes(candidates, banned, max_length, guard, allowed, required=required)
        model = service.current_model()
        request, result = await service.caption(model, uploads, aspects, wishes)
        unused = model.captioner.unused_aspects(request.aspects)
        written = reply.Captions.of(request, result, unused, model.captioner.note)
        view = None
        if explain:
            view = await run_in_threadpool(ExplanationView.of, request, result, await model.explain(request, result))
        return Captions(**dict(written), version=model.version, explanation=view)


def _aspect_keys(model: ModelHandle) -> list[str]:
    from poet.inference.trained import TrainedCaptioner  # which needs torch, as `guarded_app` does not

    return model.captioner.tokenizer.aspect_keys if isinstance(model.captioner, TrainedCaptioner) else []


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
