"""Which model becomes champion, whose it is, and how a stored one may be used. Stages run in this process."""

import base64
import shutil
import subprocess

import httpx
import pytest
from mlflow import MlflowClient

from poet import Captioner, PoetError
from poet.catalog.items import Item, load_items
from poet.features.store import FeatureStore
from poet.stages import curate, evaluate, fingerprint, publish, report, text, train
from poet.tracking.location import local_uri
from poet.utils.files import write_json
from poet.utils.processes import child_process
from poet.workspace.layout import Workspace
from tests.stored import unpack
from tests.support import free_port, poet, set_params

pytestmark = pytest.mark.slow
UNTRAINED = {"epochs": 1, "lr": 1e-9}
PHOTO, ASPECTS, CAPTION = "data/raw/shop/2.png", "材质:纯棉", "这款蓝色连衣裙，纯棉面料柔软透气。"
OWN_CLASS = """
from pathlib import Path

from poet.models.baselines.lstm import MeanPoolLSTM

Path("ran.txt").touch()


class Mine(MeanPoolLSTM):
    pass
"""


@pytest.fixture(autouse=True)
def quicker(without_java, monkeypatch):
    monkeypatch.setenv("PATH", without_java["PATH"])


@pytest.fixture
def root(tmp_path, monkeypatch):
    """With its features extracted, and no MLflow."""
    root = unpack("dbbcf10", tmp_path).root
    shutil.rmtree(root / ".poet/mlflow")
    monkeypatch.chdir(root)
    return root


def reproduce(root, cells, **sections):
    set_params(root, matrix={"models": cells}, **sections)
    workspace = Workspace(root)
    fingerprint.run(workspace)
    curate.run(workspace, "shop")
    text.run(workspace, "shop")
    for cell in workspace.cells():
        train.run(workspace, cell)
        evaluate.run(workspace, cell)
    report.run(workspace)
    publish.run(workspace)


def champion(root, name="poet-shop", uri=None):
    return MlflowClient(uri or local_uri(Workspace(root))).get_model_version_by_alias(name, "champion")


def test_a_malformed_model_is_never_champion_and_the_look_up_loses_only_a_tie(root, capsys):
    reproduce(root, ["poet"], train=UNTRAINED)
    assert "there is no champion" in capsys.readouterr().out
    with pytest.raises(PoetError, match="shop has no champion"):
        Captioner.load()

    reproduce(root, ["poet", "nearest"])
    last_lines = capsys.readouterr().out.splitlines()[-4:]
    assert "(shop/nearest/0) is the first champion" in last_lines[0]
    assert "shop/poet/0 cannot be champion: 100% of its captions are malformed" in last_lines[1]
    assert "12 products to train on are seldom enough" in last_lines[3]
    assert Captioner.load().caption(PHOTO, ASPECTS) == CAPTION

    reproduce(root, ["nearest", "poet-plus"], train={"epochs": 30, "lr": 0.03})
    assert "is the new champion: validation ROUGE_L 100.00 against 100.00" in capsys.readouterr().out
    assert champion(root).tags["cell"] == "shop/poet-plus/0"


def test_a_few_lucky_validation_captions_do_not_hide_a_stutter(root, monkeypatch):
    captioner = Captioner.load("models/shop/poet-plus/0")
    data = Workspace(root).data("shop")
    store = FeatureStore(data.features)
    val, train = (store.split(load_items(data.items), split) for split in ("val", "train"))
    monkeypatch.setattr(captioner, "write", lambda rows, _: ["新款。" if len(rows) == 2 else "新款新款。"] * len(rows))
    assert evaluate.guarded_scores(captioner, val[:2], train, lambda item: store[item.id])["malformed"] == 100


@pytest.mark.parametrize(("new", "deciding"), [(20, 20), (19, 24)])
def test_near_duplicates_of_training_rows_do_not_choose_the_champion_if_enough_others_can(new, deciding):
    known = "A long dress in jersey with a round neck, short sleeves, side pockets and a flared hem."
    texts = [known.replace("A long", "Long")] * 5 + [f"Top number {number}." for number in range(new)]
    val = [Item(str(number), [], [], [text]) for number, text in enumerate(texts)]
    assert evaluate.deciding_rows(val, [Item("known", [], [], [known])], "en") == val[-deciding:]


def test_the_look_up_moves_on_to_a_neighbour_whose_description_can_stand(root):
    reproduce(root, ["nearest"])
    captioner = Captioner.load()
    assert captioner.caption(PHOTO, "材质:纯棉|颜色:绿色", guard=False) == CAPTION
    assert captioner.caption(PHOTO, "材质:雪纺|颜色:绿色") == "这款绿色连衣裙，雪纺面料轻盈飘逸。"


def test_an_older_champion_that_holds_gets_todays_code_and_a_deleted_alias_goes_back_to_it(tmp_path, capsys):
    root = unpack("dbbcf10", tmp_path).root
    with (root / "params.yaml").open("a") as params:
        params.write("guard: {banned: [面料]}\n")
    reproduce(root, ["nearest"])
    assert "version 1 remains champion, and with today's code is version 3" in capsys.readouterr().out

    client = MlflowClient(local_uri(Workspace(root)))
    client.delete_registered_model_alias("poet-shop", "champion")
    publish.run(Workspace(root))
    assert int(champion(root).version) == 3 and champion(root).tags["cell"] == "shop/poet-plus/0"

    client.set_registered_model_alias("poet-shop", "champion", "2")  # a person's choice stands until new results come
    publish.run(Workspace(root))
    client.delete_registered_model_alias("poet-shop", "champion")
    publish.run(Workspace(root))
    assert int(champion(root).version) == 2

    set_params(root, guard={"banned": ["面料", "爆款"]})  # the words that a version carries count against no one
    client.set_registered_model_alias("poet-shop", "champion", "3")
    publish.run(Workspace(root))
    assert champion(root).tags["cell"] == "shop/poet-plus/0"


def test_an_older_champion_that_is_malformed_loses_though_it_has_seen_every_validation_row(tmp_path, capsys):
    workspace = unpack("dbbcf10", tmp_path)
    (stored,) = workspace.private.glob("mlflow/artifacts/models/*/artifacts/artifacts/captioner")
    (stored / "codec.json").write_text((stored / "codec.json").read_text().replace("连衣裙", "新款新款"))
    marks = [mark for item in load_items(workspace.data("shop").items) for mark in item.marks()]
    write_json(stored / "trained_on.json", marks)
    reproduce(workspace.root, ["nearest"])
    assert "is the new champion, as the captions of version 1 are mostly malformed" in capsys.readouterr().out


def test_two_workspaces_on_one_mlflow_keep_their_own_champions(tmp_path, monkeypatch):
    first, second = (unpack(commit, tmp_path / commit).root for commit in ("dbbcf10", "8f3dbf8"))
    shared = f"sqlite:///{tmp_path}/shared.db"
    for experiment in ("shop", "Reports and ratings"):
        MlflowClient(shared).create_experiment(experiment, (tmp_path / "files").as_uri())
    monkeypatch.setenv("MLFLOW_TRACKING_URI", shared)
    catalog = second / "data/raw/shop/catalog.csv"
    catalog.write_text(catalog.read_text().replace("连衣裙", "衬衫"))
    for root, garment in ((first, "连衣裙"), (second, "衬衫"), (first, "连衣裙")):
        monkeypatch.chdir(root)
        reproduce(root, ["nearest"])
        assert garment in Captioner.load().caption(PHOTO, ASPECTS)
    assert len(MlflowClient(shared).search_registered_models()) == 2


def test_every_new_workspace_has_an_id_of_its_own(tmp_path):
    for name in ("a", "b"):
        poet("init", tmp_path / name)
    assert len({Workspace(tmp_path / name).settings.workspace_id for name in ("a", "b")} - {None}) == 2


def test_a_folder_under_models_searches_as_it_was_scored(root, tmp_path, monkeypatch):
    reproduce(root, ["nearest"], search={"beams": 2, "length_penalty": 0.5})
    monkeypatch.chdir(tmp_path)
    search = Captioner.load(root / "models/shop/nearest/0").search
    assert (search.beams, search.length_penalty) == (2, 0.5)


def test_a_users_class_runs_only_with_consent_or_in_its_workspace(root, tmp_path, monkeypatch):
    (root / "mine.py").write_text(OWN_CLASS)
    reproduce(root, ["mine"], models={"mine": {"base": "mine.py:Mine"}}, train=UNTRAINED)
    (root / "mine.py").unlink()
    folder = root / "models/shop/mine/0"
    assert type(Captioner.load(folder).model).__name__ == "Mine"

    config = folder / "model.json"
    config.write_text(config.read_text().replace("ran.txt", "tampered.txt"))
    for place in (root, tmp_path):
        monkeypatch.chdir(place)
        with pytest.raises(PoetError, match="--trust-code"):
            poet("caption", root / PHOTO, "--model", folder)
        assert not (place / "tampered.txt").exists()
    Captioner.load(folder, trust_code=True)
    assert (tmp_path / "tampered.txt").exists()


def test_mlflows_server_takes_content_and_no_path_and_obeys_the_shops_words(root):
    with (root / "params.yaml").open("a") as params:
        params.write("guard: {banned: [柔软]}\n")
    reproduce(root, ["nearest"])
    address = f"http://127.0.0.1:{(port := free_port())}"
    command = f"mlflow models serve -m models:/poet-shop@champion --env-manager local --port {port}".split()

    def ask(**row):
        return httpx.post(f"{address}/invocations", json={"dataframe_records": [row]}, timeout=60, trust_env=False)

    with child_process(
        command, root, {"MLFLOW_TRACKING_URI": local_uri(Workspace(root))}, stderr=subprocess.PIPE
    ) as server:
        assert any("Uvicorn running" in line for line in server.stderr)
        by_content = ask(content=base64.b64encode((root / PHOTO).read_bytes()).decode(), aspects=ASPECTS)
        by_path = ask(media=str(root / PHOTO))
    assert by_content.json()["predictions"][0]["caption"] == "这款蓝色连衣裙。"
    assert by_path.status_code == 400 and "reads no paths" in by_path.text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"path_or_uri": "http://127.0.0.1:9/m"}, "is a web address"), ({"device": "mps"}, "mps")],
)
def test_a_web_address_and_another_device_are_refused(arguments, message, root):
    with pytest.raises(PoetError, match=message):
        Captioner.load(**{"path_or_uri": "models/shop/poet-plus/0"} | arguments)
