"""`poet caption CATALOG`: one row out for each row in, on Ray when the catalogue is long, and resumable."""

import logging
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from tqdm import tqdm

from poet.batch.journal import journal_for
from poet.batch.output import write_output
from poet.batch.tasks import Outcome, Task, read_tasks
from poet.card import EXTRACTOR_FOLDER, Usage, is_pretrained, note_on
from poet.catalog.source import Source
from poet.cluster import cluster_address
from poet.errors import PoetError
from poet.files import digest, file_digest, folder_digest
from poet.parcels import Parcel
from poet.sheets import MAX_WORKBOOK_ROWS
from poet.text.rules import Wishes

ROWS_PER_TASK = 32
ROWS_WORTH_A_CLUSTER = 256  # for fewer, starting Ray takes longer than it saves

Done = Iterator[list[tuple[Task, Outcome]]]
log = logging.getLogger("poet")


def caption_catalog(source: Source, model: Path, usage: Usage, wishes: Wishes, out: Path) -> tuple[int, int]:
    """Gives the number of rows, and of those that failed."""
    for_workbook = out.suffix.lower() == ".xlsx"
    rows = dict(read_tasks(source, for_workbook))
    if not rows:
        raise PoetError(f"{source.file.name} has no rows below its header")
    if for_workbook and len(rows) > MAX_WORKBOOK_ROWS:
        raise PoetError(f"a workbook holds at most {MAX_WORKBOOK_ROWS:,} rows; write .csv, .jsonl or .parquet")
    note = note_on(model)
    for remark in filter(None, (note, source.unmatched_note())):
        log.warning(remark)
    tasks = [task for task in rows.values() if isinstance(task, Task)]
    identity = {
        "catalogue": digest(
            [(task.row, list(map(str, task.media)), task.aspects) for task in tasks],
            source.file.is_file() and file_digest(source.file),
        ),
        "model": folder_digest(model),
        "choice of options": repr((wishes, usage.search, usage.guard)),
    }
    with journal_for(out, identity) as journal:
        todo = [task for task in tasks if not journal.has(task)]
        if len(todo) < len(tasks):
            log.warning("Carrying on: %s rows were done before.", f"{len(tasks) - len(todo):,}")
        # Every worker would hold a copy of a pretrained model, which keeps all cores busy by itself.
        work = (
            _on_ray if cluster_address() or (len(todo) >= ROWS_WORTH_A_CLUSTER and not is_pretrained(model)) else _here
        )
        with tqdm(desc="captioning", total=len(rows), initial=len(rows) - len(todo), unit="row", disable=None) as bar:
            for done in work(todo, model, digest(identity["model"], repr(usage)), usage, wishes) if todo else ():
                journal.add(done)
                bar.update(len(done))
        outcomes = [journal.outcome(row.row) if isinstance(row, Task) else row for row in rows.values()]
        write_output(out, source.table, outcomes, wishes.candidates, note)
    if partly_read := sum(bool(outcome.unread_media) for outcome in outcomes):
        log.warning("%s rows were captioned without some of their files; see `unread_media`.", f"{partly_read:,}")
    return len(rows), sum(bool(outcome.error) for outcome in outcomes)


def _caption(tasks: list[Task], model: Parcel, identity: str, usage: Usage, wishes: Wishes) -> list[Outcome]:
    from poet.batch.working import caption_tasks  # a driver needs no torch

    return caption_tasks(tasks, model, identity, usage, wishes)


def _here(tasks: Iterable[Task], model: Path, identity: str, usage: Usage, wishes: Wishes) -> Done:
    waiting = iter(tasks)
    while some := list(islice(waiting, ROWS_PER_TASK)):
        yield list(zip(some, _caption(some, Parcel(model), identity, usage, wishes), strict=True))


def _on_ray(tasks: list[Task], model: Path, identity: str, usage: Usage, wishes: Wishes) -> Done:
    from poet.cluster.connection import ray_cluster
    from poet.cluster.shipping import ship_media, ship_model
    from poet.cluster.tasks import CRASHED, spread

    with ray_cluster() as cluster:
        jobs = (task._replace(media=[ship_media(file, cluster) for file in task.media]) for task in tasks)
        shipped = ship_model(model, model / EXTRACTOR_FOLDER, cluster)
        for some, outcomes in spread(
            _caption, jobs, len(tasks), ROWS_PER_TASK, cluster, shipped, identity, usage, wishes
        ):
            yield list(zip(some, outcomes or [Outcome([], CRASHED)], strict=True))
