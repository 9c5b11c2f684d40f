"""Everything in Poet that speaks S3, against a mock of a shop's own bucket."""

import errno
import os
import pickle
import re
import socket
from collections import Counter

import pytest
import s3fs
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.store.artifact.s3_artifact_repo import S3ArtifactRepository, _cached_get_s3_client

from poet.catalog.digests import list_objects, require_unchanged
from poet.tracking.store import translate_mlflow_errors
from poet.utils import storage
from poet.utils.storage import AccessDenied, Folder, StagedPath, download, object_digest
from poet.workspace import credentials
from poet.workspace.importing import traffic_exports
from poet.workspace.layout import Workspace
from poet.workspace.services import _mlflow_s3_settings
from tests.bucket import KEY_ID, RESOLVER, Bucket
from tests.support import ROOT, run

LOCAL_S3 = {
    "AWS_ENDPOINT_URL": "http://127.0.0.1:8333",
    "AWS_ACCESS_KEY_ID": "poet",
    "AWS_SECRET_ACCESS_KEY": "local-secret",
}


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """A home folder without the developer's own AWS settings, or the clients of an earlier test."""
    for name in list(os.environ):
        if re.match(r"AWS_(?!EC2)|.*_proxy$", name, re.IGNORECASE):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr("boto3.DEFAULT_SESSION", None)
    monkeypatch.setattr(storage, "RETRY_SECONDS", 2)
    s3fs.S3FileSystem.clear_instance_cache()
    _cached_get_s3_client.cache_clear()
    (tmp_path / "sitecustomize.py").write_text(RESOLVER)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr(socket, "getaddrinfo", socket.getaddrinfo)  # so that it is put back
    exec(RESOLVER, {})
    return tmp_path


def serving(bucket, monkeypatch):
    with bucket:
        for name, value in bucket.env.items():
            monkeypatch.setenv(name, value)
        yield bucket


@pytest.fixture
def oss(home, monkeypatch):
    yield from serving(Bucket(home), monkeypatch)


@pytest.fixture
def plain(home, monkeypatch):
    yield from serving(Bucket(), monkeypatch)


def write_aws_config(home, text):
    (home / ".aws").mkdir()
    (home / ".aws/config").write_text(text)


def artifacts_round_trip(folder, size):
    content = os.urandom(size)
    (folder / "weights").write_bytes(content)
    (folder / "back").mkdir(exist_ok=True)
    with translate_mlflow_errors():
        artifacts = get_artifact_repository("s3://shop/mlflow")
        artifacts.log_artifact(str(folder / "weights"), "model")
        artifacts.download_artifacts("model", str(folder / "back"))
    assert (folder / "back/model/weights").read_bytes() == content


def test_oss_holds_media_caches_and_staged_files(oss, tmp_path):
    folder = Folder("s3://shop/商店")
    folder.write("视频/a.mp4", b"clip")
    assert folder.read("视频/a.mp4") == b"clip" and folder.file_names() == {"a.mp4"}
    (listed,) = list_objects(["s3://shop/商店/视频/a.mp4", "s3://shop/商店/视频/absent.mp4"])
    require_unchanged([(listed["uri"], object_digest(listed))])
    (tmp_path / "items.jsonl").write_text("{}")
    assert StagedPath.of(tmp_path / "items.jsonl", folder).unpack().read_text() == "{}"
    folder.remove()
    assert not oss.objects
    with pytest.raises(FileNotFoundError):
        folder.read("视频/a.mp4")


def test_oss_is_recognised_in_an_aws_profile(oss, home, monkeypatch):
    write_aws_config(home, f"[profile oss]\nendpoint_url = {oss.env['AWS_ENDPOINT_URL']}\n")
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    monkeypatch.setenv("AWS_PROFILE", "oss")
    Folder("s3://shop").write("a", b"1")
    assert oss.objects == {"a": b"1"}


@pytest.mark.parametrize("size", [10, 9 * 2**20], ids=["whole", "in parts"])
def test_oss_holds_mlflows_artefacts(oss, tmp_path, size):
    artifacts_round_trip(tmp_path, size)


def test_oss_holds_ray_trains_files(oss):
    from ray.train.v2._internal.execution.storage import StorageContext

    from poet.cluster.training import run_storage

    options = pickle.loads(pickle.dumps(run_storage(Folder("s3://shop/checkpoints"))))  # as a worker gets them
    StorageContext(experiment_dir_name="ray", **options)
    assert list(oss.objects) == ["checkpoints/ray/.validate_storage_marker"]
    oss.faults = [(403, "SecurityTokenExpired")] * 9
    with pytest.raises(AccessDenied):
        run_storage(Folder("s3://shop/checkpoints"))


@pytest.mark.slow
def test_oss_is_a_dvc_remote_with_the_documented_settings(oss, home):
    write_aws_config(home, re.search(r"```ini\n(.*?)```", (ROOT / "docs/operations.md").read_text(), re.DOTALL)[1])
    root = home / "workspace"
    root.mkdir()
    (root / "data").write_text("rows")
    for command in ("init --no-scm", "remote add --default store s3://shop/dvc", "add data", "push"):
        run(root, "dvc", *command.split())
    assert list(oss.objects.values()) == [b"rows"]


def test_mlflows_server_is_given_the_rules_of_oss(oss, tmp_path, monkeypatch):
    for name, value in _mlflow_s3_settings("s3://shop").items():
        monkeypatch.setenv(name, value)
    (tmp_path / "note").write_text("note")
    S3ArtifactRepository("s3://shop/mlflow").log_artifact(str(tmp_path / "note"))
    assert oss.objects == {"mlflow/note": b"note"}


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "minio.company.localhost"])
def test_other_endpoints_keep_the_bucket_in_the_path(plain, tmp_path, monkeypatch, host):
    hosts = set()
    resolve = socket.getaddrinfo

    def record_and_resolve(name, *args, **kwargs):
        hosts.add(name)
        return resolve(name, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", record_and_resolve)
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{host}:{plain.server_port}")
    Folder("s3://shop").write("a", b"1")
    artifacts_round_trip(tmp_path, 10)
    assert plain.objects["a"] == b"1" and hosts == {host}


ACTIONS = {
    "download": lambda folder: download("s3://shop/a.mp4", folder / "a.mp4"),
    "read": lambda _: Folder("s3://shop").read("a"),
    "write": lambda _: Folder("s3://shop").write("a", b""),
    "list": lambda _: list(list_objects(["s3://shop/videos/a.mp4"])),
    "glob": lambda _: traffic_exports("s3://shop/exports/*.csv"),
    "artefacts": lambda folder: artifacts_round_trip(folder, 10),
}


@pytest.mark.parametrize(
    "fault",
    [(403, "SecurityTokenExpired"), (403, "UserDisable"), (403, ""), (401, "Unauthorized"), (400, "InvalidToken")],
    ids=str,
)
def test_a_refusal_is_access_denied_and_never_retried(plain, tmp_path, fault):
    for name, action in ACTIONS.items():
        plain.faults = [fault] * 99
        plain.requests.clear()
        with pytest.raises(AccessDenied, match="check AWS_ENDPOINT_URL and the AWS keys"):
            action(tmp_path)
        assert set(Counter(plain.requests).values()) == {1}, name


@pytest.mark.parametrize(
    "keys",
    [
        {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""},
        {"AWS_SECRET_ACCESS_KEY": ""},
        {"AWS_PROFILE": "misspelt"},
        {"AWS_CREDENTIAL_EXPIRATION": "2020-01-01T00:00:00Z"},
    ],
    ids=["none", "half", "no such profile", "expired"],
)
@pytest.mark.parametrize("action", ["download", "artefacts"])
def test_missing_or_expired_keys_stop_before_any_request(plain, tmp_path, monkeypatch, keys, action):
    for name, value in keys.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(AccessDenied):
        ACTIONS[action](tmp_path)
    assert not plain.requests


@pytest.mark.parametrize("fault", [(500, "InternalError"), (502, "BadGateway"), (503, "QpsLimitExceeded")], ids=str)
def test_an_outage_is_waited_out_on_any_system(plain, monkeypatch, fault):
    monkeypatch.delattr(errno, "EREMOTEIO", raising=False)
    plain.faults = [fault]
    Folder("s3://shop").write("a", b"1")
    assert plain.objects == {"a": b"1"} and len(plain.requests) == 2


def sourced(root, script=". .poet/env", **env):
    """Return the endpoint and key that a shell's S3 clients then use."""
    return run(root, "sh", "-ec", f"{script}; echo $AWS_ENDPOINT_URL $AWS_ACCESS_KEY_ID", **env).split()


def test_only_a_shell_without_aws_settings_is_given_the_local_s3s(home):
    workspace = Workspace(home / "a shop's workspace")
    credentials.publish_environment(workspace, credentials.with_local_prefix(LOCAL_S3))
    local = ["http://127.0.0.1:8333", "poet"]
    assert sourced(workspace.root) == local
    assert sourced(workspace.root, AWS_ACCESS_KEY_ID=KEY_ID) == [KEY_ID]
    assert sourced(workspace.root, AWS_EC2_METADATA_DISABLED="false") == []
    assert sourced(workspace.root, ". .poet/env; . .poet/s3.env", AWS_ACCESS_KEY_ID=KEY_ID) == local
    assert sourced(workspace.root, ". .poet/env; export AWS_ENDPOINT_URL=before-a-restart; . .poet/env") == local
    write_aws_config(home, "[default]\n")
    assert sourced(workspace.root) == []


def test_dvc_remotes_in_the_local_bucket_have_its_keys_only_while_it_is_served(tmp_path):
    (tmp_path / ".dvc").mkdir()
    urls = {"store": "s3://poet/dvc", "own": "s3://poetry/dvc", "minio": "s3://poet/dvc"}
    (tmp_path / ".dvc/config").write_text("".join(f"['remote \"{n}\"']\n    url = {u}\n" for n, u in urls.items()))
    local = tmp_path / ".dvc/config.local"
    before = "['remote \"minio\"']\n    endpointurl = http://127.0.0.1:9000\n"
    local.write_text(before)
    killed = credentials.local_dvc_remotes(Workspace(tmp_path), LOCAL_S3 | {"AWS_ENDPOINT_URL": "http://127.0.0.1:1"})
    killed.__enter__()
    with credentials.local_dvc_remotes(Workspace(tmp_path), LOCAL_S3):
        added = local.read_text().removeprefix(before)
        assert re.findall(r'"(\w+)"', added) == ["store"] and "http://127.0.0.1:8333" in added
        assert local.stat().st_mode & 0o077 == 0
    assert local.read_text() == before
