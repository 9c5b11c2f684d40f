"""The review page on a queue of 50,000 products, in a browser. The baselines are the targets."""

import shutil
import socket
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread
from typing import Any

import numpy as np
import uvicorn
from PIL import Image
from sqlalchemy import bindparam

from benchmarks.timing import Options, Row, Unavailable, row
from poet.catalog.source import open_source
from poet.details.caption import Caption, Doubt, Reason
from poet.guard.constraints import Wishes
from poet.guard.lexicon import Lexicon
from poet.inference.captioner import LoadOptions
from poet.inference.catalog_job import CaptionJob
from poet.review.checking import EditChecker
from poet.review.database import Database, open_database
from poet.review.drafting import Drafter
from poet.review.importing import import_catalog
from poet.review.schema import products
from poet.review.session import ReviewSession
from poet.settings import Dataset
from poet.utils.storage import StagedPath
from poet.web.review import make_review_app
from poet.web.service import Limits
from poet.workspace.layout import Workspace

PRODUCTS = 50_000
PHOTO_SIZE = (1200, 1800)
OPENINGS = 5
STEPS = 120  # over more than two pages of the queue
SECONDS_TO_READ = 0.5  # a reviewer's pause on each product
OPEN_TARGET_MILLISECONDS = 1000
STEP_TARGET_MILLISECONDS = 100
TEXT = "Short dress in soft cotton jersey with a round neck, long puff sleeves and a gathered seam at the waist."
OFFLINE_FLAGS = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]

# Both wait until the product's picture has loaded, and then for the next frame.
_UNTIL_SHOWN = """
    const frame = () => new Promise(requestAnimationFrame);
    const isShown = () => document.querySelector("#media .stage img")?.complete;
    do await frame(); while (!isShown());
"""
_OPENING = f"async () => {{ {_UNTIL_SHOWN} return performance.now(); }}"
_STEP = f"""async () => {{
    const start = performance.now();
    document.body.dispatchEvent(new KeyboardEvent("keydown", {{ key: "a", bubbles: true }}));
    {_UNTIL_SHOWN}
    return performance.now() - start;
}}"""


def large_queue(_: Options) -> Iterator[Row]:
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium")
    if chromium is None:
        raise Unavailable("it needs chromium")
    with TemporaryDirectory() as scratch, open_database(Workspace(Path(scratch)), "benchmark") as database:
        with open_source(_write_catalog(Path(scratch)), Dataset()) as source:
            import_milliseconds = _milliseconds(lambda: import_catalog(database, source, origin=scratch))
        _fill_in_drafts(database)

        with _hosted(database, Path(scratch)) as address, sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=chromium, args=OFFLINE_FLAGS)
            openings = []
            for _opening in range(OPENINGS):
                page = browser.new_page()  # with an empty cache
                page.goto(address, wait_until="commit")
                openings.append(page.evaluate(_OPENING))
                page.close()
            opening = statistics.median(openings)
            yield row("review-open", opening, OPEN_TARGET_MILLISECONDS, "ms", import_seconds=import_milliseconds / 1000)

            page = browser.new_page()
            page.goto(address)
            page.evaluate(_OPENING)
            steps = []
            for _step in range(STEPS):
                time.sleep(SECONDS_TO_READ)
                steps.append(page.evaluate(_STEP))
            slow = statistics.quantiles(steps, n=20)[-1]
            yield row("review-next", statistics.median(steps), STEP_TARGET_MILLISECONDS, "ms", p95=slow)

            queue = f"{address}/catalogs/{page.input_value('#catalog')}"
            search = _milliseconds(lambda: page.request.get(f"{queue}/products?search={PRODUCTS - 1}").json())
            request = {"id": "benchmark"}
            accept_all = _milliseconds(lambda: page.request.post(f"{queue}/accept-unflagged", data=request).json())
            yield row("review-search", search, OPEN_TARGET_MILLISECONDS, "ms", accept_all_seconds=accept_all / 1000)


def _milliseconds(job: Callable[[], object]) -> float:
    start = time.perf_counter()
    job()
    return 1000 * (time.perf_counter() - start)


def _write_catalog(folder: Path) -> Path:
    """All products share one photo, which the server decodes and the browser fetches anew for each."""
    colours = np.random.default_rng(0).integers(0, 256, (90, 60, 3), np.uint8)
    Image.fromarray(colours).resize(PHOTO_SIZE).save(folder / "photo.jpg")
    rows = (f"{number}\tphoto.jpg\ttype:dress|colour:red|size:{number % 50}\t{TEXT}\n" for number in range(PRODUCTS))
    catalog = folder / "catalog.tsv"
    catalog.write_text("id\tmedia\taspects\tdescription\n" + "".join(rows))
    return catalog


def _fill_in_drafts(database: Database) -> None:
    """Stand in for the hours that a model would take. Half of the drafts have a doubt."""
    doubt = Doubt("puff sleeves", Reason.NOT_CLEAR.in_language("en"))
    drafts: list[dict[str, Any]] = []
    for number, confidence in enumerate(np.random.default_rng(0).random(PRODUCTS).round(2).tolist()):
        caption = Caption(TEXT, confidence, (doubt,) if confidence < 0.5 else ())
        columns = {"draft": TEXT, "confidence": confidence, "flagged": caption.needs_review}
        drafts.append({"number": str(number), "result": {"captions": [caption.to_json()] * 3}, **columns})
    with database.writing() as connection:
        is_product = (products.c.shop == database.shop) & (products.c.id == bindparam("number"))
        connection.execute(products.update().where(is_product), drafts)


@contextmanager
def _hosted(database: Database, folder: Path) -> Iterator[str]:
    """Yield the address of the review's server, whose model is never started."""
    drafter = Drafter(CaptionJob(StagedPath(folder), "", LoadOptions(), Wishes()), "")
    session = ReviewSession(database, drafter, EditChecker(Lexicon(), Wishes()), folder, origin=str(folder))
    server = uvicorn.Server(uvicorn.Config(make_review_app(session, Limits(10**6, 1), folder), log_level="error"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()
