"""What the API and the page share: the limits, the queue, and the way from uploads to captions."""

import asyncio
import ipaddress
import os
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO, Protocol, Self

from poet.errors import PoetError
from poet.guard.constraints import Wishes
from poet.inference.captioner import NOTHING_LEFT, Captioner, CaptionRequest, CaptionResult
from poet.inference.explanation import Explanation

MIN_TOKEN_LENGTH = 16
MAX_FILES = 64
MAX_TEXT = 20_000
MAX_DECODING_THREADS = 8

QUEUE_FULL = "the server's queue is full; try again shortly"
TOO_LARGE = "a request may have at most {} MB"
TOO_MANY_FILES = "one product may have at most {} files"
TOO_MUCH_TEXT = "aspects and banned words may each have at most {} characters"

Upload = tuple[str, BinaryIO]  # the client's name for a file, and its content


@dataclass(frozen=True)
class Limits:
    upload_bytes: int
    queue: int  # requests for captions that are being received, waiting or running
    token: str = ""  # without one, only requests addressed to loopback are answered

    @classmethod
    def for_host(cls, host: str, upload_megabytes: float, queue: int) -> Self:
        """Return the limits, with the token in POET_TOKEN. Raises PoetError if a good one is needed and missing."""
        token = os.environ.get("POET_TOKEN", "")
        needs_token = bool(token) or not is_loopback(host)
        if needs_token and len(token) < MIN_TOKEN_LENGTH:
            raise PoetError(
                f"to listen on {host}, set POET_TOKEN to a secret of at least {MIN_TOKEN_LENGTH} characters"
            )
        return cls(int(upload_megabytes * 10**6), queue, token)


class ModelHandle(Protocol):
    """One version of the model. Its host batches `caption` and `explain`, and keeps torch off this thread."""

    version: str
    captioner: Captioner  # only to read media, and to ask what it knows

    async def caption(self, request: CaptionRequest) -> CaptionResult: ...

    async def explain(self, request: CaptionRequest, result: CaptionResult) -> Explanation: ...


class QueueFull(PoetError):
    def __init__(self) -> None:
        super().__init__(QUEUE_FULL)


class CaptionService:
    """Captions uploaded files, within the server's limits."""

    def __init__(self, current_model: Callable[[], ModelHandle], limits: Limits) -> None:
        self.current_model = current_model  # a request asks once, so that one version does all of its work
        self.limits = limits
        self._queued = 0
        self._decoders = ThreadPoolExecutor(min(MAX_DECODING_THREADS, os.cpu_count() or 1))

    @contextmanager
    def queue_slot(self) -> Iterator[None]:
        """Hold a place in the queue, or raise QueueFull."""
        if self._queued >= self.limits.queue:
            raise QueueFull
        self._queued += 1
        try:
            yield
        finally:
            self._queued -= 1

    async def caption(
        self, model: ModelHandle, uploads: Sequence[Upload], aspects: str, wishes: Wishes
    ) -> tuple[CaptionRequest, CaptionResult]:
        """Caption one product. Raises PoetError for bad input, and if no caption is left."""
        if len(uploads) > MAX_FILES:
            raise PoetError(TOO_MANY_FILES.format(MAX_FILES))
        word_lists_length = sum(map(len, [*wishes.banned, *wishes.allowed, *wishes.required]))
        if max(len(aspects), word_lists_length) > MAX_TEXT:
            raise PoetError(TOO_MUCH_TEXT.format(f"{MAX_TEXT:,}"))

        request = await self.read(model, uploads, aspects, wishes)
        result = await model.caption(request)
        if not result.captions:
            raise PoetError(result.error or NOTHING_LEFT)
        return request, result

    async def read(self, model: ModelHandle, uploads: Sequence[Upload], aspects: str, wishes: Wishes) -> CaptionRequest:
        """Decode one product's uploads as the model reads them. Raises PoetError if there is nothing to write from."""

        def make_request() -> CaptionRequest:
            with TemporaryDirectory(prefix="poet-upload-") as scratch:
                files = [_save(upload, Path(scratch, str(number))) for number, upload in enumerate(uploads)]
                return model.captioner.make_request(files, aspects, wishes)

        return await asyncio.wrap_future(self._decoders.submit(make_request))


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def _save(upload: Upload, folder: Path) -> Path:
    """Write an upload into a new folder. The client's name for it only labels errors, and never chooses a folder."""
    name, content = upload
    safe_name = re.sub(r"[^\w. -]", "_", name)[-60:].lstrip(".") or "upload"
    folder.mkdir()
    content.seek(0)
    with (folder / safe_name).open("wb") as file:
        shutil.copyfileobj(content, file)
    return folder / safe_name
