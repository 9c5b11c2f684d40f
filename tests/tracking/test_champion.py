"""Which model becomes champion."""

import re
from collections import Counter
from pathlib import Path
from unittest.mock import Mock

import pytest
from mlflow import MlflowClient

from poet import Captioner, PoetError
from poet.catalog.items import Item, load_items
from poet.features.store import FeatureStore
from poet.inference.scoring import clip_reader, deciding_rows, validate
from poet.inference.trained import TrainedCaptioner
from poet.stages import evaluate, publish
from poet.tracking.champion import ChampionSelection
from poet.tracking.location import local_uri
from poet.tracking.registry import Version
from poet.utils.files import read_json, write_json
from poet.workspace.layout import Workspace
from tests.evaluation.test_ranking import finished
from tests.stored import unpack
from tests.support import set_params
from tests.tracking.support import ASPECTS, CAPTION, PHOTO, UNTRAINED, champion, reproduce


@pytest.mark.parametrize(("score", "wins"), [(30.01, True), (30.0, True), (29.99, False)])
def test_the_challenger_takes_the_alias_unless_it_scores_lower(score, wins, monkeypatch):
    tags = {"package": "today", "validation_rows": "same", "val_score": "30.0", "kind": "writer"}
    incumbent = Version("poet-shop", "1", "old run", tags)
    challenger = Version("poet-shop", "2", "new run", tags)
    registry = Mock(**{"champion.return_value": incumbent, "versions.return_value": [incumbent, challenger]})
    monkeypatch.setattr("poet.tracking.champion.Registry", lambda *_: registry)
    monkeypatch.setattr("poet.tracking.champion.digest", lambda *_: "today")
    best = finished("poet", "writer", [score])

    verdict = ChampionSelection(Mock(), [best], Path()).select({best.cell: "new run"})
    assert [call.args for call in registry.promote.call_args_list] == ([(challenger,)] if wins else [])
    assert ("is the new champion" in verdict) == wins


@pytest.mark.slow
def test_a_malformed_model_is_never_champion_and_the_look_up_loses_only_a_tie(root, capsys):
    reproduce(root, ["poet"], train=UNTRAINED)
    assert "there is no champion" in capsys.readouterr().out
    with pytest.raises(PoetError, match="shop has no champion"):
        Captioner.load()

    reproduce(root, ["poet", "nearest"])
    last_lines = capsys.readouterr().out.splitlines()[-3:]
    assert "(shop/nearest/0) is the first champion" in last_lines[0]
    assert "shop/poet/0 cannot be champion: 100% of its captions are malformed" in last_lines[1]
    assert "12 products to train on are seldom enough" in last_lines[2]
    assert Captioner.load().caption(PHOTO, ASPECTS) == CAPTION
    assert "version 1 is serving. It is nearest seed 0" in (root / ".poet/serving/shop.html").read_text()

    reproduce(root, ["nearest", "poet-plus"], train={"epochs": 30, "lr": 0.03})
    output = capsys.readouterr().out
    assert re.search(
        r"is the new champion: validation CIDEr ([\d.]+) against \1 for version 1, a lead of \+0.0", output
    )
    assert "`poet-plus` is preferred to the look-up `nearest`" in output
    assert champion(root).tags["cell"] == "shop/poet-plus/0"


@pytest.mark.slow
def test_a_few_lucky_validation_captions_do_not_hide_a_stutter(root, monkeypatch):
    captioner = Captioner.load("models/shop/poet-plus/0")
    data = Workspace(root).data("shop")
    store = FeatureStore(data.features)
    val, train = (store.split(load_items(data.items), split) for split in ("val", "train"))
    generate = captioner.generate

    def stutter_unless_validating(requests):
        caption = "新款。" if len(requests) == 2 else "新款新款。"
        return [result._replace(captions=[caption]) for result in generate(requests)]

    monkeypatch.setattr(captioner, "generate", stutter_unless_validating)
    assert validate(captioner, val[:2], train, lambda item: store[item.id], "zh").scores["malformed"] == 100


@pytest.mark.slow
def test_evaluation_captions_a_row_once_each_way_and_shows_pictures_to_a_model_that_needs_them(root, monkeypatch):
    reproduce(root, ["nearest"])
    workspace = Workspace(root)
    (cell,) = workspace.cells()
    asked = []
    caption_batch = Captioner.caption_batch

    def record(captioner, requests):
        asked.extend(requests)
        return caption_batch(captioner, requests)

    store = FeatureStore(workspace.data("shop").features)
    items = load_items(workspace.data("shop").items)
    id_of_file = {Path(item.media[0]).name: item.id for item in items}
    read_media = Mock(side_effect=lambda files: store[id_of_file[files[0].name]])
    monkeypatch.setattr(Captioner, "caption_batch", record)
    monkeypatch.setattr(Captioner, "reads_pictures", True)
    monkeypatch.setattr(TrainedCaptioner, "read_media", read_media)
    evaluate.run(workspace, cell)

    train, val, test = (len(store.split(items, split)) for split in ("train", "val", "test"))
    extra = min(train, 10)
    assert Counter(request.wishes.guard for request in asked) == {True: val + test, False: val + test + extra}
    assert read_media.call_count == val + 2 * test + extra
    assert clip_reader(Captioner.load(), store, Mock())(Item("bare", [], [], [])) == []


@pytest.mark.slow
def test_the_look_up_moves_on_to_a_neighbour_whose_description_can_stand(root):
    reproduce(root, ["nearest"])
    captioner = Captioner.load()
    assert captioner.caption(PHOTO, "材质:纯棉|颜色:绿色", guard=False) == CAPTION
    assert captioner.caption(PHOTO, "材质:雪纺|颜色:绿色") == "这款绿色连衣裙，雪纺面料轻盈飘逸。"


@pytest.mark.slow
def test_an_older_champion_that_holds_gets_todays_code_and_a_deleted_alias_goes_back_to_it(
    tmp_path, capsys, monkeypatch
):
    root = unpack("dbbcf10", tmp_path).root
    monkeypatch.chdir(root)
    score = Mock(wraps=validate)
    monkeypatch.setattr("poet.tracking.held_out.validate", score)
    with (root / "params.yaml").open("a") as params:
        params.write("guard: {banned: [面料]}\n")
    reproduce(root, ["nearest"])
    assert "version 1 remains champion, and with today's code is version 3" in capsys.readouterr().out
    # It reads the data set's features, so it competes with the data set's detector, and keeps it.
    assert score.called and all(call.args[0].detector for call in score.call_args_list)
    assert Captioner.load().detector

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


@pytest.mark.slow
def test_an_older_champion_that_is_malformed_loses_though_it_has_seen_every_validation_row(tmp_path, capsys):
    workspace = unpack("dbbcf10", tmp_path)
    (stored,) = workspace.private.glob("mlflow/artifacts/models/*/artifacts/artifacts/captioner")
    (stored / "codec.json").write_text((stored / "codec.json").read_text().replace("连衣裙", "新款新款"))
    marks = [mark for item in load_items(workspace.data("shop").items) for mark in item.identity_hashes()]
    write_json(stored / "trained_on.json", marks)
    reproduce(workspace.root, ["nearest"])
    assert "is the new champion, as the captions of version 1 are mostly malformed" in capsys.readouterr().out


@pytest.mark.slow
def test_a_champion_without_a_detector_is_replaced_if_it_reads_other_features(tmp_path, capsys):
    workspace = unpack("a22b3c5", tmp_path)
    (spec,) = workspace.private.glob("mlflow/artifacts/models/*/artifacts/artifacts/captioner/*/extractor.json")
    write_json(spec, read_json(spec) | {"frames": 3})  # as if vision.frames had changed since it was trained
    reproduce(workspace.root, ["nearest"])
    assert "is the new champion, as version 1 has no detector of details" in capsys.readouterr().out
    assert champion(workspace.root).tags["cell"] == "shop/nearest/0"


@pytest.mark.slow
def test_a_champion_that_was_renewed_before_the_upgrade_gets_a_detector_after_it(tmp_path, monkeypatch):
    root = unpack("a22b3c5", tmp_path).root
    monkeypatch.chdir(root)
    with monkeypatch.context() as older_pipeline:
        older_pipeline.setattr("poet.stages.details.run", Mock())
        reproduce(root, ["nearest"])
    assert Captioner.load().detector is None

    reproduce(root, ["nearest"])
    assert champion(root).tags["cell"] == "shop/poet-plus/0"
    assert Captioner.load().detector


@pytest.mark.parametrize(("new", "deciding"), [(20, 20), (19, 24)])
def test_near_duplicates_of_training_rows_do_not_choose_the_champion_if_enough_others_can(new, deciding):
    known = "A long dress in jersey with a round neck, short sleeves, side pockets and a flared hem."
    texts = [known.replace("A long", "Long")] * 5 + [f"Top number {number}." for number in range(new)]
    val = [Item(str(number), [], [], [text]) for number, text in enumerate(texts)]
    assert deciding_rows(val, [Item("known", [], [], [known])], "en") == val[-deciding:]
