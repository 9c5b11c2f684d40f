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
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar
from urllib.parse import urlsplit

from filelock import FileLock

from poet.errors import PoetError
from poet.utils.files import atomic_write, digest, file_digest

T = TypeVar("T")
Location = Path | str  # text is an s3:// address

SECONDS_OF_PATIENCE = 150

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


def local_client_options(address: str) -> dict[str, Any]:
    """botocore's endpoint and keys for an address in the bucket of a running `poet up --s3`. Empty for any other."""
    if urlsplit(address).netloc != LOCAL_BUCKET or f"{LOCAL_PREFIX}AWS_ENDPOINT_URL" not in os.environ:
        return {}
    return {
        "endpoint_url": os.environ[f"{LOCAL_PREFIX}AWS_ENDPOINT_URL"],
        "aws_access_key_id": os.environ[f"{LOCAL_PREFIX}AWS_ACCESS_KEY_ID"],
        "aws_secret_access_key": os.environ[f"{LOCAL_PREFIX}AWS_SECRET_ACCESS_KEY"],
    }


def provider_config(endpoint: str) -> dict[str, Any]:
    """The options of botocore's `Config` that this endpoint's provider requires."""
    return _OSS_CONFIG if ".aliyuncs." in (urlsplit(endpoint).hostname or "") else {}


def file_system(address: str) -> Any:
    """An s3fs file system with the endpoint and keys for this address."""
    import s3fs

    client = local_client_options(address) or {"endpoint_url": os.environ.get("AWS_ENDPOINT_URL")}
    # Retrying is left to `on_s3`, which counts seconds and not attempts.
    config = {"retries": {"total_max_attempts": 1}, "connect_timeout": 10}
    system = s3fs.S3FileSystem(client_kwargs=client, config_kwargs=config, use_listings_cache=False)
    # The client is asked for its endpoint, since that may come from an AWS profile.
    if required := provider_config(system.s3.meta.endpoint_url):
        system = s3fs.S3FileSystem(client_kwargs=client, config_kwargs=config | required, use_listings_cache=False)
    system.retries = 1
    return system


def endpoint_of(address: str) -> str:
    """The URL of the S3 that holds this address. No request is sent."""
    return on_s3(lambda system: system.s3.meta.endpoint_url, address)


def _reply(error: BaseException | None) -> tuple[int, str]:
    """The HTTP status and error code of the S3 reply behind an error, or (0, "") if there was none."""
    from botocore.exceptions import ClientError

    while error is not None and not isinstance(error, ClientError):
        error = error.__cause__ if error.__suppress_context__ else error.__context__
    response = getattr(error, "response", {})
    return response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0), response.get("Error", {}).get("Code") or ""


def is_refusal(error: BaseException) -> bool:
    """Whether an error of s3fs or boto3 means that access is denied, or that the keys are missing or expired."""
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
    status, code = _reply(error)
    has_bad_keys = status == 400 and bool(_BAD_KEYS_CODE.search(code))
    return isinstance(error, no_keys) or has_expired or has_bad_keys or status in (401, 403)


def _is_outage(error: BaseException) -> bool:
    from aiohttp import ClientError
    from botocore import exceptions

    lost = (exceptions.ConnectionError, exceptions.HTTPClientError, ClientError, ConnectionError, TimeoutError)
    status, code = _reply(error)
    is_busy = status in (408, 429) or code == "OperationAborted"
    is_failing = status >= 500 and status != 501  # 501 is "not implemented"
    return isinstance(error, lost) or is_busy or is_failing


def on_s3(action: Callable[[Any], T], address: str) -> T:
    """What `action` gives for the address's file system.

    Raises FileNotFoundError if S3 says so, Forbidden at once on a refusal, and otherwise PoetError.
    """
    from aiohttp import ClientError
    from botocore.exceptions import BotoCoreError
    from tenacity import RetryCallState, Retrying, retry_if_exception, stop_after_delay, wait_exponential

    def say_once(attempt: RetryCallState) -> None:
        if attempt.attempt_number == 2:
            logging.getLogger("poet").warning("S3 does not answer; trying for %d s", SECONDS_OF_PATIENCE)

    patiently = Retrying(
        stop=stop_after_delay(SECONDS_OF_PATIENCE),
        wait=wait_exponential(0.2, max=5),
        retry=retry_if_exception(_is_outage),
        before_sleep=say_once,
        reraise=True,
    )
    try:
        return patiently(action, file_system(address))
    except FileNotFoundError:
        raise
    except Exception as error:
        message = f"{address}: {error}; check AWS_ENDPOINT_URL and the AWS keys"
        if is_refusal(error):
            raise AccessDenied(message) from None
        if isinstance(error, BotoCoreError | ClientError | OSError):
            raise PoetError(message) from None
        raise


def object_digest(listing: dict[str, Any]) -> str:
    return digest(listing["size"], listing["ETag"].strip('"'))


def download(address: str, target: Path) -> None:
    with atomic_write(target) as scratch:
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
        with atomic_write(file) as scratch, scratch.open("wb") as stream:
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


# Local files for workers that share nothing with this machine but S3.


def upload(file: Path, storage: Folder, content: str = "") -> str:
    """Stored by content, and so only once. Gives the address."""
    address = str(locate(storage.location, f"files/{content or file_digest(file)}/{file.name}"))
    on_s3(lambda s3: s3.exists(address) or s3.put_file(str(file), address), address)
    return address


@dataclass(frozen=True)
class StagedPath:
    """A file or a folder, as a worker gets it."""

    path: Path
    addresses: dict[str, str] | None = None  # by name within the folder that holds `path`

    @classmethod
    def of(cls, path: Path, storage: Folder | None) -> "StagedPath":
        """Without storage, workers read the path itself."""
        if storage is None:
            return cls(path)
        files = [path] if path.is_file() else sorted(file for file in path.rglob("*") if file.is_file())
        with ThreadPoolExecutor(8) as pool:
            addresses = pool.map(lambda file: upload(file, storage), files)
            return cls(path, {str(file.relative_to(path.parent)): a for file, a in zip(files, addresses, strict=True)})

    def unpack(self) -> Path:
        """Each machine downloads a file once, so a feature store with a new shard costs that shard."""
        if self.addresses is None:
            return self.path
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "poet"
        folder = cache / "parcels" / digest(self.addresses)

        def fetch(name: str, address: str) -> None:
            file, link = cache / "files" / digest(address), folder / name
            with FileLock(file.with_suffix(".lock")):
                if not file.exists():
                    download(address, file)
                if not link.exists():
                    link.parent.mkdir(parents=True, exist_ok=True)
                    link.hardlink_to(file)

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(fetch, self.addresses, self.addresses.values()))
        return folder / self.path.name
