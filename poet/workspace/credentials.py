"""The local services' passwords, and the files through which other shells, stages and DVC find those services."""

import os
import secrets
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from configobj import ConfigObj
from filelock import FileLock, Timeout

from poet.errors import PoetError
from poet.utils.environment import TELEMETRY_OFF
from poet.utils.storage import LOCAL_BUCKET, LOCAL_PREFIX
from poet.workspace.layout import Workspace

USER = "poet"
BUCKET = LOCAL_BUCKET

# Succeeds in a shell that has AWS settings, other than those from an earlier `source .poet/env`.
_HAS_OWN_AWS_SETTINGS = (
    f'[ "$AWS_SECRET_ACCESS_KEY" != "${{{LOCAL_PREFIX}AWS_SECRET_ACCESS_KEY-unset}}" ] && {{ '
    'env | grep -qE "^AWS_(ACCESS_KEY_ID|ENDPOINT_URL|PROFILE|CONFIG_FILE|SHARED_CRED|WEB_IDENTITY|CONTAINER)" || '
    '[ "${AWS_EC2_METADATA_DISABLED-true}" != true ] || [ -e ~/.aws/config ] || [ -e ~/.aws/credentials ]; }'
)


def write_private(path: Path, text: str) -> None:
    """Readable by its owner alone."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(0o600)
    path.write_text(text)


def secret(workspace: Workspace, name: str) -> str:
    """Made at first use, and kept so that a browser's saved password goes on working."""
    path = workspace.private / "secrets" / name
    with FileLock(workspace.private / "secrets.lock"):  # `poet ui` and `poet up` may start together
        if not path.exists():
            write_private(path, secrets.token_hex(16))
        return path.read_text()


def _lock(workspace: Workspace) -> FileLock:
    return FileLock(workspace.private / "up.lock", timeout=0)


@contextmanager
def only_server(workspace: Workspace) -> Iterator[None]:
    try:
        lock = _lock(workspace).acquire(timeout=1)
    except Timeout:
        raise PoetError("`poet up` is running in this workspace already") from None
    with lock:
        _withdraw_environment(workspace)
        try:
            yield
        finally:
            _withdraw_environment(workspace)


def _withdraw_environment(workspace: Workspace) -> None:
    for name in ("env", "s3.env"):
        (workspace.private / name).unlink(missing_ok=True)


def beside_own_settings(s3: Mapping[str, str]) -> dict[str, str]:
    """The local S3's variables under the names that Poet reads for its bucket alone."""
    return {LOCAL_PREFIX + name if name.startswith("AWS_") else name: value for name, value in s3.items()}


def in_place_of_own_settings(env: Mapping[str, str]) -> dict[str, str]:
    """The local S3's variables under AWS's names, for a program that is to reach no other S3."""
    local = {name.removeprefix(LOCAL_PREFIX): value for name, value in env.items() if name.startswith(LOCAL_PREFIX)}
    return local | {"AWS_SESSION_TOKEN": "", "AWS_ENDPOINT_URL_S3": ""} if local else {}


def _exports(values: Mapping[str, str]) -> str:
    return "".join(f"export {name}={shlex.quote(value)}\n" for name, value in values.items())


def publish_environment(workspace: Workspace, values: Mapping[str, str]) -> None:
    """Writes .poet/env. With a local S3, it loads .poet/s3.env into shells that have no AWS settings of their own."""
    script = _exports({name: os.environ[name] for name in TELEMETRY_OFF} | dict(values))
    if aws := in_place_of_own_settings(values):
        s3_file = workspace.private / "s3.env"
        write_private(s3_file, _exports(aws))
        script = f"sh -c {shlex.quote(_HAS_OWN_AWS_SETTINGS)} || . {shlex.quote(str(s3_file))}\n{script}"
    write_private(workspace.private / "env", script)


def use_running_s3(workspace: Workspace | None) -> None:
    """While `poet up --s3` runs, every command in its workspace reaches its bucket, sourced or not."""
    if workspace is None or not (workspace.private / "s3.env").exists():
        return
    try:
        with _lock(workspace):
            return  # the file was left by a server that was killed
    except Timeout:
        words = shlex.split((workspace.private / "s3.env").read_text())
        aws = dict(word.split("=", 1) for word in words[1::2])
        os.environ.update(beside_own_settings(aws))
        os.environ.setdefault("POET_STORAGE", f"s3://{BUCKET}")


@contextmanager
def local_dvc_remotes(workspace: Workspace, s3: Mapping[str, str]) -> Iterator[None]:
    """Meanwhile, DVC's remotes in the local bucket have its endpoint and keys, unless the user gave them others."""
    options = {
        "endpointurl": s3["AWS_ENDPOINT_URL"],
        "access_key_id": s3["AWS_ACCESS_KEY_ID"],
        "secret_access_key": s3["AWS_SECRET_ACCESS_KEY"],
    }
    path = workspace.root / ".dvc" / "config.local"
    _remove_dvc_options(path, options)  # those that a killed server left
    config = ConfigObj(str(path.with_name("config")), encoding="utf-8")
    config.merge(ConfigObj(str(path), encoding="utf-8"))
    remotes = [
        name
        for name, section in config.items()
        if f"{section.get('url')}/".startswith(f"s3://{BUCKET}/") and not set(section) & {*options, "profile"}
    ]
    if remotes:
        path.touch()
        path.chmod(0o600)
        local = ConfigObj(str(path), encoding="utf-8")
        local.merge({name: dict(options) for name in remotes})
        local.write()
    try:
        yield
    finally:
        _remove_dvc_options(path, options)


def _remove_dvc_options(path: Path, options: Mapping[str, str]) -> None:
    """From the remotes that have the same secret key."""
    local = ConfigObj(str(path), encoding="utf-8")
    for name, section in local.items():
        if section.get("secret_access_key") == options["secret_access_key"]:
            for option in options:
                section.pop(option, None)
            if not section:
                del local[name]
            local.write()
