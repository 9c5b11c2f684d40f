"""One product through `poet caption` and `poet serve`, against a bare script or another checkout."""

import compileall
import logging
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, chdir, contextmanager
from itertools import chain, cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import httpx
import psutil

import poet
from benchmarks.commands import private_megabytes, run, server
from benchmarks.timing import Job, Options, Row, median_seconds, row, seconds_per_call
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
CHECKOUT_ROUNDS = 2
SERVED_ROUNDS = 4
CALLS_PER_TURN = 4
SETTLING_SECONDS = 0.6  # for `share_cores` to see that the other side has stopped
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
    """Time a cold `poet caption`, against the same command of another checkout or else against a bare script."""
    with _champion(options) as (root, folder, products), TemporaryDirectory() as scratch:
        product = products[0]
        by_champion = ["poet", "caption", str(product.clip), "--aspects", product.aspects]
        by_folder = [*by_champion, "--model", str(_first_cell_folder(root))]
        run(root, *by_folder)  # fills Poet's caches, and the system's for both sides

        if options.baseline:
            for name, command in {"folder": by_folder, "champion": by_champion}.items():
                yield row(f"caption-cold-{name}", *_seconds_in_both_checkouts(root, command, options.baseline), "s")
            return

        Path(scratch, "bare.py").write_text(BARE_SCRIPT)
        folder_seconds, champion_seconds, bare_seconds = median_seconds(
            lambda: run(root, *by_folder),
            lambda: run(root, *by_champion),
            lambda: run(Path(scratch), "bare", folder, *product),
        )
        yield row("caption-cold-folder", folder_seconds, bare_seconds, "s")
        yield row("caption-cold-champion", champion_seconds, bare_seconds, "s")


def caption_served(options: Options) -> Iterator[Row]:
    """Time a request to `poet serve` against a call in Python, which has the machine to itself."""
    with _champion(options) as (root, folder, products), _served(root) as (post, process):
        product = products[0]
        captioner = load_captioner(folder)
        if post(product) != captioner.caption(*product):
            raise RuntimeError("the server wrote another caption")
        served = []
        direct = []
        for _ in range(SERVED_ROUNDS):
            served += _time_calls(lambda: post(product))
            with _suspended(process):
                direct += _time_calls(lambda: captioner.caption(*product))
    yield row("caption-served", 1000 * statistics.median(served), 1000 * statistics.median(direct), "ms")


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


def _first_cell_folder(root: Path) -> Path:
    """Return a model's folder as training wrote it. Unlike a champion's, it names its backbone and holds no copy."""
    workspace = Workspace(root)
    return workspace.outputs(workspace.cells()[0]).model


def _seconds_in_both_checkouts(root: Path, command: list[str], other: Path) -> tuple[float, float]:
    """Return a command's time with this checkout's code, and with the other's. They must print the same."""
    outputs = set()

    def job_of(checkout: Path) -> Job:
        if not (checkout / "poet").is_dir():  # Python would silently take the installed package
            raise RuntimeError(f"{checkout} is no checkout of Poet")
        compileall.compile_dir(checkout / "poet", quiet=1)  # as an installation does
        return lambda: outputs.add(run(root, *command, PYTHONPATH=str(checkout.resolve())).output)

    ours, theirs = median_seconds(job_of(Path(poet.__file__).parents[1]), job_of(other), rounds=CHECKOUT_ROUNDS)
    if len(outputs) > 1:
        raise RuntimeError(f"the checkouts wrote different captions: {outputs}")
    return ours, theirs


def _time_calls(job: Job) -> list[float]:
    time.sleep(SETTLING_SECONDS)
    return [seconds_per_call(job) for _ in range(CALLS_PER_TURN)]


@contextmanager
def _suspended(server_process: psutil.Process) -> Iterator[None]:
    """Pause the server's processes, which take some of the cores even while they are idle."""
    processes = [server_process, *server_process.children(recursive=True)]
    with ExitStack() as stack:
        for process in processes:
            process.suspend()
            stack.callback(process.resume)
        yield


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
