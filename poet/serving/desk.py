"""Where the endpoint and the page hand in uploads, and wait for captions."""

import asyncio
import os
import re
import shutil
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

from poet.captioner import Captioner
from poet.errors import PoetError
from poet.orders import NOTHING_LEFT, Answer, Clip, Order
from poet.serving.limits import MAX_FILES, MAX_TEXT, Limits
from poet.text.aspects import parse_aspects
from poet.text.rules import Wishes

Upload = tuple[str, BinaryIO]  # the client's name for it, and its content


class Busy(PoetError):
    def __init__(self) -> None:
        super().__init__("the server's queue is full; try again shortly")


@dataclass
class Desk:
    captioner: Captioner
    answer: Callable[[Order], Awaitable[Answer]]  # which batches
    limits: Limits
    model_thread: ThreadPoolExecutor
    waiting: int = 0
    decoders: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(min(8, os.cpu_count() or 1)))

    @contextmanager
    def place_in_queue(self) -> Iterator[None]:
        if self.waiting >= self.limits.queue:
            raise Busy
        self.waiting += 1
        try:
            yield
        finally:
            self.waiting -= 1

    async def describe(self, uploads: Sequence[Upload], aspects: str, wishes: Wishes) -> tuple[Order, Answer]:
        if len(uploads) > MAX_FILES:
            raise PoetError(f"one product may have at most {MAX_FILES} files")
        if len(aspects) > MAX_TEXT or sum(map(len, [*wishes.banned, *wishes.allowed])) > MAX_TEXT:
            raise PoetError(f"aspects and banned words may each have at most {MAX_TEXT:,} characters")
        parsed = parse_aspects(aspects)
        order = Order(await asyncio.wrap_future(self.decoders.submit(self._read, uploads)), parsed, wishes)
        if not (answer := await self.answer(order)).captions:
            raise PoetError(NOTHING_LEFT)
        return order, answer

    def _read(self, uploads: Sequence[Upload]) -> Clip:
        """A client's name for a file only labels errors; it never chooses a folder."""
        with TemporaryDirectory(prefix="poet-upload-") as scratch:
            paths = []
            for number, (name, content) in enumerate(uploads):
                paths.append(Path(scratch, str(number), re.sub(r"[^\w. -]", "_", name)[-60:].lstrip(".") or "upload"))
                paths[-1].parent.mkdir()
                content.seek(0)
                with paths[-1].open("wb") as file:
                    shutil.copyfileobj(content, file)
            return self.captioner.read(paths)
