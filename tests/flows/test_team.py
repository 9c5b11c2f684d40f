"""A team's week on `poet up --s3`, with the catalogue, media and traffic on S3. Each test builds on the last.

The team also has a bucket of its own, and its AWS settings are in the environment of `poet up`.
"""

import csv
import html
import re
import urllib.error
import urllib.request

import httpx
import pytest
import s3fs
from mlflow import MlflowClient

from poet.catalog.digests import require_unchanged
from poet.errors import PoetError
from poet.tracking.location import local_uri
from poet.utils.files import file_digest, read_json_lines
from poet.utils.processes import child_process, python
from poet.workspace.layout import Workspace
from poet.workspace.services import seaweed_program
from tests.bucket import Bucket
from tests.shop import small_workspace
from tests.support import commit, listening, on_loopback, poet, run, set_params, stages_run, wait_until
from tests.up import Ui, Up, exported

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not seaweed_program(), reason="needs SeaweedFS; see docs/development.md"),
]
CATALOG = "s3://poet/商店/catalog.csv"


def put_catalog(s3, shop, rows):
    s3.pipe(CATALOG, b"".join((shop / "catalog.csv").read_bytes().splitlines(keepends=True)[: 1 + rows]))


def put_traffic(s3, day, pv):
    """Write a day's export, in which the first product has no traffic and one id is not in the catalogue."""
    rows = "00000,0,0\n" + "".join(f"{i:05},{pv},{pv // 10}\n" for i in range(1, 90))
    s3.pipe(f"s3://poet/exports/2026-03-{day:02}.csv", f"id,pv,clicks\n{rows}stranger,5,1\n".encode())


@pytest.fixture(scope="module")
def own():
    with Bucket() as bucket:
        bucket.env["AWS_SESSION_TOKEN"] = "shops-own-token"
        yield bucket


@pytest.fixture(scope="module")
def up(tmp_path_factory, own, small_shop, tiny_backbone, without_java):
    """The workspace's servers hold the bucket, so it is made from local files and then pointed there."""
    root = small_workspace(tmp_path_factory.mktemp("team"), tiny_backbone, "--catalog", small_shop / "catalog.csv")
    run(root, "dvc", "remote", "add", "--default", "store", "s3://poet/dvc")
    with Up(root, "--s3", "--refresh", "0 3 1 1 *", **without_java, **own.env) as services:
        services.s3_env = exported(root / ".poet/s3.env")
        keys = (services.s3_env[f"AWS_{name}"] for name in ("ENDPOINT_URL", "ACCESS_KEY_ID", "SECRET_ACCESS_KEY"))
        services.s3 = s3fs.S3FileSystem(False, *keys, use_listings_cache=False)
        services.s3.put(f"{small_shop}/videos", "s3://poet/商店/", recursive=True)
        put_catalog(services.s3, small_shop, 80)
        put_traffic(services.s3, 1, 100)
        made = tmp_path_factory.mktemp("made")
        options = ["--catalog", CATALOG, "--name", "shop", "--min-pv=0", "--traffic", "s3://poet/exports/*.csv"]
        run(made, "poet", "init", *options, **services.s3_env)
        run(root, "rm", "-r", "data/raw/shop")
        (made / "data/raw/shop").rename(root / "data/raw/shop")
        set_params(root, datasets={"shop": Workspace(made).settings.datasets["shop"].model_dump(exclude_defaults=True)})
        yield services


def mlflow(up):
    return MlflowClient(local_uri(Workspace(up.root)))


def champion(up):
    return int(mlflow(up).get_model_version_by_alias("poet-shop", "champion").version)


def linked_runs(up, summary):
    link = rf"\({up.env['POET_MLFLOW_UI']}/#/experiments/\d+/runs/(\w+)\?workflowType=machine_learning\)"
    return [mlflow(up).get_run(run_id) for run_id in re.findall(link, summary)]


def status_of(url):
    try:
        return urllib.request.urlopen(url, timeout=5).status
    except urllib.error.HTTPError as error:
        return error.code
    except Exception:  # a gRPC port speaks no HTTP/1
        return None


def test_every_service_is_on_loopback_and_gives_nothing_without_its_password(up):
    addresses = listening(up.process)
    assert on_loopback(addresses)
    assert status_of(f"{up.env['POET_MLFLOW_UI']}/api/2.0/mlflow/experiments/get?experiment_id=0") == 401
    assert status_of(f"{up.s3_env['AWS_ENDPOINT_URL']}/poet/ready") == 403
    prefect_port = int(re.search(r":(\d+)/", up.env["PREFECT_API_URL"])[1])
    other_ports = {address.port for address in addresses} - {prefect_port}
    assert 200 not in {status_of(f"http://127.0.0.1:{port}/buckets/poet/ready") for port in other_ports}


def test_poet_ui_has_the_same_login_and_leaves_that_of_poet_up_alone(up, own):
    def statuses(address):
        url = f"{address}/api/2.0/mlflow/experiments/get?experiment_id=0"
        return [httpx.get(url, auth=auth, timeout=60).status_code for auth in (None, ("poet", "wrong"), login)]

    login = up.env["MLFLOW_TRACKING_USERNAME"], up.env["MLFLOW_TRACKING_PASSWORD"]
    with Ui(up.root, **own.env) as ui:
        assert statuses(ui.address) == [401, 401, 200] and ui.login == login
        assert re.search(r"/#/experiments\S*\?workflowType=machine_learning ", ui.printed)
        note = f"{ui.address}/api/2.0/mlflow-artifacts/artifacts/0/note.txt"
        httpx.put(note, content=b"note", auth=login, timeout=60).raise_for_status()
    assert statuses(up.env["POET_MLFLOW_UI"]) == [401, 401, 200]
    assert up.s3.cat("poet/mlflow/0/note.txt") == b"note"


def test_a_schedule_outlives_the_process_that_serves_it(up, tmp_path):
    with child_process(python("flows", "--ready", str(tmp_path / "ready")), up.root, up.env):
        wait_until((tmp_path / "ready").exists, 90)
    (kept,) = up.client.read_deployment_by_name("poet/refresh").schedules
    assert kept.active and kept.schedule.cron == "0 3 1 1 *"


def test_the_first_refresh_reads_s3_and_keeps_its_caches_there(up):
    summary = html.unescape(up.summary(up.trigger("refresh")))
    assert "dropped pv 1, traffic ids not in the catalogue 11" in summary and "is the first champion" in summary
    assert not list(up.root.glob("data/raw/shop/**/*.mp4")) and not list(up.root.glob(".poet/features/*"))
    assert len(up.s3.find("poet/features")) == 79 and "extracted 79, reused 0" in up.log()
    cell, report, own = linked_runs(up, summary)
    assert cell.info.run_name.startswith("poet seed 0") and cell.info.artifact_uri.startswith("s3://poet/mlflow")
    assert report.info.run_name == "report on shop" and own.data.metrics["shop/dropped pv"] == 1


def test_two_runs_with_parameters_at_once_leave_the_workspace_as_it_was(up, without_java):
    def state():
        return [
            file_digest(up.root / name)
            for name in ("params.yaml", "dvc.lock", "models/shop/poet/0/weights.safetensors")
        ]

    before = state()
    start = len(up.log())
    longer = up.trigger("train", epochs=25, settings="search.beams=2")
    stricter = up.trigger("curate", min_pv=50, min_ctr=0.09)
    summary = up.summary(longer)
    cell, report, own = linked_runs(up, summary)
    assert cell.data.params["train.epochs"] == own.data.params["train.epochs"] == "25"
    experiment = re.search(r"dvc exp apply (\S+)", html.unescape(summary))[1]
    assert cell.info.run_name.endswith(f", train.epochs=25, search.beams=2 [{experiment}]")
    for found in (cell, report, own):
        assert found.data.tags["dvc.experiment"] == experiment and str(longer) in found.data.tags["prefect.url"]
    assert linked_runs(up, up.summary(stricter))[0].data.params["filter.min_pv"] == "50"
    assert "Waiting for another run" in up.log()[start:] and "Running stage 'features@" not in up.log()[start:]
    assert state() == before and champion(up) == 1

    run(up.root, "dvc", "exp", "apply", experiment)
    output = run(up.root, "dvc", "repro", **without_java)  # unsourced, yet with the running S3 and the same MLflow
    assert "train@shop-poet-0" not in stages_run(output) and "is the new champion" in output and champion(up) == 2


def test_a_wrong_parameter_is_named(up):
    state = up.finish(up.trigger("train", settings={"train.epoch": 3}))
    assert state.is_failed() and "train.epoch: no such setting" in state.message


def test_a_refresh_retrains_only_for_new_rows_and_extracts_only_those(up, small_shop):
    put_traffic(up.s3, 2, 300)
    start = len(up.log())
    up.summary(up.trigger("refresh"))
    assert "on 2 of the 30 days to 2026-03-02" in up.log()[start:] and "Running stage 'train@" not in up.log()[start:]

    put_catalog(up.s3, small_shop, 90)
    incumbent = champion(up)
    summary = html.unescape(up.summary(up.trigger("refresh")))
    assert "extracted 10, reused 79" in up.log()[start:]
    assert "Running stage 'train@shop-poet-0'" in up.log()[start:]

    # Which of the two wins depends on the CPU. tests/tracking/test_champion.py pins the rule with fixed scores.
    challenger = incumbent + 1
    verdict = re.search(
        rf"version {challenger} \(shop/poet/0\) is (the new|registered but not) champion: "
        rf"validation \w+ ([\d.]+) against ([\d.]+) for version {incumbent}\b",
        summary,
    )
    new_score, old_score = map(float, verdict.group(2, 3))
    assert new_score > 0 and old_score > 0
    expected = ("the new", challenger) if new_score >= old_score else ("registered but not", incumbent)
    assert (verdict[1], champion(up)) == expected


def test_the_caption_deployment_reads_s3_and_obeys_its_parameters(up):
    summary = up.summary(up.trigger("caption", catalog=CATALOG, out="../-out.csv", banned=["连衣裙"], max_length=20))
    rows = list(csv.DictReader((up.root.parent / "-out.csv").open(encoding="utf-8-sig")))
    assert "Wrote 90 captions" in summary and [row["id"] for row in rows] == [f"{i:05}" for i in range(90)]
    assert f"; {sum(row['needs_review'] == 'True' for row in rows)} need" in summary
    assert all(0 < len(row["caption"]) <= 20 and "连衣裙" not in row["caption"] for row in rows)
    shown = html.unescape(summary)
    assert f"Model: models:/poet-shop/{champion(up)} " in shown and f"| 00000 | {rows[0]['caption']} |" in shown


def test_the_teams_own_bucket_is_still_reached_with_its_own_keys(up, own, small_shop):
    own.objects["a.mp4"] = (small_shop / "videos/00001.mp4").read_bytes()
    own.objects["catalog.csv"] = b"id,media\nown,a.mp4\nlocal,s3://poet/%b/videos/00002.mp4\n" % "商店".encode()
    assert "Wrote 2 captions" in up.summary(up.trigger("caption", catalog="s3://shop/catalog.csv", out="../own.csv"))

    run(up.root, "dvc", "remote", "add", "own", "s3://shop/dvc")
    run(up.root, "sh", "-ec", ". .poet/env; dvc push --remote own data/raw/shop.dvc; dvc push", **own.env)
    assert any(key.startswith("dvc/") for key in own.objects) and up.s3.find("poet/dvc")
    assert {bucket for _, bucket, _ in own.requests} == {"shop"}


def test_a_second_clone_pulls_reruns_nothing_and_captions_with_the_champion(up, small_shop, tmp_path, without_java):
    run(up.root, "dvc", "push", **up.s3_env)
    commit(up.root)
    run(tmp_path, "git", "clone", "-q", up.root, "clone")
    env = up.env | up.s3_env | without_java | {"MLFLOW_TRACKING_URI": up.env["POET_MLFLOW_UI"]}
    before = champion(up)
    run(tmp_path / "clone", "dvc", "pull", **env)
    assert stages_run(run(tmp_path / "clone", "dvc", "repro", **env)) == [] and champion(up) == before
    assert "连衣裙" in run(tmp_path / "clone", "poet", "caption", small_shop / "videos/00003.mp4", **env)


def test_an_object_replaced_after_it_was_listed_is_refused(up, small_shop, monkeypatch):
    for name, value in up.s3_env.items():
        monkeypatch.setenv(name, value)
    item = next(read_json_lines(Workspace(up.root).data("shop").items))
    files = list(zip(item["media"], item["digests"], strict=True))
    require_unchanged(files)
    up.s3.pipe(item["media"][0], b"another video")
    with pytest.raises(PoetError, match="has changed since it was listed"):
        require_unchanged(files)
    assert "not a readable video" in poet("check", CATALOG, "--no-filter")
