"""Downloads into the cache: once, in parallel, with retries, and within limits."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import pytest

from poet.catalog import downloads
from poet.catalog.downloads import Downloader
from poet.catalog.media_cache import cache_folder
from poet.utils import http
from tests.media_server import answering, breaking_off, media_server, photo

LARGE = photo(1, "BMP")


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("POET_MEDIA_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(downloads, "FIRST_WAIT_SECONDS", 0)
    with media_server() as running:
        yield running


def download(*urls, max_age=0, hosts=("127.0.0.1",), **more):
    """Return the content of each URL that has a copy, and the reason of each that failed."""
    downloader = Downloader(hosts, max_age, **more)
    downloader.download(urls)
    return {url: Path(copy.file).read_bytes() for url, copy in downloader.copies.items()}, downloader.failures


def test_many_requests_wait_at_once(server):
    all_arrived = Barrier(20, timeout=10)
    urls = [server.url(f"/{n}.png", photo(n)) for n in range(20)]
    for path in server.files:
        server.faults[path] = [lambda handler: (all_arrived.wait(), handler.send_file())]
    assert download(*urls) == ({url: photo(n) for n, url in enumerate(urls)}, {})
    assert not all_arrived.broken


@pytest.mark.parametrize(("validator", "transfers"), [("ETag", 1), ("Last-Modified", 1), (None, 2)])
def test_only_a_changed_file_is_transferred_again_if_its_server_can_tell(validator, transfers, server):
    server.validator = validator
    url = server.url("/a.png", photo(1))
    assert download(url) == download(url) == ({url: photo(1)}, {})
    assert len(server.sent) == transfers
    server.url("/a.png", photo(2))
    assert download(url, max_age=60)[0] == {url: photo(1)}
    assert download(url)[0] == {url: photo(2)}


def test_a_cached_file_of_a_private_host_needs_that_host_allowed(server):
    url = server.url("/a.png", photo(1))
    download(url)
    contents, failures = download(url, max_age=60, hosts=())
    assert not contents and "--allow-host 127.0.0.1" in failures[url]


def test_a_passing_fault_is_tried_again_when_the_server_says_and_a_lasting_one_is_not(server):
    busy = server.url("/busy.png", photo(1))
    gone = server.url("/gone.png")
    server.faults["/busy.png"] = [answering(503), answering(429, Retry_After="1")]
    start = time.monotonic()
    assert download(busy, gone) == ({busy: photo(1)}, {gone: "HTTP 404"})
    assert time.monotonic() - start >= 1
    assert len(server.requests) == 4


def test_a_broken_transfer_resumes_in_the_same_run_and_in_the_next(server):
    url = server.url("/a.bmp", LARGE)
    server.faults["/a.bmp"] = [breaking_off(500)] * 5
    assert download(url) == ({}, {url: "the connection broke off"})
    assert download(url) == ({url: LARGE}, {})
    assert sum(size for _, size in server.sent) == len(LARGE)


@pytest.mark.parametrize("ignores_if_range", [False, True])
def test_parts_of_two_versions_are_never_joined(ignores_if_range, server):
    newer = photo(2, "BMP")

    def change(handler):
        server.url("/a.bmp", newer)
        if ignores_if_range:
            handler.answer(206, {"ETag": '"new"', "Content-Range": f"bytes 500-/{len(newer)}"}, newer[500:])
        else:
            handler.send_file()

    url = server.url("/a.bmp", LARGE)
    server.faults["/a.bmp"] = [breaking_off(500), change]
    assert download(url) == ({url: newer}, {})


def test_the_content_decides_what_is_media(server):
    page = server.url("/a.jpg", b"<html>Sign in</html>")
    script = server.url("/image.php?id=7", photo(7))
    assert download(page, script) == ({script: photo(7)}, {page: "not a video or a photo"})


def test_a_file_past_the_size_limit_is_refused_whether_or_not_it_says_so(server, monkeypatch):
    def endless(handler):
        handler.answer(200, {"Content-Length": None})
        while True:
            handler.wfile.write(bytes(2**16))

    monkeypatch.setattr(downloads, "MAX_MEGABYTES", 1)
    server.faults |= {"/said": [answering(200, Content_Length=10**12)], "/unsaid": [endless]}
    _, failures = download(server.url("/said"), server.url("/unsaid"))
    assert [reason.startswith("larger than") for reason in failures.values()] == [True, True]
    assert not list(cache_folder().glob("*/partial"))


def test_a_trickle_ends_at_the_time_limit(server, monkeypatch):
    def trickle(handler):
        handler.answer(200, {"Content-Length": 10**6})
        while True:
            handler.wfile.write(b".")
            time.sleep(0.02)

    monkeypatch.setattr(downloads, "MAX_MINUTES", 0.005)
    server.faults["/a.png"] = [trickle]
    (reason,) = download(server.url("/a.png"))[1].values()
    assert "it took more than" in reason


def test_a_host_that_never_answers_is_given_up(server, monkeypatch):
    monkeypatch.setattr(http, "SILENCE_SECONDS", 0.05)
    monkeypatch.setattr(downloads, "FAILURES_OF_A_DEAD_HOST", 2)
    server.delay = 1
    urls = [server.url(f"/{n}.png") for n in range(50)]
    assert download(*urls, connections=1) == ({}, dict.fromkeys(urls, "the server does not answer"))
    assert {path for path, _ in server.requests} <= {"/0.png", "/1.png"}


def test_two_runs_at_once_transfer_a_file_once(server):
    server.delay = 0.2
    url = server.url("/a.png", photo(1))
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(download, [url, url])) == [({url: photo(1)}, {})] * 2
    assert len(server.sent) == 1


def test_it_runs_within_an_event_loop(server):
    async def as_in_a_notebook(url):
        return download(url)

    url = server.url("/a.png", photo(1))
    assert asyncio.run(as_in_a_notebook(url)) == ({url: photo(1)}, {})
