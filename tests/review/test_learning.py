"""From decisions to the training data, and to MLflow."""

import shutil

import pytest
from mlflow import MlflowClient

from poet.review.outcomes import decided_texts
from poet.tracking.location import local_uri
from poet.tracking.registry import Registry
from poet.tracking.store import connect
from poet.utils.files import folder_digest
from poet.workspace.layout import Workspace
from tests.media_server import photo
from tests.review.support import reviewing, write_products
from tests.support import poet
from tests.workspace.catalogs import curated

HEADER = "id,media,aspects,description,pv,ctr\n"
NEW_IDS = [f"new{number}" for number in range(12)]


def write_shop(path, descriptions):
    """Write a catalogue with a photo for each id. Every row passes the traffic filter."""
    rows = [f"{name},{name}.png,type:top|material:cotton,{text},900000,9%\n" for name, text in descriptions.items()]
    path.parent.mkdir(exist_ok=True)
    path.write_text(HEADER + "".join(rows))
    for name in descriptions:
        path.with_name(f"{name}.png").write_bytes(photo(int(name.removeprefix("new")) + 100 * name.startswith("new")))
    return path


def make_workspace(tmp_path, monkeypatch, *options):
    shop = write_shop(tmp_path / "shop/shop.csv", {str(number): f"Top number {number}." for number in range(40)})
    poet("init", tmp_path / "w", "--catalog", shop, *options)
    monkeypatch.chdir(tmp_path / "w")
    return tmp_path / "w"


@pytest.fixture
def root(tmp_path, monkeypatch):
    return make_workspace(tmp_path, monkeypatch)


@pytest.fixture
def without_mlflow(monkeypatch):
    """Making its database takes seconds."""
    monkeypatch.setattr("poet.tracking.reviews._log_figures", lambda *_: None)


@pytest.mark.usefixtures("without_mlflow")
@pytest.mark.parametrize("has_clips", [False, True])
def test_new_products_are_trained_on_with_their_media_and_move_no_other(has_clips, model, tmp_path, monkeypatch):
    root = make_workspace(tmp_path, monkeypatch, *["--media", tmp_path / "shop"] * has_clips)
    before = {name: item.split for name, item in curated(root).items()}
    with reviewing(write_shop(tmp_path / "new/new.csv", dict.fromkeys(NEW_IDS, "")), model) as reviewer:
        reviewer.send(reviewer.products()["new0"], "rewrite", aspects="type:top|material:wool")
        texts = {name: reviewer.decide(name, text=f"Top {name}.")["text"] for name in NEW_IDS[:-2]}
        reviewer.decide(NEW_IDS[-1], "reject")
    assert decided_texts(Workspace(root)) == texts | {NEW_IDS[-1]: ""}

    assert "10 reviewed texts taken in" in poet("update")
    assert "No file has changed" in poet("update")
    items = curated(root)
    assert {name: item.split for name, item in items.items()} == before | dict.fromkeys(texts, "train")
    assert all(items[name].descriptions == [text] for name, text in texts.items())
    assert ("material", "wool") in items["new0"].aspects
    assert (root / "data/raw/shop" / items["new3"].media[0]).read_bytes() == photo(103)


@pytest.mark.usefixtures("without_mlflow")
def test_a_models_own_words_replace_no_reference_and_a_withdrawn_text_leaves(root, model, tmp_path):
    before = curated(root)
    unchanged, edited = [name for name, item in before.items() if item.split == "test"][:2]
    trained = next(name for name, item in before.items() if item.split == "train")
    original = folder_digest(root / "data/raw/shop")
    with reviewing(tmp_path / "shop/shop.csv", model) as reviewer:
        reviewer.decide(unchanged)
        reviewer.decide(edited, text="A better top.")
        draft = reviewer.decide(trained)["text"]
        assert "2 reviewed texts taken in, 1 of them for rows that stay" in poet("update")
        items = curated(root)
        assert items[unchanged] == before[unchanged]
        assert (items[edited].descriptions, items[edited].split) == (["A better top."], "test")
        assert (items[trained].descriptions, items[trained].media) == ([draft], before[trained].media)

        poet("update", "--undo")
        assert folder_digest(root / "data/raw/shop") == original
        poet("update")
        reviewer.decide(edited, "reject")
        assert "1 withdrawn" in poet("update")
    assert curated(root)[edited] == before[edited]


@pytest.mark.usefixtures("without_mlflow")
def test_an_accepted_text_outlasts_an_older_export_and_yields_to_a_newer_text(root, model, tmp_path):
    curated(root)
    old = {"new1": "Old one.", "new2": "Old two."}
    with reviewing(write_shop(tmp_path / "new/new.csv", old), model) as reviewer:
        for name in old:
            reviewer.decide(name, text=f"Accepted {name}.")
    poet("update")
    export = {str(number): f"Top number {number}." for number in range(40)} | old | {"new2": "Written later."}
    poet("update", write_shop(tmp_path / "shop/shop.csv", export))
    items = curated(root)
    assert [items[name].descriptions for name in old] == [["Accepted new1."], ["Written later."]]


@pytest.mark.slow
def test_the_shares_go_to_the_version_that_wrote_the_drafts(root, model, tmp_path):
    workspace = Workspace(root)
    client = connect(workspace)
    run_id = client.create_run(client.create_experiment("shop", (root / ".poet/mlflow/artifacts").as_uri())).info.run_id
    registry = Registry(workspace, "shop")
    writer = registry.register(shutil.copytree(model, tmp_path / "captioner"), run_id, {})
    registry.promote(writer)
    catalog = write_products(tmp_path / "new.csv")
    with reviewing(catalog, None) as reviewer:
        reviewer.decide("001")
        reviewer.decide("002", text="Ours.")
        reviewer.decide("003", "skip")
    with reviewing(write_products(catalog, {"005": "type:top"}), model) as reviewer:
        reviewer.decide("005", "reject")
    registry.demote()
    poet("update")

    client = MlflowClient(local_uri(workspace))
    expected = {"review/accepted": 0.5, "review/edited": 0.5, "review/rejected": 0, "review/decided": 2}
    assert client.get_run(run_id).data.metrics == expected
    assert {name: float(value) for name, value in client.get_model_version("poet-shop", "1").tags.items()} == expected
    (unregistered,) = client.search_runs([client.get_experiment_by_name("Reports and ratings").experiment_id])
    assert unregistered.data.metrics["review/rejected"] == 1
