"""Files and folders that may be on S3. An outage is waited out, and never passes for a missing file."""

import logging
import os
import posixpath
import re
import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar
from urllib.parse import urlsplit

from filelock import FileLock

from poet.errors import PoetError
from poet.utils.cache import user_cache
from poet.utils.environment import silence_telemetry
from poet.utils.files import atomic_write, digest, file_digest

T = TypeVar("T")
Location = Path | str  # text is an s3:// address

S3_SCHEME = "s3://"
RETRY_SECONDS = 150
CONNECT_TIMEOUT_SECONDS = 10
TRANSFER_THREADS = 8

# `poet up --s3` serves this bucket. Its AWS variables carry the prefix, so that the user's own stay in force.
LOCAL_BUCKET = "poet"
LOCAL_PREFIX = "POET_LOCAL_"

# Aliyun OSS takes the bucket only in the host's name, and rejects the chunked uploads that carry a checksum.
_OSS_CONFIG = {"s3": {"addressing_style": "virtual"}, "request_checksum_calculation": "when_required"}
# Some bad keys come back as status 400, such as AWS's ExpiredToken. A reply to HEAD has only its status for a code.
_BAD_KEYS_CODE = re.compile(r"token|access.?key|credential|signature|authoriz|^400$", re.IGNORECASE)


class AccessDenied(PoetError):
    """S3 refused the request, or the keys are missing or expired."""


def is_remote(location: Location) -> bool:
    """Return whether a location is an s3:// address."""
    return isinstance(location, str) and location.startswith(S3_SCHEME)


def as_location(written: str | os.PathLike[str]) -> Location:
    """Return an s3:// address as it is, and anything else as a path with `~` expanded."""
    return written if isinstance(written, str) and is_remote(written) else Path(written).expanduser()


def absolute(written: str) -> str:
    """Return a location as params.yaml must hold it, since stages run in another folder. Links are not followed."""
    return written if is_remote(written) else os.path.abspath(os.path.expanduser(written))  # noqa: PTH100, PTH111


def locate(folder: Location, name: str) -> Location:
    """Return the location of `name` within a folder, or `name` itself if it is an s3:// address."""
    if is_remote(name):
        return name
    if isinstance(folder, Path):
        return folder / name
    return S3_SCHEME + posixpath.normpath(f"{folder.removeprefix(S3_SCHEME)}/{name}")


def parent(location: Location) -> Location:
    """Return the folder that holds a location."""
    return location.parent if isinstance(location, Path) else posixpath.dirname(location)


def local_client_options(address: str) -> dict[str, Any]:
    """Return botocore's endpoint and keys for an address in the bucket of a running `poet up --s3`, or else nothing."""
    if urlsplit(address).netloc != LOCAL_BUCKET or f"{LOCAL_PREFIX}AWS_ENDPOINT_URL" not in os.environ:
        return {}
    return {
        "endpoint_url": os.environ[f"{LOCAL_PREFIX}AWS_ENDPOINT_URL"],
        "aws_access_key_id": os.environ[f"{LOCAL_PREFIX}AWS_ACCESS_KEY_ID"],
        "aws_secret_access_key": os.environ[f"{LOCAL_PREFIX}AWS_SECRET_ACCESS_KEY"],
    }


def provider_config(endpoint: str) -> dict[str, Any]:
    """Return the options of botocore's `Config` that this endpoint's provider requires."""
    return _OSS_CONFIG if ".aliyuncs." in (urlsplit(endpoint).hostname or "") else {}


def file_system(address: str) -> Any:
    """Return an s3fs file system with the endpoint and keys for this address."""
    silence_telemetry()
    import s3fs

    client = local_client_options(address) or {"endpoint_url": os.environ.get("AWS_ENDPOINT_URL")}
    # Retrying is left to `call_s3`, which counts seconds and not attempts.
    config = {"retries": {"total_max_attempts": 1}, "connect_timeout": CONNECT_TIMEOUT_SECONDS}
    system = s3fs.S3FileSystem(client_kwargs=client, config_kwargs=config, use_listings_cache=False)
    # The client is asked for its endpoint, since that may come from an AWS profile.
    if required := provider_config(system.s3.meta.endpoint_url):
        system = s3fs.S3FileSystem(client_kwargs=client, config_kwargs=config | required, use_listings_cache=False)
    system.retries = 1
    return system


def endpoint_of(address: str) -> str:
    """Return the URL of the S3 that holds this address. No request is sent."""
    return call_s3(lambda system: system.s3.meta.endpoint_url, address)


def _status_and_code(error: BaseException | None) -> tuple[int, str]:
    """Return the HTTP status and error code of the S3 reply behind an error, or (0, "") if there was none."""
    from botocore.exceptions import ClientError

    while error is not None and not isinstance(error, ClientError):
        error = error.__cause__ if error.__suppress_context__ else error.__context__
    response = getattr(error, "response", {})
    status = response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    code = response.get("Error", {}).get("Code") or ""
    return status, code


def is_access_denied(error: BaseException) -> bool:
    """Return whether an error of s3fs or boto3 means that access is denied, or that the keys are missing or expired."""
    from botocore import exceptions

    no_keys = (
        exceptions.NoCredentialsError,
        exceptions.PartialCredentialsError,
        exceptions.CredentialRetrievalError,
        exceptions.ProfileNotFound,
        exceptions.TokenRetrievalError,
        exceptions.SSOError,
    )
    has_expired = isinstance(error, RuntimeError) and "credentials are still expired" in str(error)
    status, code = _status_and_code(error)
    has_bad_keys = status == HTTPStatus.BAD_REQUEST and bool(_BAD_KEYS_CODE.search(code))
    is_denied = status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
    return isinstance(error, no_keys) or has_expired or has_bad_keys or is_denied


def _is_outage(error: BaseException) -> bool:
    from aiohttp import ClientError
    from botocore import exceptions

    lost = (exceptions.ConnectionError, exceptions.HTTPClientError, ClientError, ConnectionError, TimeoutError)
    status, code = _status_and_code(error)
    is_busy = status in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS) or code == "OperationAborted"
    is_failing = status >= HTTPStatus.INTERNAL_SERVER_ERROR and status != HTTPStatus.NOT_IMPLEMENTED
    return isinstance(error, lost) or is_busy or is_failing


def call_s3(action: Callable[[Any], T], address: str) -> T:
    """Call `action` with the address's file system and return its result, retrying for RETRY_SECONDS in an outage.

    Raises FileNotFoundError if S3 says so, AccessDenied at once on a refusal, and otherwise PoetError.
    """
    silence_telemetry()
    from aiohttp import ClientError
    from botocore.exceptions import BotoCoreError
    from tenacity import RetryCallState, Retrying, retry_if_exception, stop_after_delay, wait_exponential

    def warn_once(attempt: RetryCallState) -> None:
        if attempt.attempt_number == 2:
            logging.getLogger("poet").warning("S3 does not answer; trying for %d s", RETRY_SECONDS)

    retrying = Retrying(
        stop=stop_after_delay(RETRY_SECONDS),
        wait=wait_exponential(0.2, max=5),
        retry=retry_if_exception(_is_outage),
        before_sleep=warn_once,
        reraise=True,
    )
    try:
        return retrying(action, file_system(address))
    except FileNotFoundError:
        raise
    except Exception as error:
        message = f"{address}: {error}; check AWS_ENDPOINT_URL and the AWS keys"
        if is_access_denied(error):
            raise AccessDenied(message) from None
        if isinstance(error, BotoCoreError | ClientError | OSError):
            raise PoetError(message) from None
        raise


def object_digest(listing: dict[str, Any]) -> str:
    """Return a hash that changes with an S3 object's content, from its entry in a listing."""
    return digest(listing["size"], listing["ETag"].strip('"'))


def download(address: str, target: Path) -> None:
    """Copy an S3 object to a local file, atomically."""
    with atomic_write(target) as scratch:
        call_s3(lambda s3: s3.get_file(address, str(scratch)), address)


@contextmanager
def local_copy(location: Location) -> Iterator[Path]:
    """Yield a local file with the location's name and content. A download lasts as long as the block."""
    if isinstance(location, Path):
        yield location
        return
    with TemporaryDirectory(prefix="poet-") as folder:
        target = Path(folder) / posixpath.basename(location)
        download(location, target)
        yield target


@dataclass(frozen=True)
class Folder:
    """A folder on disk or on S3, whose files are either whole or absent."""

    location: Location

    def __truediv__(self, name: str) -> "Folder":
        return Folder(locate(self.location, name))

    def read(self, name: str) -> bytes:
        """Return a file's content. Raises FileNotFoundError if it is absent."""
        file = locate(self.location, name)
        return file.read_bytes() if isinstance(file, Path) else call_s3(lambda s3: s3.cat_file(file), file)

    def write(self, name: str, content: bytes) -> None:
        """Write a file atomically."""
        file = locate(self.location, name)
        if isinstance(file, str):
            call_s3(lambda s3: s3.pipe_file(file, content), file)
            return
        with atomic_write(file) as scratch, scratch.open("wb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())  # or a power cut could leave the new name on an empty file

    def file_names(self) -> set[str]:
        """Return the names of the files at any depth, without their folders."""
        root = self.location
        if isinstance(root, Path):
            return {name for *_, names in os.walk(root) for name in names}
        return set(map(posixpath.basename, call_s3(lambda s3: s3.find(root), root)))

    def remove(self) -> None:
        """Delete the folder with all that it holds, if it exists."""
        root = self.location
        if isinstance(root, Path):
            shutil.rmtree(root, ignore_errors=True)
            return
        with suppress(FileNotFoundError):
            call_s3(lambda s3: [s3.rm_file(name) for name in s3.find(root)], root)


def shared_storage() -> Folder | None:
    """Return POET_STORAGE, where caches, checkpoints and artefacts go to outlive, or leave, this machine."""
    address = os.environ.get("POET_STORAGE")
    if not address:
        return None
    if not is_remote(address):
        raise PoetError(f"POET_STORAGE must start with s3://, and is {address!r}")
    return Folder(address.rstrip("/"))


def upload(file: Path, storage: Folder, content_digest: str = "") -> str:
    """Store a file under its content's digest, unless it is there already, and return its address."""
    address = str(locate(storage.location, f"files/{content_digest or file_digest(file)}/{file.name}"))
    call_s3(lambda s3: s3.exists(address) or s3.put_file(str(file), address), address)
    return address


@dataclass(frozen=True)
class StagedPath:
    """A local file or folder, made available to workers that may share nothing with this machine but S3."""

    path: Path
    addresses: dict[str, str] | None = None  # by name within the folder that holds `path`

    @classmethod
    def of(cls, path: Path, storage: Folder | None) -> "StagedPath":
        """Upload a file or a folder. Without storage, workers read the path itself."""
        if storage is None:
            return cls(path)
        files = [path] if path.is_file() else sorted(file for file in path.rglob("*") if file.is_file())
        names = [str(file.relative_to(path.parent)) for file in files]
        with ThreadPoolExecutor(TRANSFER_THREADS) as pool:
            addresses = pool.map(lambda file: upload(file, storage), files)
            return cls(path, dict(zip(names, addresses, strict=True)))

    def unpack(self) -> Path:
        """Return the path on this machine.

        Each machine downloads a file once, so a feature store with a new shard costs only that shard.
        """
        if self.addresses is None:
            return self.path
        cache = user_cache()
        folder = cache / "parcels" / digest(self.addresses)

        def fetch(name: str, address: str) -> None:
            file = cache / "files" / digest(address)
            link = folder / name
            with FileLock(file.with_suffix(".lock")):
                if not file.exists():
                    download(address, file)
                if not link.exists():
                    link.parent.mkdir(parents=True, exist_ok=True)
                    link.hardlink_to(file)

        with ThreadPoolExecutor(TRANSFER_THREADS) as pool:
            list(pool.map(fetch, self.addresses, self.addresses.values()))
        return folder / self.path.name
