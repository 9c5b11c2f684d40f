"""Downloading a catalogue's pictures from a slow server on loopback, beside fetching one after another."""

import asyncio
import io
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPConnection
from multiprocessing import get_context
from multiprocessing.sharedctypes import Synchronized
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
from aiohttp import web
from PIL import Image

from benchmarks.timing import Options, Row, row, seconds_per_call
from poet.catalog.local_media import with_local_media
from poet.catalog.source import open_source
from poet.settings import Dataset

PICTURES = 1000
DELAY_SECONDS = 0.1
PICTURE_SIDE = 400  # pixels; about 100 kB of JPEG
HOST = "127.0.0.1"


def download(_: Options) -> Iterator[Row]:
    """Ours starts from an empty cache. The baseline keeps one connection open, and only writes each file."""
    with TemporaryDirectory() as scratch, _slow_server() as (port, sent):
        folder = Path(scratch)
        catalog = folder / "catalog.csv"
        catalog.write_text("id,media\n" + "".join(f"{n},http://{HOST}:{port}/{n}.jpg\n" for n in range(PICTURES)))

        def ours() -> None:
            with (
                patch.dict(os.environ, POET_MEDIA_CACHE=str(folder / "cache")),
                open_source(catalog, Dataset()) as source,
            ):
                assert len(with_local_media(source, [HOST], max_age=0).references()) == PICTURES

        def one_after_another() -> None:
            connection = HTTPConnection(HOST, port)
            for number in range(PICTURES):
                connection.request("GET", f"/{number}.jpg")
                (folder / f"{number}.jpg").write_bytes(connection.getresponse().read())

        baseline_seconds = seconds_per_call(one_after_another)
        load = os.getloadavg()[0]
        our_seconds = seconds_per_call(ours)
        sent.value = 0
        again_seconds = seconds_per_call(ours)
        rates = (PICTURES / our_seconds, PICTURES / baseline_seconds)
        yield row(
            "download", *rates, "pictures/s", second_run_seconds=again_seconds, transferred_again=sent.value, load=load
        )


@contextmanager
def _slow_server() -> Iterator[tuple[int, "Synchronized[int]"]]:
    """Yield the port of a server in a process of its own, and its count of the pictures that it has sent."""
    context = get_context("fork")
    sent = context.Value("i", 0)
    with socket.create_server((HOST, 0)) as listener:
        process = context.Process(target=_serve, args=(listener, sent))
        process.start()
        try:
            yield listener.getsockname()[1], sent
        finally:
            process.kill()
            process.join()


def _serve(listener: socket.socket, sent: "Synchronized[int]") -> None:
    noise = np.random.default_rng(0).integers(0, 256, (PICTURE_SIDE, PICTURE_SIDE, 3), dtype=np.uint8)
    jpeg = io.BytesIO()
    Image.fromarray(noise).save(jpeg, "JPEG")

    async def picture(request: web.Request) -> web.Response:
        await asyncio.sleep(DELAY_SECONDS)
        etag = f'"{request.path}"'
        if request.headers.get("If-None-Match") == etag:
            return web.Response(status=304)
        sent.value += 1
        return web.Response(body=jpeg.getvalue() + request.path.encode(), headers={"ETag": etag})

    app = web.Application()
    app.router.add_get("/{name}", picture)
    web.run_app(app, sock=listener, print=None, access_log=None)
