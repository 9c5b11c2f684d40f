"""Files and folders that may be on S3. An outage is waited out, and never passes for a missing file."""

import errno
import logging
import os
import posixpath
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

from poet.errors import PoetError
from poet.files import digest, replacing

T = TypeVar("T")
Location = Path | str  # text is an s3:// address

SECONDS_OF_PATIENCE = 150


class Forbidden(PoetError):
    """S3 answered, and refused."""


def is_remote(location: Location) -> bool:
    return isinstance(location, str) and location.startswith("s3://")


def as_location(written: str | os.PathLike[str]) -> Location:
    return written if isinstance(written, str) and is_remote(written) else Path(written).expanduser()


def absolute(written: str) -> str:
    """As params.yaml must hold a path, since stages run in another folder."""
    return written if is_remote(written) else os.path.abspath(os.path.expanduser(written))  # noqa: PTH100, PTH111


def locate(folder: Location, name: str) -> Location:
    if is_remote(name):
        return name
    return folder / name if isinstance(folder, Path) else f"s3://{posixpath.normpath(f'{folder[5:]}/{name}')}"


def parent(location: Location) -> Location:
    return location.parent if isinstance(location, Path) else posixpath.dirname(location)


def file_system() -> Any:
    import s3fs

    # Retrying is left to `on_s3`, which counts seconds and not attempts.
    options = {"retries": {"total_max_attempts": 1}, "connect_timeout": 10}
    system = s3fs.S3FileSystem(
        endpoint_url=os.environ.get("AWS_ENDPOINT_URL"), use_listings_cache=False, config_kwargs=options
    )
    system.retries = 1
    return system


def on_s3(action: Callable[[Any], T], address: str) -> T:
    """What `action` gives for the file system. Raises FileNotFoundError if S3 says so, and otherwise PoetError."""
    from aiohttp import ClientError
    from botocore import exceptions
    from tenacity import RetryCallState, Retrying, retry_if_exception, stop_after_delay, wait_exponential

    def may_pass(error: BaseException) -> bool:
        lost = (exceptions.ConnectionError, exceptions.HTTPClientError, ClientError, ConnectionError, TimeoutError)
        return isinstance(error, lost) or getattr(error, "errno", None) in (errno.EIO, errno.EBUSY, errno.EREMOTEIO)

    def say_once(attempt: RetryCallState) -> None:
        if attempt.attempt_number == 2:
            logging.getLogger("poet").warning("S3 does not answer; trying for %d s", SECONDS_OF_PATIENCE)

    patiently = Retrying(
        stop=stop_after_delay(SECONDS_OF_PATIENCE),
        wait=wait_exponential(0.2, max=5),
        retry=retry_if_exception(may_pass),
        before_sleep=say_once,
        reraise=True,
    )
    try:
        return patiently(action, file_system())
    except FileNotFoundError:
        raise
    except (exceptions.BotoCoreError, ClientError, OSError) as error:
        kind = Forbidden if isinstance(error, PermissionError) else PoetError
        raise kind(f"{address}: {error}; check AWS_ENDPOINT_URL and the AWS keys") from None


def object_digest(listing: dict[str, Any]) -> str:
    return digest(listing["size"], listing["ETag"].strip('"'))


def download(address: str, target: Path) -> None:
    with replacing(target) as scratch:
        on_s3(lambda s3: s3.get_file(address, str(scratch)), address)


@contextmanager
def local_copy(location: Location) -> Iterator[Path]:
    """Under the same name. A path is its own copy."""
    if isinstance(location, Path):
        yield location
        return
    with TemporaryDirectory(prefix="poet-") as folder:
        download(location, target := Path(folder) / posixpath.basename(location))
        yield target


@dataclass(frozen=True)
class Folder:
    """Its files are whole or absent."""

    location: Location

    def __truediv__(self, name: str) -> "Folder":
        return Folder(locate(self.location, name))

    def read(self, name: str) -> bytes:
        file = locate(self.location, name)
        return file.read_bytes() if isinstance(file, Path) else on_s3(lambda s3: s3.cat_file(file), file)

    def write(self, name: str, content: bytes) -> None:
        if isinstance(file := locate(self.location, name), str):
            on_s3(lambda s3: s3.pipe_file(file, content), file)
            return
        with replacing(file) as scratch, scratch.open("wb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())  # or a power cut could leave the new name on an empty file

    def file_names(self) -> set[str]:
        """At any depth, without their folders."""
        if isinstance(here := self.location, Path):
            return {name for *_, names in os.walk(here) for name in names}
        return set(map(posixpath.basename, on_s3(lambda s3: s3.find(here), here)))

    def remove(self) -> None:
        if isinstance(here := self.location, Path):
            shutil.rmtree(here, ignore_errors=True)
            return
        with suppress(FileNotFoundError):
            on_s3(lambda s3: [s3.rm_file(name) for name in s3.find(here)], here)


def shared_storage() -> Folder | None:
    """Where caches, checkpoints and artefacts go when they must outlive, or leave, this machine."""
    if not (address := os.environ.get("POET_STORAGE")):
        return None
    if not is_remote(address):
        raise PoetError(f"POET_STORAGE must start with s3://, and is {address!r}")
    return Folder(address.rstrip("/"))
