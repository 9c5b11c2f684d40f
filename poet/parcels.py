"""Local files for workers that share nothing with this machine but S3."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from poet.files import digest, file_digest
from poet.storage import Folder, download, locate, on_s3


def upload(file: Path, storage: Folder, content: str = "") -> str:
    """Stored by content, and so only once. Gives the address."""
    address = str(locate(storage.location, f"files/{content or file_digest(file)}/{file.name}"))
    on_s3(lambda s3: s3.exists(address) or s3.put_file(str(file), address), address)
    return address


@dataclass(frozen=True)
class Parcel:
    """A file or a folder, as a worker gets it."""

    path: Path
    addresses: dict[str, str] | None = None  # by name within the folder that holds `path`

    @classmethod
    def of(cls, path: Path, storage: Folder | None) -> "Parcel":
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
