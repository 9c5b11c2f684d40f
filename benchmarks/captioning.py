"""One clip through `poet caption` and `poet serve`, against a bare script on the same model folder."""

import logging
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir, contextmanager
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import httpx
import psutil

from benchmarks.commands import private_megabytes, run, server
from benchmarks.timing import Options, Row, median_seconds, row
from poet.catalog.items import read_items
from poet.catalog.source import list_clips
from poet.inference.trained import Captioner
from poet.tracking.resolve import resolve_model
from poet.workspace.layout import Workspace
from poet.workspace.services import free_ports

CLIENTS, SECONDS = 32, 120
BARE_SCRIPT = """
import pathlib, sys
from poet.inference.trained import Captioner
print(Captioner(pathlib.Path(sys.argv[1])).caption(sys.argv[2], sys.argv[3]))
"""


class Product(NamedTuple):
    clip: Path
    aspects: str


@contextmanager
def _champion(options: Options) -> Iterator[tuple[Path, Path, list[Product]]]:
    logging.getLogger("poet").setLevel(logging.ERROR)
    with TemporaryDirectory() as scratch:
        if not (root := options.workspace and options.workspace.resolve()):
            run(root := Path(scratch), "poet", "init", "--models=poet")
            run(root, "dvc", "repro")
        data = (workspace := Workspace(root)).data(workspace.settings.matrix.datasets[0])
        items = list(islice(read_items(data.items, "test"), 100))
        own = [options.clips.resolve() / name for name in list_clips(options.clips)] if options.clips else []
        clips = cycle(own or [data.raw / item.media[0] for item in items])
        with chdir(root), resolve_model(None) as (folder, _):
            yield root, folder, [Product(next(clips), "|".join(map(str, item.aspects))) for item in items]


@contextmanager
def _served(root: Path) -> Iterator[tuple[Callable[[Product], str], psutil.Process]]:
    (port,) = free_ports(1)
    limits = httpx.Limits(max_keepalive_connections=CLIENTS)
    with server(root, "serve", f"--port={port}") as process, httpx.Client(timeout=300, limits=limits) as client:

        def ask(product: Product) -> str:
            fields, files = {"aspects": product.aspects}, {"media": product.clip.read_bytes()}
            return (
                client.post(f"http://127.0.0.1:{port}/captions", data=fields, files=files)
                .raise_for_status()
                .json()["caption"]
            )

        yield ask, process


def caption(options: Options) -> Iterator[Row]:
    with _champion(options) as (root, folder, (product, *_)), TemporaryDirectory() as scratch:
        Path(scratch, "bare.py").write_text(BARE_SCRIPT)
        command = ["poet", "caption", str(product.clip), "--aspects", product.aspects]
        named, champion, bare = median_seconds(
            lambda: run(root, *command, "--model", folder),
            lambda: run(root, *command),
            lambda: run(Path(scratch), "bare", folder, *product),
        )
        yield row("caption-cold-folder", named, bare, "s")
        yield row("caption-cold-champion", champion, bare, "s")
        captioner = Captioner(folder)
        with _served(root) as (ask, _process):
            if ask(product) != captioner.caption(*product):
                raise RuntimeError("the server wrote another caption")
            served, direct = median_seconds(lambda: ask(product), lambda: captioner.caption(*product))
        yield row("caption-served", 1000 * served, 1000 * direct, "ms")


def serve_load(options: Options) -> Iterator[Row]:
    """Every answer is compared with the Python API's, whose rate for one product at a time is the baseline."""
    with _champion(options) as (root, folder, products):
        captioner, start = Captioner(folder).warmed(), time.perf_counter()
        expected = [captioner.caption(*product) for product in products]
        alone = len(products) / (time.perf_counter() - start)
        with _served(root) as (ask, process), ThreadPoolExecutor(CLIENTS) as pool:
            end, memory = time.perf_counter() + SECONDS, []

            def client(first: int) -> list[tuple[float, bool]]:
                answers: list[tuple[float, bool]] = []
                while (asked := time.perf_counter()) < end:
                    is_right = ask(products[number := (3 * first + len(answers)) % len(products)]) == expected[number]
                    answers.append((time.perf_counter() - asked, is_right))
                return answers

            clients = pool.map(client, range(CLIENTS))
            for _ in range(4):
                time.sleep(SECONDS / 4)
                memory.append(round(sum(map(private_megabytes, process.children(recursive=True)))))
            waits, verdicts = zip(*(answer for answers in clients for answer in answers), strict=True)
            seconds = time.perf_counter() - end + SECONDS
    percentiles = statistics.quantiles(waits, n=100)
    latency = {"median_seconds": percentiles[49], "p99_seconds": percentiles[98]}
    counts = {"answers": len(waits), "wrong": verdicts.count(False), "distinct": len(set(expected))}
    yield row("serve-load", len(waits) / seconds, alone, "videos/s", **counts, **latency, megabytes_by_quarter=memory)
