"""Captions the queues in the background. The database is its journal, so it carries on after any stop."""

import logging
import multiprocessing
import os
import signal
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor, Executor, ProcessPoolExecutor
from threading import Event, Lock, Thread
from typing import Any, Self

from sqlalchemy import select

from poet.errors import PoetError
from poet.inference.catalog_io import RowResult, RowTask
from poet.inference.catalog_job import CaptionJob, caption_rows
from poet.review.decisions import Change, Columns, replace_draft
from poet.review.queue import Product, Queue
from poet.review.schema import UNDECIDED, products
from poet.text.aspects import Aspect
from poet.utils.batches import batched
from poet.utils.files import decode_filename, digest
from poet.utils.storage import as_location

BATCH_SIZE = 8  # a reviewer who writes again waits for one batch
SECONDS_TO_RETRY = 30
CRASHED = "the process that read this product's media crashed"

log = logging.getLogger("poet")


def model_process() -> Executor:
    """Return a process for the model. In the server's own, a beam search would hold up every request."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), initializer=_follow_parent)


class Drafter:
    """Writes a draft for each undecided product that this job has not captioned. It works inside a `with` block."""

    def __init__(self, job: CaptionJob, model: str) -> None:
        self.job = job
        self.model = model  # the name under which decisions are counted
        self.error = ""  # why captioning has stopped, until it is tried again
        self._identity = digest(job.identity, repr(job.wishes))
        self._executor = model_process()
        self._restarting = Lock()
        self._queues: dict[int, Queue] = {}
        self._has_work = Event()
        self._is_stopped = False

    def __enter__(self) -> Self:
        Thread(target=self._run, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._is_stopped = True
        self._has_work.set()
        self._executor.shutdown(wait=False, cancel_futures=True)
        for process in multiprocessing.active_children():  # or the server would wait for a whole batch
            process.terminate()

    def add(self, queue: Queue) -> None:
        """Caption a queue, ahead of those that were added before it."""
        self._queues = {queue.catalog: queue} | self._queues
        self._has_work.set()

    def write_again(self, queue: Queue, key: int, change: Change, aspects: list[Aspect]) -> Product:
        """Caption a product from corrected aspects. Raises Conflict, or PoetError if no caption comes of them."""
        (result,) = self._caption([_task(queue.product(key), aspects)])
        if result.error:
            raise PoetError(decode_filename(result.error))
        return replace_draft(queue, key, change, {**self._columns(result), "corrected_aspects": aspects})

    def _run(self) -> None:
        while True:
            self._has_work.wait(SECONDS_TO_RETRY if self.error else None)
            self._has_work.clear()
            if self._is_stopped:
                return
            try:
                self._draft_queues()
                self.error = ""
            except Exception as error:  # reviewing goes on, and the page says why no more drafts come
                if not self._is_stopped and str(error) != self.error:
                    log.warning("Captioning has stopped: %s", error, exc_info=not isinstance(error, PoetError))
                self.error = str(error)

    def _draft_queues(self) -> None:
        """Go through every queue once, unless another is added meanwhile."""
        for queue in self._queues.values():
            query = queue.select(products.c.key).where(*self._needs_draft())
            with queue.database.reading() as connection:
                keys = connection.scalars(query.order_by(products.c.confidence.is_not(None), products.c.key)).all()
            for batch in batched(keys, BATCH_SIZE):
                if self._has_work.is_set():
                    return
                self._draft(queue, batch)
                self.error = ""

    def _needs_draft(self) -> list[Any]:
        return [products.c.status.in_(UNDECIDED), products.c.job != self._identity]

    def _draft(self, queue: Queue, keys: Sequence[int]) -> None:
        with queue.database.reading() as connection:
            rows = connection.execute(select(products).where(products.c.key.in_(keys), *self._needs_draft())).all()
        readable = [Product.of(row) for row in rows if not row.fault]
        written = iter(self._caption([_task(product, product.aspects) for product in readable]))

        with queue.database.writing() as connection:
            for row in rows:
                result = RowResult([], row.fault) if row.fault else next(written)
                # A reviewer may have been quicker than the model.
                update = products.update().where(products.c.key == row.key, *self._needs_draft())
                connection.execute(update.where(products.c.stamp == row.stamp).values(self._columns(result)))

    def _columns(self, result: RowResult) -> Columns:
        best = result.captions[0] if result.captions else None
        return {
            "job": "" if result.error else self._identity,  # a product that failed is tried again at the next start
            "model": self.model,
            "draft": best.text if best else "",
            "confidence": best.confidence if best else 0.0,
            "flagged": best is None or best.needs_review,
            "result": {
                "captions": [caption.to_json() for caption in result.captions],
                "error": decode_filename(result.error),
                "unread_media": result.unread_media,
            },
        }

    def _caption(self, tasks: list[RowTask]) -> list[RowResult]:
        """Caption a batch. If the process crashes, the products are tried one by one, so that one stops no other."""
        if not tasks:
            return []
        executor = self._executor
        try:
            return executor.submit(caption_rows, tasks, self.job).result()
        except BrokenExecutor:
            with self._restarting:
                if self._executor is executor and not self._is_stopped:
                    self._executor = model_process()
        if self._is_stopped:
            raise PoetError("the server is stopping")
        if len(tasks) == 1:
            return [RowResult([], CRASHED)]
        return [result for task in tasks for result in self._caption([task])]


def _task(product: Product, aspects: list[Aspect]) -> RowTask:
    return RowTask(product.key, list(map(as_location, product.media)), aspects, stamp="")


def _follow_parent() -> None:
    """Have the model's process end with the server, even if that is killed, and leave Ctrl-C to it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def exit_with(parent: Any) -> None:
        parent.join()
        os._exit(0)

    Thread(target=exit_with, args=[multiprocessing.parent_process()], daemon=True).start()
