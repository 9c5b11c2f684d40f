"""One clip through `poet caption` and `poet serve`, against a bare script on the same model folder."""

import logging
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir, contextmanager
from itertools import chain, cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import httpx
import psutil

from benchmarks.commands import private_megabytes, run, server
from benchmarks.timing import Options, Row, median_seconds, row
from poet.catalog.items import read_items
from poet.catalog.media_finder import list_clips
from poet.inference.loading import load_captioner
from poet.tracking.resolve import resolve_model
from poet.workspace.layout import Workspace
from poet.workspace.services import free_ports

PRODUCTS = 100
CLIENTS = 32
CLIENT_STRIDE = 3  # each client starts this many products after the one before
LOAD_SECONDS = 120
MEMORY_SAMPLES = 4
BARE_SCRIPT = """
import pathlib, sys
from poet.inference.loading import load_captioner
print(load_captioner(pathlib.Path(sys.argv[1])).caption(sys.argv[2], sys.argv[3]))
"""


class Product(NamedTuple):
    clip: Path
    aspects: str


class Champion(NamedTuple):
    """A workspace's champion, and some test products to caption."""

    root: Path
    folder: Path
    products: list[Product]


class Response(NamedTuple):
    seconds: float
    is_correct: bool


def caption(options: Options) -> Iterator[Row]:
    """Time a cold `poet caption` against a bare script, and a request to the server against a call in Python."""
    with _champion(options) as (root, folder, products), TemporaryDirectory() as scratch:
        product = products[0]
        Path(scratch, "bare.py").write_text(BARE_SCRIPT)
        command = ["poet", "caption", str(product.clip), "--aspects", product.aspects]
        by_folder, by_champion, bare = median_seconds(
            lambda: run(root, *command, "--model", folder),
            lambda: run(root, *command),
            lambda: run(Path(scratch), "bare", folder, *product),
        )
        yield row("caption-cold-folder", by_folder, bare, "s")
        yield row("caption-cold-champion", by_champion, bare, "s")

        captioner = load_captioner(folder)
        with _served(root) as (post, _):
            if post(product) != captioner.caption(*product):
                raise RuntimeError("the server wrote another caption")
            served, direct = median_seconds(lambda: post(product), lambda: captioner.caption(*product))
        yield row("caption-served", 1000 * served, 1000 * direct, "ms")


def serve_load(options: Options) -> Iterator[Row]:
    """Measure the server's rate under many clients, against the Python API's for one product at a time.

    Every caption from the server is compared with the Python API's.
    """
    with _champion(options) as (root, folder, products):
        captioner = load_captioner(folder)
        captioner.warm_up()
        start = time.perf_counter()
        expected = [captioner.caption(*product) for product in products]
        direct_rate = len(products) / (time.perf_counter() - start)

        with _served(root) as (post, process), ThreadPoolExecutor(CLIENTS) as pool:
            start = time.perf_counter()

            def client(client_number: int) -> list[Response]:
                responses: list[Response] = []
                while (sent_at := time.perf_counter()) < start + LOAD_SECONDS:
                    index = (CLIENT_STRIDE * client_number + len(responses)) % len(products)
                    is_correct = post(products[index]) == expected[index]
                    responses.append(Response(time.perf_counter() - sent_at, is_correct))
                return responses

            responses_by_client = pool.map(client, range(CLIENTS))
            megabytes = _watch_memory(process)
            responses = list(chain.from_iterable(responses_by_client))
            seconds = time.perf_counter() - start

    percentiles = statistics.quantiles([response.seconds for response in responses], n=100)
    yield row(
        "serve-load",
        len(responses) / seconds,
        direct_rate,
        "videos/s",
        answers=len(responses),
        wrong=sum(not response.is_correct for response in responses),
        distinct=len(set(expected)),
        median_seconds=percentiles[49],
        p99_seconds=percentiles[98],
        megabytes_by_quarter=megabytes,
    )


def _watch_memory(server_process: psutil.Process) -> list[int]:
    """Wait while the load lasts, and return the megabytes of the server's child processes at even intervals."""
    samples = []
    for _ in range(MEMORY_SAMPLES):
        time.sleep(LOAD_SECONDS / MEMORY_SAMPLES)
        children = server_process.children(recursive=True)
        samples.append(round(sum(map(private_megabytes, children))))
    return samples


@contextmanager
def _champion(options: Options) -> Iterator[Champion]:
    """Yield the champion of the workspace that the options name, or else of a new one on the sample."""
    logging.getLogger("poet").setLevel(logging.ERROR)
    with TemporaryDirectory() as scratch:
        if options.workspace:
            root = options.workspace.resolve()
        else:
            root = Path(scratch)
            run(root, "poet", "init", "--models=poet")
            run(root, "dvc", "repro")
        products = _test_products(Workspace(root), options.clips)
        with chdir(root), resolve_model(None) as (folder, _):
            yield Champion(root, folder, products)


def _test_products(workspace: Workspace, clip_folder: Path | None) -> list[Product]:
    """Return the first test items. The clips of a folder, if one is given, take the place of their own."""
    data = workspace.data(workspace.settings.matrix.datasets[0])
    items = list(islice(read_items(data.items, "test"), PRODUCTS))
    given_clips = [clip_folder.resolve() / name for name in list_clips(clip_folder)] if clip_folder else []
    clips = cycle(given_clips or [data.raw / item.media[0] for item in items])
    return [Product(next(clips), "|".join(map(str, item.aspects))) for item in items]


@contextmanager
def _served(root: Path) -> Iterator[tuple[Callable[[Product], str], psutil.Process]]:
    """Start `poet serve`, and yield a function that gets a caption from it, with the server's process."""
    (port,) = free_ports(1)
    url = f"http://127.0.0.1:{port}/captions"
    limits = httpx.Limits(max_keepalive_connections=CLIENTS)
    with server(root, "serve", f"--port={port}") as process, httpx.Client(timeout=300, limits=limits) as client:

        def post(product: Product) -> str:
            response = client.post(url, data={"aspects": product.aspects}, files={"media": product.clip.read_bytes()})
            return response.raise_for_status().json()["caption"]

        yield post, process
