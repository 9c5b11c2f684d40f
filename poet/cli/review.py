"""`poet review`."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event, Thread
from typing import TYPE_CHECKING, Annotated

import typer

from poet.cli.captioning import Guard, Model
from poet.cli.options import (
    AllowHosts,
    Clips,
    Columns,
    DatasetName,
    Encoding,
    Port,
    TrustCode,
    allowed_hosts,
    dataset_from_options,
    resolve_dataset_name,
)
from poet.errors import PoetError
from poet.utils.processes import unwind_on_terminate
from poet.utils.storage import absolute, as_location
from poet.workspace.layout import Workspace

if TYPE_CHECKING:
    from poet.guard.constraints import Wishes
    from poet.review.session import ReviewSession
    from poet.settings import Dataset

MAX_QUEUE = 32  # the server has 40 threads
SECONDS_BETWEEN_LOGS = 600
SECONDS_TO_FINISH_REQUESTS = 3

commands = typer.Typer()

Words = Annotated[list[str] | None, typer.Option(metavar="WORDS", help="As for `poet caption`; repeatable.")]


@commands.command()
def review(
    catalog: Annotated[str | None, typer.Argument(help="Without one, drop it on the page.")] = None,
    model: Model = None,
    media: Clips = None,
    allow_host: AllowHosts = None,
    candidates: Annotated[int, typer.Option(help="Drafts to pick from, up to 10.")] = 3,
    ban: Words = None,
    require: Words = None,
    allow: Words = None,
    max_length: Annotated[int | None, typer.Option(help="The most characters in a draft.")] = None,
    guard: Guard = True,
    dataset: DatasetName = None,
    column: Columns = None,
    encoding: Encoding = None,
    host: Annotated[str, typer.Option(help="Beyond loopback, POET_TOKEN must be set.")] = "127.0.0.1",
    port: Port = 8000,
    max_upload: Annotated[float, typer.Option(min=0.001, help="Megabytes in one request.")] = 1000,
    max_queue: Annotated[int, typer.Option(min=1, max=MAX_QUEUE, help="Uploads and rewrites at once.")] = 16,
    trust_code: TrustCode = False,
) -> None:
    """Caption a catalogue in the background, and serve the page on which people accept and correct the drafts."""
    import uvicorn

    from poet.guard.constraints import Wishes
    from poet.web.review import make_review_app
    from poet.web.service import Limits
    from poet.workspace.services import require_free

    limits = Limits.for_host(host, max_upload, max_queue)
    require_free(port, "--port", host)
    wishes = Wishes(candidates, tuple(ban or ()), max_length, guard, tuple(allow or ()), required=tuple(require or ()))
    reading = dataset_from_options(column, clips=media, encoding=encoding, allow_hosts=allowed_hosts(allow_host))
    workspace = Workspace.find()
    name = _reviewed_dataset(workspace, dataset)

    unwind_on_terminate()
    with (
        suppress(KeyboardInterrupt),
        _logging_shares(workspace, name),
        open_session(workspace, name, catalog, reading, model, trust_code, wishes) as session,
        TemporaryDirectory(prefix="poet-videos-") as cache,
    ):
        app = make_review_app(session, limits, Path(cache))
        config = uvicorn.Config(
            app, host, port, log_level="error", timeout_graceful_shutdown=SECONDS_TO_FINISH_REQUESTS
        )
        listener = config.bind_socket()
        listener.listen()
        print(f"Page  http://{f'[{host}]' if ':' in host else host}:{port}")
        print("Stop with Ctrl-C.", flush=True)
        uvicorn.Server(config).run([listener])


def _reviewed_dataset(workspace: Workspace | None, dataset: str | None) -> str:
    """Return the data set that learns from the review, or "" outside a workspace."""
    if workspace is None and dataset is None:
        return ""
    workspace = workspace or Workspace.here()
    name = resolve_dataset_name(workspace, dataset)
    first = workspace.settings.datasets_sharing(name)[0]
    if name != first:
        raise PoetError(f"only a catalogue's first column can be reviewed; name it with --dataset {first}")
    return name


@contextmanager
def open_session(
    workspace: Workspace | None,
    dataset: str,
    catalog: str | None,
    reading: "Dataset",
    model: str | None,
    trust_code: bool,
    wishes: "Wishes",
) -> Iterator["ReviewSession"]:
    """Open the catalogue, the model and the database, and caption in the background for the length of the block."""
    from poet.catalog.local_media import with_local_media
    from poet.catalog.source import open_source
    from poet.inference.catalog_job import CaptionJob
    from poet.inference.loading import captioner_class, inspect_model
    from poet.review.checking import EditChecker
    from poet.review.database import open_database, review_folder
    from poet.review.drafting import Drafter
    from poet.review.session import ReviewSession
    from poet.tracking.resolve import Champion, resolve_model
    from poet.tracking.reviews import model_name
    from poet.utils.files import digest
    from poet.utils.storage import StagedPath

    learned = workspace.settings.datasets[dataset] if workspace else reading
    usual_columns = learned.columns if workspace and not model else {}
    with ExitStack() as stack:
        source = stack.enter_context(open_source(as_location(catalog), reading, usual_columns)) if catalog else None
        origin = absolute(catalog) if catalog else ""
        folder, options = stack.enter_context(
            resolve_model(model or (Champion(dataset) if dataset else None), trust_code)
        )
        about = inspect_model(folder)
        if about.source:
            captioner_class(folder, options)  # which refuses code that is not trusted
        name = model_name(folder, model)
        job = CaptionJob(StagedPath(folder), digest(name, repr(options)), options, wishes)
        session = ReviewSession(
            database=stack.enter_context(open_database(workspace, dataset)),
            drafter=stack.enter_context(Drafter(job, name)),
            check=EditChecker.for_model(folder, options.guard, wishes),
            uploads=review_folder(workspace) / "uploads",
            dataset=reading,
            usual_columns=usual_columns,
            source=with_local_media(source, reading.allow_hosts) if source else None,
            origin=workspace.portable(origin) if workspace else origin,
            note=about.note,
            column=reading.columns.get("description", learned.written_column),
        )
        session.start()
        yield session


@contextmanager
def _logging_shares(workspace: Workspace | None, dataset: str) -> Iterator[None]:
    """Log the shares to MLflow now and then during the block, and at its end."""
    from poet.tracking.reviews import log_reviews

    if workspace is None:
        yield
        return
    has_ended = Event()

    def log_until_the_end() -> None:
        while not has_ended.wait(SECONDS_BETWEEN_LOGS):
            log_reviews(workspace, dataset)

    Thread(target=log_until_the_end, daemon=True).start()
    try:
        yield
    finally:
        has_ended.set()
        log_reviews(workspace, dataset)
