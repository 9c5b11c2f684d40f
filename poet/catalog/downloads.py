"""Download media into the cache: in parallel, within limits, and only what is new or has changed."""

import asyncio
import os
import time
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from http import HTTPStatus
from pathlib import Path

import aiohttp
from tenacity import AsyncRetrying, RetryCallState, retry_if_exception, stop_after_attempt

from poet.catalog.links import LocalCopy, link_path
from poet.catalog.media_cache import MAX_MEGABYTES, TOO_LARGE, CacheEntry, CacheRecord, cache_folder
from poet.errors import MediaError
from poet.utils.http import GuardedClient, Reply
from poet.utils.progress import progress

CONNECTIONS = 32
ATTEMPTS = 4
FIRST_WAIT_SECONDS = 0.25  # doubled for each further attempt
MAX_WAIT_SECONDS = 30  # whatever a server's Retry-After asks for
MAX_MINUTES = 10  # for one file, with all its attempts
FAILURES_OF_A_DEAD_HOST = 16  # links in a row that got no answer, after which a host's others are not tried

_LOCK_POLL_SECONDS = 0.1
_TRANSIENT_STATUSES = (408, 416, 429, 500, 502, 503, 504)  # after 416, the next attempt starts from the first byte


@dataclass
class Downloader:
    """Downloads each URL, unless its server confirms the copy at hand or did so within `max_age` seconds.

    `known` has copies from outside the cache. One that fails goes into `failures`, and keeps any copy that it had.
    """

    allow_hosts: Collection[str]
    max_age: float
    known: Mapping[str, LocalCopy] = field(default_factory=dict)
    connections: int = CONNECTIONS
    copies: dict[str, LocalCopy] = field(default_factory=dict, init=False)
    failures: dict[str, str] = field(default_factory=dict, init=False)
    _unanswered: Counter[str] = field(default_factory=Counter, init=False)  # by host
    _last_failure: dict[str, str] = field(default_factory=dict, init=False)  # by host

    def download(self, urls: Collection[str]) -> None:
        """Fill `copies` and `failures`. Raises OSError if the cache cannot be written."""
        if _is_loop_running():  # as in a notebook
            with ThreadPoolExecutor(1) as pool:
                pool.submit(self.download, urls).result()
        else:
            asyncio.run(self._download_all(urls))

    async def _download_all(self, urls: Collection[str]) -> None:
        async def work(waiting: Iterator[str]) -> None:
            for url in waiting:
                await self._download_when_free(client, CacheEntry(cache, url))
                bar.update()

        cache = cache_folder()
        waiting = iter(urls)
        with progress("downloading media", "file", len(urls)) as bar:
            async with GuardedClient(self.allow_hosts) as client:
                workers = [asyncio.create_task(work(waiting)) for _ in range(self.connections)]
                try:
                    await asyncio.gather(*workers)
                finally:
                    for worker in workers:
                        worker.cancel()

    async def _download_when_free(self, client: GuardedClient, entry: CacheEntry) -> None:
        """Wait for any other run that is downloading the same link."""
        while True:
            with suppress(BlockingIOError), entry.lock(wait=False):
                return await self._download(client, entry)
            await asyncio.sleep(_LOCK_POLL_SECONDS)

    async def _download(self, client: GuardedClient, entry: CacheEntry) -> None:
        url = entry.link
        record = entry.record()
        if record and not set(record.allowed_hosts) <= set(self.allow_hosts):
            record = None
        if record and time.time() - record.checked_at < self.max_age:
            self.copies[url] = entry.copy_of(record)
            return

        cached = entry.copy_of(record) if record else None
        try:
            self.copies[url] = await self._fetch(client, entry, cached or self.known.get(url))
        except MediaError as error:
            self.failures[url] = str(error)
            if earlier := self.known.get(url, cached):
                self.copies[url] = earlier

    async def _fetch(self, client: GuardedClient, entry: CacheEntry, earlier: LocalCopy | None) -> LocalCopy:
        """Try until the file is there. Raises MediaError with the reason that it is not."""
        host = link_path(entry.link).partition("/")[0]
        if self._unanswered[host] >= FAILURES_OF_A_DEAD_HOST:
            raise MediaError(self._last_failure[host])
        retrying = AsyncRetrying(
            retry=retry_if_exception(_is_transient), stop=stop_after_attempt(ATTEMPTS), wait=_wait, reraise=True
        )
        try:
            async with asyncio.timeout(MAX_MINUTES * 60):
                copy: LocalCopy = await retrying(_attempt, client, entry, earlier)
        except aiohttp.ClientError as error:
            is_unanswered = isinstance(error, aiohttp.ClientConnectionError)
            if self._unanswered[host] < FAILURES_OF_A_DEAD_HOST:
                self._unanswered[host] = self._unanswered[host] + 1 if is_unanswered else 0
                self._last_failure[host] = _reason(error)
            raise MediaError(_reason(error)) from None
        except TimeoutError:
            raise MediaError(f"it took more than {MAX_MINUTES} minutes; the next run carries on") from None
        self._unanswered[host] = 0
        return copy


async def _attempt(client: GuardedClient, entry: CacheEntry, earlier: LocalCopy | None) -> LocalCopy:
    """Send one request, for the rest of a partial file or for a version other than `earlier`."""
    async with client.get(entry.link, _range_headers(entry) or _conditional_headers(earlier)) as reply:
        if earlier and _confirms(reply.response, earlier):
            entry.discard_partial()
            if Path(earlier.file).parent == entry.folder:
                _save_record(entry, earlier, reply)
            return earlier
        await _receive(reply.response, entry)
    name = await asyncio.to_thread(entry.finish_partial)
    copy = LocalCopy(name, *(_header(reply.response, key) for key in ("ETag", "Last-Modified")))
    _save_record(entry, copy, reply)
    return replace(copy, file=str(entry.folder / name))


def _range_headers(entry: CacheEntry) -> dict[str, str]:
    with suppress(FileNotFoundError):
        size = entry.partial.stat().st_size
        version = entry.partial_version.read_text()
        if size and version:
            return {"Range": f"bytes={size}-", "If-Range": version}
    return {}


def _conditional_headers(earlier: LocalCopy | None) -> dict[str, str]:
    if earlier and earlier.etag:
        return {"If-None-Match": earlier.etag}
    if earlier and earlier.last_modified:
        return {"If-Modified-Since": earlier.last_modified}
    return {}


def _confirms(response: aiohttp.ClientResponse, earlier: LocalCopy) -> bool:
    """Return whether the server has the same version. Some ignore the condition, and show it only by their ETag."""
    has_same_etag = bool(earlier.etag) and response.headers.get("ETag") == earlier.etag
    return response.status == HTTPStatus.NOT_MODIFIED or (response.status == HTTPStatus.OK and has_same_etag)


async def _receive(response: aiohttp.ClientResponse, entry: CacheEntry) -> None:
    """Write the body into the partial file. What arrives before a connection breaks stays there."""
    size = _start_of_body(response, entry)
    limit = MAX_MEGABYTES * 10**6
    if size + (response.content_length or 0) <= limit:
        with entry.partial.open("ab") as file:
            async for chunk in response.content.iter_any():
                size += file.write(chunk)
                if size > limit:
                    break
            else:
                return
    entry.discard_partial()
    raise MediaError(TOO_LARGE)


def _start_of_body(response: aiohttp.ClientResponse, entry: CacheEntry) -> int:
    """Return how many bytes come before the body, and leave only those in the partial file. Raises for no body."""
    if response.status == HTTPStatus.OK:
        entry.discard_partial()
        entry.partial_version.write_text(_resumable_version(response))
        return 0

    if response.status == HTTPStatus.PARTIAL_CONTENT:
        asked = _range_headers(entry)
        size = entry.partial.stat().st_size if asked else 0
        is_the_rest = response.headers.get("Content-Range", "").startswith(f"bytes {size}-")
        if asked and is_the_rest and _resumable_version(response) in ("", asked["If-Range"]):
            return size
        entry.discard_partial()
        raise aiohttp.ClientPayloadError("the wrong part of the file")

    if response.status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
        entry.discard_partial()
    response.raise_for_status()
    raise MediaError(f"HTTP {response.status}")


def _resumable_version(response: aiohttp.ClientResponse) -> str:
    """Return the value for If-Range, which takes no weak ETag, or "" if a part of this body is of no use."""
    if response.headers.get("Content-Encoding", "identity") != "identity":
        return ""
    etag = _header(response, "ETag")
    return "" if etag.startswith("W/") else etag or _header(response, "Last-Modified")


def _header(response: aiohttp.ClientResponse, name: str) -> str:
    """Return a header's value, or "" if it could not be stored and sent back."""
    value = response.headers.get(name, "")
    return value if value.isascii() and value.isprintable() else ""


def _save_record(entry: CacheEntry, copy: LocalCopy, reply: Reply) -> None:
    record = CacheRecord(Path(copy.file).name, copy.etag, copy.last_modified, time.time(), reply.allowed_hosts)
    record.save(entry.record_file)


def _is_transient(error: BaseException) -> bool:
    if isinstance(error, aiohttp.ClientResponseError):
        return error.status in _TRANSIENT_STATUSES
    return isinstance(error, aiohttp.ClientError) and not isinstance(error, aiohttp.ClientSSLError)


def _wait(state: RetryCallState) -> float:
    error = state.outcome.exception() if state.outcome else None
    headers = error.headers if isinstance(error, aiohttp.ClientResponseError) else None
    asked = headers.get("Retry-After", "") if headers else ""
    if asked.isdecimal():
        return min(float(asked), MAX_WAIT_SECONDS)
    return float(FIRST_WAIT_SECONDS * 2 ** (state.attempt_number - 1))


def _reason(error: aiohttp.ClientError) -> str:
    """Return a few words that are the same for all links that fail alike."""
    if isinstance(error, aiohttp.ClientResponseError):
        reason = f"HTTP {error.status}"
    elif isinstance(error, aiohttp.ClientConnectorDNSError):
        reason = f"the host {error.host} is not found"
    elif isinstance(error, aiohttp.ClientSSLError):
        reason = f"no trusted TLS connection to {error.host}"
    elif isinstance(error, aiohttp.ClientConnectorError):
        reason = f"no connection to {error.host} ({os.strerror(error.errno) if error.errno else 'it failed'})"
    elif isinstance(error, TimeoutError):
        reason = "the server does not answer"
    else:
        reason = "the connection broke off"
    return "; ".join([reason, *getattr(error, "__notes__", ())])


def _is_loop_running() -> bool:
    try:
        return asyncio.get_running_loop().is_running()
    except RuntimeError:
        return False
