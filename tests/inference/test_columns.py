"""`poet caption` in a workspace that writes several columns."""

import json
import shutil
from dataclasses import replace

import pytest

from poet import Captioner, PoetError
from poet.inference import catalog_job
from poet.tracking import resolve
from poet.utils.files import read_json_lines
from poet.vision.extractor import Extractor
from poet.vision.spec import ExtractorSpec
from tests.support import poet, set_params

ASPECTS = "材质:真丝"


@pytest.fixture
def champions(bare, shop_model, small_shop, monkeypatch):
    """Each data set's champion, as MLflow would resolve it. The one for titles spells a word differently."""
    titles = shutil.copytree(shop_model, bare / "titles")
    (titles / "codec.json").write_text((titles / "codec.json").read_text().replace("面料", "布料"))
    folders = {None: shop_model, "sample": shop_model, "sample-title": titles}
    monkeypatch.setattr(resolve, "_registered_folder", lambda uri, workspace, scratch, dataset=None: folders[dataset])
    entry = {"catalog_of": "sample", "columns": {"description": "title"}}
    set_params(bare, datasets={"sample-title": entry}, matrix={"datasets": ["sample", "sample-title"]})
    for name in "ab":
        shutil.copy(small_shop / "videos/00001.mp4", bare / f"{name}.mp4")
    (bare / "c.csv").write_text(f"id,media,aspects,title\na,a.mp4,{ASPECTS},old\ngone,gone.mp4,,\nb,b.mp4,{ASPECTS},\n")
    monkeypatch.chdir(bare)
    return shop_model, titles


@pytest.fixture
def expected(champions):
    description, title = (Captioner.load(folder).caption("a.mp4", ASPECTS) for folder in champions)
    assert description != title
    return description, title


@pytest.fixture
def calls(expected, monkeypatch):
    """The extractors' calls, by the method's name."""
    names = []
    for name in ("read", "encode"):
        real = getattr(Extractor, name)
        monkeypatch.setattr(Extractor, name, lambda *given, name=name, real=real: names.append(name) or real(*given))
    return names


def test_one_product_gets_each_column_behind_its_name(expected, calls):
    description, title = expected
    assert poet("caption", "a.mp4", "--aspects", ASPECTS) == f"description: {description}\ntitle: {title}\n"
    assert calls == ["read", "encode"]
    reply = json.loads(poet("caption", "a.mp4", "--aspects", ASPECTS, "--json"))
    assert (reply["caption"], reply["columns"]["title"]["caption"]) == expected


def test_a_named_model_and_unrelated_data_sets_give_one_bare_caption(champions, expected, bare):
    assert poet("caption", "a.mp4", "--aspects", ASPECTS, "--model", champions[1]) == f"{expected[1]}\n"
    set_params(bare, datasets={"sample-title": {"catalog": "other.csv"}})
    assert poet("caption", "a.mp4", "--aspects", ASPECTS) == f"{expected[0]}\n"


def test_a_catalogue_gains_named_columns_and_its_media_is_read_once(expected, calls, bare):
    poet("caption", "c.csv", "--out", "out.jsonl", "--candidates", 2)
    first, gone, _ = read_json_lines(bare / "out.jsonl")
    assert (first["caption"], first["title"], first["title (input)"]) == (*expected, "old")
    assert first["title_doubts"][0]["text"] == first["title"]
    assert {"title_confidence", "title_needs_review", "title_2", "title_2_confidence"} < first.keys()
    assert (gone["title"], gone["title_needs_review"], gone["error"]) == (None, True, "row 3: gone.mp4: no such file")
    assert calls == ["read", "read", "read", "encode"]


def test_a_champion_with_another_extractor_reads_the_media_itself(champions, calls):
    extractor = champions[1] / "extractor"
    replace(ExtractorSpec.load(extractor), frames=2).save(extractor)
    poet("caption", "c.csv", "--out", "out.xlsx")
    assert calls.count("encode") == 2


def test_a_stopped_job_keeps_every_column_and_needs_the_same_champions(champions, expected, bare, monkeypatch):
    asked = []
    real = catalog_job.caption_rows

    def stops_once(tasks, job):
        asked.append(tasks[0].row)
        if len(asked) == 2:
            raise PoetError("stopped")
        return real(tasks, job)

    monkeypatch.setattr(catalog_job, "ROWS_PER_TASK", 1)
    monkeypatch.setattr(catalog_job, "caption_rows", stops_once)
    with pytest.raises(PoetError, match="stopped"):
        poet("caption", "c.csv", "--out", "out.jsonl")
    (champions[1] / "changed").touch()
    with pytest.raises(PoetError, match="another model"):
        poet("caption", "c.csv", "--out", "out.jsonl")
    (champions[1] / "changed").unlink()
    poet("caption", "c.csv", "--out", "out.jsonl")
    assert asked == [2, 3, 3, 4]
    assert next(read_json_lines(bare / "out.jsonl"))["title"] == expected[1]
