"""`poet init --write`: a data set for each column over one raw folder, and `poet update` for all of them."""

import shutil
from dataclasses import replace

import pytest

from poet.catalog.items import Item, load_items
from poet.catalog.shares import SplitTrial, shop_split
from poet.errors import PoetError
from poet.settings import load_settings
from poet.stages import curate, fingerprint, part_media, parts
from poet.utils.files import folder_digest
from poet.vision.spec import ExtractorSpec
from poet.workspace.layout import Workspace
from poet.workspace.split_plan import SplitPlan
from poet.workspace.trials import _copy_working_tree
from tests.support import poet, run, set_params

NO_TITLE = "001"
NO_DESCRIPTION = "002"


def write_shop(path, count=60, title="Title {}"):
    """Write a catalogue whose descriptions come in threes, and whose titles all differ."""
    lines = ["id,media,aspects,文案,Title"]
    for number in range(count):
        name = f"{number:03}"
        description = "" if name == NO_DESCRIPTION else f"Dress number {number // 3}."
        lines.append(f"{name},{name}.mp4,size:M,{description},{'' if name == NO_TITLE else title.format(number)}")
        (path.parent / f"{name}.mp4").write_text(f"video {name}")
    path.write_text("\n".join(lines) + "\n")
    return path


def curated(root, name):
    workspace = Workspace(root)
    curate.run(workspace, name)
    return {item.id: item for item in load_items(workspace.data(name).items)}


def texts(root, item_id):
    return [curated(root, name)[item_id].descriptions for name in ("shop", "shop-title")]


@pytest.fixture(scope="module")
def created(tmp_path_factory):
    folder = tmp_path_factory.mktemp("columns")
    poet("init", folder / "w", "--catalog", write_shop(folder / "shop.csv"), "--write", "description, title")
    return folder


@pytest.fixture
def root(created, tmp_path, monkeypatch):
    root = shutil.copytree(created, tmp_path / "copy", symlinks=True) / "w"
    monkeypatch.chdir(root)
    return root


def merge(root, text, *options):
    (root.parent / "fixes.csv").write_text(text)
    return poet("update", "../fixes.csv", "--merge", *options)


def test_a_product_is_in_one_split_and_an_empty_cell_costs_only_its_own_column(root):
    titles = curated(root, "shop-title")
    descriptions = curated(root, "shop")
    assert titles.keys() ^ descriptions.keys() == {NO_TITLE, NO_DESCRIPTION}
    assert titles[NO_DESCRIPTION].descriptions == ["Title 2"]
    assert all(titles[name].split == descriptions[name].split for name in titles.keys() & descriptions.keys())
    assert {item.split for item in titles.values()} == {"train", "val", "test"}


def test_a_column_with_empty_cells_withholds_no_more_than_15_percent_either(tmp_path):
    items = [Item(f"{number:03}", [f"{number}.mp4"], [], [f"Dress {number}."]) for number in range(100)]
    dealt = SplitTrial(items, {}).deal(shop_split(items))
    untitled = [item.id for item in dealt if item.split == "train"][:15]
    titles = [replace(item) for item in items if item.id not in untitled]
    notes = SplitPlan({"description": items, "title": titles}, tmp_path, None, follows_paper=False).notes()
    assert notes[1] == "title: 73 items to train on, 7 to validate and 5 to test."


def test_media_is_stored_once_and_a_clone_and_a_trial_get_the_link(root, tmp_path):
    assert "120000" in run(root, "git", "ls-tree", "HEAD", "data/raw/shop-title")
    assert [path.name for path in root.glob("data/raw/*.dvc")] == ["shop.dvc"]
    _copy_working_tree(Workspace(root), Workspace(tmp_path / "trial"))
    assert str((tmp_path / "trial/data/raw/shop-title").readlink()) == "shop"


def test_one_extractor_is_fitted_whichever_column_comes_first(root, small_shop, tiny_backbone, monkeypatch):
    for number in range(60):
        (root / f"data/raw/shop/{number:03}.mp4").unlink()
    for number in range(8):
        shutil.copy(small_shop / f"videos/{number:05}.mp4", root / f"data/raw/shop/{number:03}.mp4")
    set_params(root, vision={"backbone": str(tiny_backbone), "frames": 2, "size": 56})
    workspace = Workspace(root)
    fingerprint.run(workspace)
    for name in ("shop-title", "shop"):
        curate.run(workspace, name)
        part_media.run(workspace, name)
        parts.run(workspace, name)
        monkeypatch.setattr(parts, "fit_extractor", None)
    assert ExtractorSpec.load(root / "data/extractors/shop") == ExtractorSpec.load(root / "data/extractors/shop-title")


def test_an_export_updates_every_column_and_a_lost_column_is_refused(root):
    before = folder_digest(root / "data/raw/shop")
    with pytest.raises(PoetError, match="would lose 59 of 59 texts of the column 'Title'"):
        poet("update", write_shop(root.parent / "new.csv", title=""))
    assert folder_digest(root / "data/raw/shop") == before

    output = poet("update", write_shop(root.parent / "new.csv", 62, title="New {}"), "--dataset", "shop-title")
    assert "shop-title: 2 rows added, 59 changed" in output
    assert "shop: 2 rows added, 0 changed" in output
    assert texts(root, "061") == [["Dress number 20."], ["New 61"]]


def test_each_column_takes_its_own_corrections_until_an_export_changes_them(root):
    merge(root, "id,caption,title,aspects\n003,Better.,,size:S\n004,,Better title,\n005,,Other title,\n")
    assert texts(root, "003") == [["Better."], ["Title 3"]]
    assert texts(root, "004") == [["Dress number 1."], ["Better title"]]
    assert str(curated(root, "shop-title")["003"].aspects[0]) == "size:S"

    export = write_shop(root.parent / "new.csv")
    export.write_text(export.read_text().replace("Title 5\n", "Exported title\n"))
    poet("update", export)
    assert [texts(root, name)[1] for name in ("004", "005")] == [["Better title"], ["Exported title"]]


def test_a_sheet_of_titles_alone_is_merged_and_undone(root):
    before = folder_digest(root / "data/raw/shop")
    with pytest.raises(PoetError, match="no id '4'"):
        merge(root, "id,title\n4,Better title\n")
    merge(root, f"id,title\n{NO_TITLE},First title\n")
    assert texts(root, NO_TITLE) == [["Dress number 0."], ["First title"]]
    poet("update", "--undo")
    assert folder_digest(root / "data/raw/shop") == before


def test_descriptions_are_not_taken_for_the_titles_that_come_first(tmp_path, monkeypatch):
    root = tmp_path / "w"
    poet("init", root, "--catalog", write_shop(tmp_path / "shop.csv"), "--write", "title,description")
    monkeypatch.chdir(root)
    merge(root, "id,文案\n003,Better.\n")
    assert [curated(root, name)["003"].descriptions for name in ("shop", "shop-2")] == [["Title 3"], ["Better."]]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ("description,subtitle", "has no column 'subtitle'"),
        ("description,文案", "is named already"),
        ("description,aspects", "is the `aspects` column already"),
    ],
)
def test_a_column_that_cannot_be_written_leaves_nothing(columns, message, created, tmp_path):
    with pytest.raises(PoetError, match=message):
        poet("init", tmp_path / "w", "--catalog", created / "shop.csv", "--write", columns)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"catalog_of": "gone", "columns": {"description": "title"}}, "'gone' has no catalogue of its own"),
        ({"catalog_of": "sample"}, "set columns.description"),
        ({"catalog_of": "sample", "columns": {"description": "title"}, "catalog": "x.csv"}, "at most language"),
    ],
)
def test_a_wrong_entry_for_a_column_is_named(entry, message, bare):
    set_params(bare, datasets={"titles": entry})
    with pytest.raises(PoetError, match=message):
        load_settings(bare / "params.yaml")
