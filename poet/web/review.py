"""The HTTP API and the page of `poet review`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath
from tempfile import TemporaryDirectory
from threading import BoundedSemaphore
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, FastAPI, Query, Request, UploadFile
from fastapi import Path as InPath
from fastapi.responses import FileResponse, JSONResponse, Response
from pydantic import BaseModel, Field, field_serializer

from poet.catalog.rows import MAX_ASPECTS, read_aspects
from poet.errors import MediaError
from poet.review import decisions, media
from poet.review.checking import Objection
from poet.review.database import DatabaseError
from poet.review.queue import HistoryEntry, NotFound, Product, Queue, View
from poet.review.session import Catalog, ReviewSession
from poet.text.aspects import Aspect
from poet.utils.files import decode_filename
from poet.web.api import guarded_app
from poet.web.components import mount_components
from poet.web.middleware import HEALTH_PATH
from poet.web.service import MAX_TEXT, Limits, QueueFull

MAX_PAGE = 200
PICTURE_SIZE = 900
THUMBNAIL_SIZE = 96
STATUS_OF_ERROR = {NotFound: 404, MediaError: 404, DatabaseError: 503, QueueFull: 503}
# So that the browser keeps the next product's picture, which the page loads ahead.
CACHED = {"Cache-Control": "private, max-age=600"}

Key = Annotated[int, InPath(ge=1, le=decisions.MAX_KEY)]
Search = Annotated[str, Query(max_length=decisions.MAX_SEARCH_LENGTH)]


class ProductReply(Product):
    """A product whose files have only their names, since their places are the server's own business."""

    @field_serializer("media")
    def _name_files(self, files: list[str]) -> list[dict[str, str]]:
        return [{"name": decode_filename(PurePath(file).name), "kind": media.kind_of(file)} for file in files]


class Overview(BaseModel):
    catalogs: list[Catalog]
    note: str
    identity: str


class Progress(BaseModel):
    counts: dict[str, int] = Field(description="For each view; `waiting` are not captioned yet")
    found: dict[str, int] = Field(description="The same, among the products that the search finds")
    error: str = Field(description="Why captioning has stopped, if it has")


class Edit(BaseModel):
    text: decisions.Text


class Rewrite(decisions.Change):
    aspects: str | list[Aspect] = Field(description="As in a catalogue, or as pairs", max_length=MAX_TEXT + MAX_ASPECTS)


class Count(BaseModel):
    count: int


def make_review_app(session: ReviewSession, limits: Limits, cache: Path) -> FastAPI:
    """Return the application that `poet review` runs. `cache` is a folder for videos that are on S3."""
    app = guarded_app(limits)
    _add_error_handlers(app)
    places = BoundedSemaphore(limits.queue)

    @contextmanager
    def queue_slot() -> Iterator[None]:
        """Long work holds one of the server's few threads, so the rest must stay free for decisions."""
        if not places.acquire(blocking=False):
            raise QueueFull
        try:
            yield
        finally:
            places.release()

    @app.get(HEALTH_PATH)
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/catalogs")
    def catalogs() -> Overview:
        return Overview(catalogs=session.catalogs(), note=session.note, identity=session.identity)

    @app.post("/catalogs")
    def drop(files: list[UploadFile]) -> Catalog:
        """Take in a catalogue, with any videos and photos that it names."""
        with queue_slot():
            return session.drop([(file.filename or "", file.file) for file in files])

    @app.post("/catalogs/{catalog}/products/{key}/rewrite")
    def rewrite(catalog: Key, key: Key, request: Rewrite) -> ProductReply:
        """Write the product's captions again, from corrected aspects."""
        aspects = read_aspects({"aspects": request.aspects})
        with queue_slot():
            return _reply(session.drafter.write_again(session.queue(catalog), key, request, aspects))

    for router in (_queue_routes(session), _file_routes(session, cache)):
        app.include_router(router, prefix="/catalogs/{catalog}")
    mount_components(app, "review/index.html")
    return app


def _queue_routes(session: ReviewSession) -> APIRouter:
    router = APIRouter()
    queue_in_path = Depends(session.queue)

    @router.get("/progress")
    def progress(search: Search = "", queue: Queue = queue_in_path) -> Progress:
        counts = queue.counts()
        return Progress(counts=counts, found=queue.counts(search) if search else counts, error=session.drafter.error)

    @router.get("/products")
    def products(
        view: View = "pending",
        search: Search = "",
        after: Annotated[int, Query(ge=0, le=decisions.MAX_KEY, description="The last page's last key")] = 0,
        confidence: Annotated[float, Query(ge=0, le=1, description="And that product's confidence")] = 0,
        limit: Annotated[int, Query(ge=1, le=MAX_PAGE)] = 50,
        queue: Queue = queue_in_path,
    ) -> list[ProductReply]:
        """Return a page of the queue, the least sure first."""
        return list(map(_reply, queue.page(view, search, (confidence, after) if after else None, limit)))

    @router.get("/products/{key}")
    def product(key: Key, queue: Queue = queue_in_path) -> ProductReply:
        return _reply(queue.product(key))

    @router.get("/products/{key}/history")
    def history(key: Key, queue: Queue = queue_in_path) -> list[HistoryEntry]:
        return queue.history(key)

    @router.post("/products/{key}/decisions")
    def decide(key: Key, decision: decisions.Decision, queue: Queue = queue_in_path) -> ProductReply:
        """Record a decision. It is safe to send again. The reply is 409 if someone else changed the product first."""
        return _reply(decisions.decide(queue, key, decision))

    @router.post("/products/{key}/check")
    def check(key: Key, edit: Edit, queue: Queue = queue_in_path) -> list[Objection]:
        """Return what the guard objects to in a text. It can be accepted all the same."""
        return session.check(edit.text, queue.product(key).aspects)

    @router.post("/accept-unflagged")
    def accept_unflagged(request: decisions.AcceptUnflagged, queue: Queue = queue_in_path) -> Count:
        return Count(count=decisions.accept_unflagged(queue, request))

    @router.post("/undo-all")
    def undo_all(request: decisions.UndoAll, queue: Queue = queue_in_path) -> Count:
        return Count(count=decisions.undo_all(queue, request))

    return router


def _file_routes(session: ReviewSession, cache: Path) -> APIRouter:
    router = APIRouter()

    def location(catalog: Key, key: Key, number: int) -> str:
        files = session.queue(catalog).product(key).media
        if number not in range(len(files)):
            raise NotFound("the product has no such file")
        return files[number]

    @router.get("/products/{key}/media/{number}/picture")
    def picture(file: Annotated[str, Depends(location)], thumbnail: bool = False) -> Response:
        jpeg = media.preview(file, THUMBNAIL_SIZE if thumbnail else PICTURE_SIZE)
        return Response(jpeg, media_type="image/jpeg", headers=CACHED)

    @router.get("/products/{key}/media/{number}/video")
    def video(file: Annotated[str, Depends(location)]) -> FileResponse:
        return FileResponse(media.video_file(file, cache), headers=CACHED)

    @router.get("/accepted.{suffix}")
    def sheet(catalog: Key, suffix: Literal["xlsx", "csv", "jsonl"]) -> Response:
        with TemporaryDirectory() as scratch:
            out = Path(scratch, f"accepted.{suffix}")
            session.write_sheet(catalog, out)
            return _attachment(out)

    @router.get("/import-file")
    def import_file(catalog: Key) -> Response:
        with TemporaryDirectory() as scratch:
            return _attachment(session.write_import_file(catalog, Path(scratch)))

    return router


def _add_error_handlers(app: FastAPI) -> None:
    def refuse(_: Request, error: Exception) -> JSONResponse:
        status = next(status for kind, status in STATUS_OF_ERROR.items() if isinstance(error, kind))
        return JSONResponse({"detail": decode_filename(str(error))}, status)

    for kind in STATUS_OF_ERROR:
        app.add_exception_handler(kind, refuse)

    @app.exception_handler(decisions.Conflict)
    def conflict(_: Request, error: decisions.Conflict) -> JSONResponse:
        return JSONResponse({"detail": str(error), "product": _reply(error.product).model_dump(mode="json")}, 409)


def _reply(product: Product) -> ProductReply:
    return ProductReply.model_construct(**dict(product))


def _attachment(file: Path) -> Response:
    headers = {"Content-Disposition": f'attachment; filename="{file.name}"'}
    return Response(file.read_bytes(), media_type="application/octet-stream", headers=headers)
