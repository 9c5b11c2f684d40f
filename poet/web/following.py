"""Keeps a server on the version that an alias, such as `champion`, points to."""

import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import NoReturn, Protocol

from poet.inference.captioner import LoadOptions
from poet.tracking.resolve import is_alias, pin_version, resolve_model

POLL_SECONDS = 3
RETRY_SECONDS = 300  # for a version that failed to load, since the fault may have been the network's

log = logging.getLogger("poet")


class Server(Protocol):
    def version(self) -> str: ...

    def switch(self, version: str, folder: Path, options: LoadOptions) -> None: ...


def follow(name: str | None, server: Server, trust_code: bool) -> NoReturn:
    """Switch the server to each version that the name comes to mean, until interrupted."""
    with closing(Follower(name, server, trust_code)) as follower:
        while True:
            time.sleep(POLL_SECONDS)
            follower.poll()


class Follower:
    """Compares what a name means with what a server holds. Whatever fails, the server keeps the model that it has."""

    def __init__(self, name: str | None, server: Server, trust_code: bool) -> None:
        self.name = name
        self.server = server
        self.trust_code = trust_code
        self._download = ExitStack()  # of the version that was switched to last
        self._retry_at: dict[str, float] = {}
        self._last_warning = ""

    def poll(self) -> None:
        if not is_alias(self.name):
            return
        with self._warning_on_error():
            wanted = pin_version(self.name)
            if wanted != self.server.version() and time.monotonic() >= self._retry_at.get(wanted, 0):
                self._switch(wanted)

    def close(self) -> None:
        self._download.close()

    def _switch(self, version: str) -> None:
        self._retry_at[version] = time.monotonic() + RETRY_SECONDS
        with ExitStack() as download:
            folder, options = download.enter_context(resolve_model(version, self.trust_code))
            self.server.switch(version, folder, options)
            self._download.close()
            self._download = download.pop_all()
        del self._retry_at[version]
        log.warning("Now serving %s.", version)

    @contextmanager
    def _warning_on_error(self) -> Iterator[None]:
        """Log a fault once, however many polls in a row meet it."""
        try:
            yield
        except Exception as error:
            warning = f"The server keeps its model: {error}"
            if warning != self._last_warning:
                log.warning("%s", warning)
            self._last_warning = warning
        else:
            self._last_warning = ""
