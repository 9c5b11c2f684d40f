"""`poet caption CATALOG`: one row out for each row in. A job that was stopped carries on."""

import io
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import count, takewhile
from pathlib import Path

from PIL import Image

from poet.catalog.source import CatalogSource
from poet.catalog.writers import MAX_WORKBOOK_ROWS, THUMBNAIL_SIZE
from poet.errors import MediaError, PoetError
from poet.guard.constraints import Wishes
from poet.inference.captioner import NOTHING_LEFT, STYLE_IGNORED, Captioner, CaptionRequest, LoadOptions
from poet.inference.catalog_io import MAX_THUMBNAILS, RowResult, RowTask, open_journal, read_rows, write_output
from poet.inference.job_summary import JobSummary
from poet.inference.loading import captioner_class, inspect_model, load_captioner
from poet.utils.batches import batched
from poet.utils.files import digest, file_digest, folder_digest
from poet.utils.progress import progress
from poet.utils.storage import StagedPath

ROWS_PER_TASK = 32

log = logging.getLogger("poet")
_loaded: dict[str, Captioner] = {}  # the models of the last job that this process worked on, by their identity


@dataclass(frozen=True)
class CaptionJob:
    """What any process needs to caption a catalogue's rows."""

    model: StagedPath
    identity: str  # of the model's files and the options
    options: LoadOptions
    wishes: Wishes
    further: Mapping[str, "CaptionJob"] = field(default_factory=dict)  # for the columns after the first, by name

    def staged(self, stage: Callable[[Path], StagedPath]) -> "CaptionJob":
        """Return the job with every model put where workers can read it."""
        further = {column: job.staged(stage) for column, job in self.further.items()}
        return replace(self, model=stage(self.model.path), further=further)


FinishedRows = Iterator[list[tuple[RowTask, RowResult]]]
Runner = Callable[[list[RowTask], CaptionJob], FinishedRows]


def run_here(tasks: list[RowTask], job: CaptionJob) -> FinishedRows:
    """Caption the rows in this process, a batch at a time."""
    _load_once(job)
    try:
        for batch in batched(tasks, ROWS_PER_TASK):
            yield list(zip(batch, caption_rows(batch, job), strict=True))
    finally:
        for usage in filter(None, [captioner.take_usage() for captioner in _loaded.values()]):
            log.warning(usage)


def caption_catalog(
    source: CatalogSource,
    model: Path,
    options: LoadOptions,
    wishes: Wishes,
    out: Path,
    run: Runner = run_here,
    further: Mapping[str, tuple[Path, LoadOptions]] | None = None,
) -> JobSummary:
    """Write the catalogue to `out` with a caption in each row. `further` has the model of each further column.

    If every row fails, the file gets another name, so that the same job can be tried again.
    """
    further_jobs = {column: _column_job(*loaded, wishes) for column, loaded in (further or {}).items()}
    rows = _checked_rows(source, for_workbook=out.suffix.lower() == ".xlsx")
    tasks = [row for row in rows if isinstance(row, RowTask)]
    note = inspect_model(model).note
    for remark in filter(None, [note, source.unmatched_note()]):
        log.warning(remark)
    if wishes.style and not captioner_class(model, options).takes_instructions:
        log.warning(STYLE_IGNORED)

    identity = {
        "catalogue": _catalog_digest(source, tasks),
        "model": folder_digest(model),
        "choice of options": repr((wishes, options.search, options.guard)),
    }
    job = CaptionJob(StagedPath(model), digest(identity["model"], repr(options)), options, wishes, further_jobs)
    if further_jobs:
        identity["model"] = digest(identity["model"], [(name, own.identity) for name, own in further_jobs.items()])
    with open_journal(out, identity) as journal:
        todo = [task for task in tasks if not journal.has(task)]
        if len(todo) < len(tasks):
            log.warning("Carrying on: %s rows were done before.", f"{len(tasks) - len(todo):,}")
        with progress("captioning", "row", len(rows), done=len(rows) - len(todo)) as bar:
            for finished in run(todo, job) if todo else ():
                journal.add(finished)
                bar.update(len(finished))
        results = [journal.result(row.row) if isinstance(row, RowTask) else row for row in rows]
        if all(result.error for result in results):
            out = _name_for_failures(out)
        write_output(out, source.table, results, wishes.candidates, note, list(further_jobs))

    if partly_read := sum(bool(result.unread_media) for result in results):
        log.warning("%s rows were captioned without some of their files; see `unread_media`.", f"{partly_read:,}")
    if len(rows) > MAX_THUMBNAILS and any(result.thumbnail for result in results):
        log.warning("Only the first %s rows have a thumbnail.", f"{MAX_THUMBNAILS:,}")
    return JobSummary.of(str(out), source.table, results)


def caption_rows(tasks: Sequence[RowTask], job: CaptionJob) -> list[RowResult]:
    """Caption one batch of rows. A row whose media cannot be read gets an error, and stops no other."""
    import torch  # a driver that hands all rows to workers never needs it

    threads = torch.get_num_threads()
    captioner = _load_once(job)
    requests = _read_requests(captioner, tasks, job, threads)
    if not job.further:
        return _caption_requests(captioner, tasks, requests)

    from poet.inference.columns import reads_alike, with_features

    extracted = iter(with_features(captioner, [one for one in requests if isinstance(one, CaptionRequest)]))
    requests = [next(extracted) if isinstance(request, CaptionRequest) else request for request in requests]
    results = _caption_requests(captioner, tasks, requests)
    tasks = [task._replace(wants_thumbnail=False) for task in tasks]
    for column, column_job in job.further.items():
        other = _loaded[column_job.identity]
        own_requests = requests if reads_alike(captioner, other) else _read_requests(other, tasks, job, threads)
        written = _caption_requests(other, tasks, own_requests)
        results = [result.with_column(column, own) for result, own in zip(results, written, strict=True)]
    return results


def _read_requests(
    captioner: Captioner, tasks: Sequence[RowTask], job: CaptionJob, threads: int
) -> list[CaptionRequest | MediaError]:
    def read(task: RowTask) -> CaptionRequest | MediaError:
        try:
            return captioner.read_request(task.media, task.aspects, job.wishes)
        except MediaError as error:
            return error

    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(read, tasks))


def _caption_requests(
    captioner: Captioner, tasks: Sequence[RowTask], requests: Sequence[CaptionRequest | MediaError]
) -> list[RowResult]:
    readable = [request for request in requests if isinstance(request, CaptionRequest)]
    generated = iter(captioner.caption_batch(readable))

    results = []
    for task, request in zip(tasks, requests, strict=True):
        if isinstance(request, MediaError):
            results.append(RowResult([], str(request)))
            continue
        result = next(generated)
        captions = list(result.checked)
        error = "" if captions else result.error or NOTHING_LEFT
        unused_aspects = captioner.unused_aspects(request.aspects)
        thumbnail = _thumbnail(request, len(task.media)) if task.wants_thumbnail and request.pictures else b""
        unread = [*task.dead_links, *request.unread_media]
        results.append(RowResult(captions, error, unused_aspects, unread, thumbnail))
    return results


def _thumbnail(request: CaptionRequest, file_count: int) -> bytes:
    """Return the first photo, or a middle frame of the video, as a small JPEG."""
    pictures = request.pictures
    chosen = pictures[0]
    has_video = len(pictures) > file_count - len(request.unread_media)
    if has_video:  # a picture does not name its file, but a video's frames follow each other and have one size
        first_frames = list(takewhile(lambda picture: picture.shape == pictures[0].shape, pictures))
        chosen = first_frames[len(first_frames) // 2]
    image = Image.fromarray(chosen)
    image.thumbnail((THUMBNAIL_SIZE, THUMBNAIL_SIZE))
    content = io.BytesIO()
    image.save(content, "JPEG")
    return content.getvalue()


def _load_once(job: CaptionJob) -> Captioner:
    """Load all of a job's models, and return the first column's. Only that one is sure to need its backbone."""
    jobs = {own.identity: own for own in (job, *job.further.values())}
    if jobs.keys() != _loaded.keys():
        _loaded.clear()
        captioners = {identity: load_captioner(own.model.unpack(), own.options) for identity, own in jobs.items()}
        captioners[job.identity].warm_up()
        _loaded.update(captioners)
    return _loaded[job.identity]


def _column_job(model: Path, options: LoadOptions, wishes: Wishes) -> CaptionJob:
    return CaptionJob(StagedPath(model), digest(folder_digest(model), repr(options)), options, wishes)


def _name_for_failures(out: Path) -> Path:
    """Return the first of OUT-failed-1, OUT-failed-2 and so on that is free."""
    paths = (out.with_stem(f"{out.stem}-failed-{number}") for number in count(1))
    return next(path for path in paths if not (path.exists() or path.is_symlink()))


def _checked_rows(source: CatalogSource, for_workbook: bool) -> list[RowTask | RowResult]:
    rows = list(read_rows(source, for_workbook))
    if not rows:
        raise PoetError(f"{source.file.name} has no rows below its header")
    if for_workbook and len(rows) > MAX_WORKBOOK_ROWS:
        raise PoetError(f"a workbook holds at most {MAX_WORKBOOK_ROWS:,} rows; write .csv, .jsonl or .parquet")
    return rows


def _catalog_digest(source: CatalogSource, tasks: Sequence[RowTask]) -> str:
    # A link that has changed or come back since is no other catalogue: its row's stamp has it captioned again.
    linked = {copy.file for copy in (source.find_media.copies or {}).values()}
    contents = [
        (task.row, [file for file in map(str, task.media) if file not in linked], task.aspects) for task in tasks
    ]
    return digest(contents, source.file.is_file() and file_digest(source.file))
