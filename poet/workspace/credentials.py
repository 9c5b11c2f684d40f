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
ENV_FILE = "env"
S3_ENV_FILE = "s3.env"
OWNER_ONLY = 0o600
SECRET_BYTES = 16

# Succeeds in a shell that has AWS settings, other than those from an earlier `source .poet/env`.
_HAS_OWN_AWS_SETTINGS = (
    f'[ "$AWS_SECRET_ACCESS_KEY" != "${{{LOCAL_PREFIX}AWS_SECRET_ACCESS_KEY-unset}}" ] && {{ '
    'env | grep -qE "^AWS_(ACCESS_KEY_ID|ENDPOINT_URL|PROFILE|CONFIG_FILE|SHARED_CRED|WEB_IDENTITY|CONTAINER)" || '
    '[ "${AWS_EC2_METADATA_DISABLED-true}" != true ] || [ -e ~/.aws/config ] || [ -e ~/.aws/credentials ]; }'
)


def write_private(path: Path, text: str) -> None:
    """Write a file that only its owner can read."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(OWNER_ONLY)
    path.write_text(text)


def secret(workspace: Workspace, name: str) -> str:
    """Return a named secret. It is made at first use, and kept so that a browser's saved password goes on working."""
    path = workspace.private / "secrets" / name
    with FileLock(workspace.private / "secrets.lock"):  # `poet ui` and `poet up` may start together
        if not path.exists():
            write_private(path, secrets.token_hex(SECRET_BYTES))
        return path.read_text()


@contextmanager
def hold_server_lock(workspace: Workspace) -> Iterator[None]:
    """Hold the lock of `poet up`, and remove its environment files before and after. Raises PoetError if it is held."""
    try:
        lock = _server_lock(workspace).acquire(timeout=1)
    except Timeout:
        raise PoetError("`poet up` is running in this workspace already") from None
    with lock:
        _withdraw_environment(workspace)
        try:
            yield
        finally:
            _withdraw_environment(workspace)


def with_local_prefix(s3: Mapping[str, str]) -> dict[str, str]:
    """Return the local S3's variables under the names that Poet reads for its bucket alone."""
    return {LOCAL_PREFIX + name if name.startswith("AWS_") else name: value for name, value in s3.items()}


def in_place_of_own_settings(env: Mapping[str, str]) -> dict[str, str]:
    """Return the local S3's variables under AWS's names, for a program that is to reach no other S3."""
    local = {name.removeprefix(LOCAL_PREFIX): value for name, value in env.items() if name.startswith(LOCAL_PREFIX)}
    if not local:
        return {}
    return local | {"AWS_SESSION_TOKEN": "", "AWS_ENDPOINT_URL_S3": ""}


def publish_environment(workspace: Workspace, values: Mapping[str, str]) -> None:
    """Write .poet/env. With a local S3, it loads .poet/s3.env into shells that have no AWS settings of their own."""
    telemetry = {name: os.environ.get(name, off) for name, off in TELEMETRY_OFF.items()}
    script = _export_lines(telemetry | dict(values))
    if aws := in_place_of_own_settings(values):
        s3_file = workspace.private / S3_ENV_FILE
        write_private(s3_file, _export_lines(aws))
        script = f"sh -c {shlex.quote(_HAS_OWN_AWS_SETTINGS)} || . {shlex.quote(str(s3_file))}\n{script}"
    write_private(workspace.private / ENV_FILE, script)


def use_running_s3(workspace: Workspace | None) -> None:
    """Point this process at the bucket of a running `poet up --s3`, whether or not the shell has sourced .poet/env."""
    if workspace is None:
        return
    s3_file = workspace.private / S3_ENV_FILE
    if s3_file.exists() and _is_server_running(workspace):  # a server that was killed leaves the file behind
        os.environ.update(with_local_prefix(_read_export_lines(s3_file.read_text())))
        os.environ.setdefault("POET_STORAGE", f"s3://{BUCKET}")


@contextmanager
def local_dvc_remotes(workspace: Workspace, s3: Mapping[str, str]) -> Iterator[None]:
    """Lend the local bucket's endpoint and keys to DVC's remotes in it, unless the user gave them others."""
    options = {
        "endpointurl": s3["AWS_ENDPOINT_URL"],
        "access_key_id": s3["AWS_ACCESS_KEY_ID"],
        "secret_access_key": s3["AWS_SECRET_ACCESS_KEY"],
    }
    local_config = workspace.root / ".dvc" / "config.local"
    _remove_dvc_options(local_config, options)  # those that a killed server left
    _add_dvc_options(local_config, options)
    try:
        yield
    finally:
        _remove_dvc_options(local_config, options)


def _server_lock(workspace: Workspace) -> FileLock:
    return FileLock(workspace.private / "up.lock", timeout=0)


def _is_server_running(workspace: Workspace) -> bool:
    try:
        with _server_lock(workspace):
            return False
    except Timeout:
        return True


def _withdraw_environment(workspace: Workspace) -> None:
    for name in (ENV_FILE, S3_ENV_FILE):
        (workspace.private / name).unlink(missing_ok=True)


def _export_lines(values: Mapping[str, str]) -> str:
    return "".join(f"export {name}={shlex.quote(value)}\n" for name, value in values.items())


def _read_export_lines(script: str) -> dict[str, str]:
    assignments = [word for word in shlex.split(script) if word != "export"]
    return dict(assignment.split("=", 1) for assignment in assignments)


def _read_dvc_config(path: Path) -> ConfigObj:
    return ConfigObj(str(path), encoding="utf-8")


def _add_dvc_options(local_config: Path, options: Mapping[str, str]) -> None:
    merged = _read_dvc_config(local_config.with_name("config"))
    merged.merge(_read_dvc_config(local_config))
    remotes = []
    for name, section in merged.items():
        is_in_bucket = f"{section.get('url')}/".startswith(f"s3://{BUCKET}/")
        has_own_access = any(option in section for option in (*options, "profile"))
        if is_in_bucket and not has_own_access:
            remotes.append(name)
    if not remotes:
        return

    local_config.touch()
    local_config.chmod(OWNER_ONLY)
    config = _read_dvc_config(local_config)
    config.merge({name: dict(options) for name in remotes})
    config.write()


def _remove_dvc_options(local_config: Path, options: Mapping[str, str]) -> None:
    """Remove the options from the remotes that have the same secret key."""
    config = _read_dvc_config(local_config)
    for name, section in config.items():
        if section.get("secret_access_key") != options["secret_access_key"]:
            continue
        for option in options:
            section.pop(option, None)
        if not section:
            del config[name]
        config.write()
