"""A shop's data in a workspace: its language and splits at `poet init`, and what `poet update` does to it."""

import re

import pytest

from poet.catalog.items import load_items
from poet.catalog.source import open_source
from poet.errors import PoetError
from poet.settings import Dataset
from poet.stages import curate
from poet.utils.files import folder_digest, read_json_lines
from poet.workspace.creation import WorkspacePlan
from poet.workspace.layout import Workspace
from tests.support import poet, set_params

HEADER = "id,media,aspects,description\n"


def write(path, descriptions, header=HEADER):
    rows = "".join(f"{name},{name}.mp4,size:M,{text}\n" for name, text in descriptions.items())
    path.write_text(header + rows)
    for name in descriptions:
        (path.parent / f"{name}.mp4").write_text(f"video {name}")
    return path


def described(count, products_per_text=1):
    return {f"{number:03}": f"Dress number {number // products_per_text}." for number in range(count)}


def curated(root):
    workspace = Workspace(root)
    curate.run(workspace, "shop")
    return {item.id: item for item in load_items(workspace.data("shop").items)}


@pytest.fixture
def root(tmp_path, monkeypatch):
    poet("init", tmp_path / "w", "--catalog", write(tmp_path / "shop.csv", described(120, products_per_text=3)))
    monkeypatch.chdir(tmp_path / "w")
    return tmp_path / "w"


def test_variants_with_one_description_share_a_split_but_not_in_an_older_workspace(root):
    def straddling():
        pairs = {(item.descriptions[0], item.split) for item in curated(root).values()}
        return len(pairs) - len({text for text, _ in pairs})

    assert straddling() == 0
    lines = (root / "params.yaml").read_text().splitlines(keepends=True)
    (root / "params.yaml").write_text("".join(line for line in lines if "group_descriptions" not in line))
    assert straddling() > 20


def test_a_split_that_the_file_gives_stays_whatever_the_description(tmp_path):
    rows = "".join(f"{i},{i}.mp4,Same text.,{split}\n" for i, split in enumerate(["train", "val", "test", "train"]))
    (tmp_path / "c.csv").write_text(f"id,media,description,split\n{rows}")
    assert "kept 4 of 4 rows as 4 items (train 2, val 1, test 1)" in poet("check", tmp_path / "c.csv", "--skip-media")


def test_no_new_corrected_removed_or_reordered_row_moves_another(root):
    before = {name: item.split for name, item in curated(root).items()}
    newer = {f"new{number}": f"Dress number {number}." for number in range(40)}
    newer |= dict(reversed(described(120, products_per_text=3).items())) | {"003": "Corrected."}
    del newer["000"]
    assert "40 rows added, 1 changed, 1 removed" in poet("update", write(root.parent / "new.csv", newer))

    after = {name: item.split for name, item in curated(root).items()}
    del before["000"]
    assert before.items() < after.items()
    assert all(after[f"new{number}"] == after[f"{3 * number + 2:03}"] for number in range(40))
    set_params(root, split={"test": 0.6})
    assert sum(item.split == "test" for item in curated(root).values()) > list(after.values()).count("test")


@pytest.mark.parametrize("rows", [20, 0, 100])
def test_a_large_loss_is_refused_and_changes_nothing(rows, root):
    before = folder_digest(root / "data/raw"), (root / "params.yaml").read_text()
    short = write(root.parent / "short.csv", described(rows, products_per_text=3))
    with pytest.raises(PoetError, match=f"would lose {120 - rows} of 120 descriptions.*--merge.*--allow-loss"):
        poet("update", short)
    assert (folder_digest(root / "data/raw"), (root / "params.yaml").read_text()) == before
    assert f"{120 - rows} removed" in poet("update", short, "--allow-loss")


@pytest.mark.parametrize("column", ["description", "aspects"])
def test_an_export_that_has_lost_a_column_is_a_loss_too(column, root):
    with pytest.raises(PoetError, match="would lose 120 of 120"):
        poet("update", write(root.parent / "new.csv", described(120), HEADER.replace(column, "other")))


def test_a_damaged_copy_is_replaced_only_when_told(root):
    (root / "data/raw/shop/shop.csv").write_text("no header\n")
    with pytest.raises(PoetError, match="cannot be read to compare"):
        poet("update", "../shop.csv")
    assert "120 rows added" in poet("update", "../shop.csv", "--allow-loss")


def test_undo_brings_back_the_catalogue_its_edits_its_media_and_its_source(root):
    copy = root / "data/raw/shop/shop.csv"
    copy.write_text(copy.read_text().replace("Dress number 0.", "Edited by hand."))
    before = folder_digest(root / "data/raw"), Workspace(root).settings
    newer = write(root.parent / "new.csv", described(125))
    (root.parent / "000.mp4").write_text("filmed again")

    assert "The edits in data/raw/shop/shop.csv are replaced" in poet("update", newer)
    assert (root / "data/raw/shop/000.mp4").read_text() == "filmed again"
    assert "No file has changed" in poet("update")
    poet("update", "--undo")
    assert (folder_digest(root / "data/raw"), Workspace(root).settings) == before
    with pytest.raises(PoetError, match="no update to undo"):
        poet("update", "--undo")


def test_merge_corrects_by_id_and_a_later_export_wins_only_where_it_changed(root):
    (root.parent / "fixes.csv").write_text("货号,文案,图片\n001,First fix.,\n002,Second fix.,\nx,A new one.,x.mp4\n")
    (root.parent / "x.mp4").write_text("a new video")
    assert "1 rows added, 2 changed, 0 removed.\n  added: x\n  changed: 001, 002" in poet(
        "update", "../fixes.csv", "--merge"
    )
    items = curated(root)
    assert len(items) == 121 and items["x"].digests != [""]
    assert (items["001"].descriptions, items["001"].aspects) == (["First fix."], [("size", "M")])

    write(root.parent / "shop.csv", described(120, products_per_text=3) | {"002": "The shop's own fix."})
    assert "0 rows added, 1 changed, 0 removed" in poet("update")
    items = curated(root)
    assert [items[name].descriptions[0] for name in ("001", "002", "x")] == [
        "First fix.",
        "The shop's own fix.",
        "A new one.",
    ]


@pytest.mark.parametrize(
    ("sheet", "message"),
    [
        ("id,description\n001,Fixed.\n,No id.\n", "row 3: id is empty"),
        ("id,description\n001,Fixed.\n2,Without its zeros.\n", "no id '2', and as a new row it lacks its media"),
        ("id,wording\n001,Fixed.\n", "nothing to merge"),
        ("id,description,caption\n001,Old.,Fixed.\n", "--column description=caption"),
    ],
)
def test_a_correction_that_cannot_be_used_changes_nothing(sheet, message, root):
    (root.parent / "fixes.csv").write_text(sheet)
    with pytest.raises(PoetError, match=message):
        poet("update", "../fixes.csv", "--merge")
    assert curated(root)["001"].descriptions == ["Dress number 0."]


def test_a_merged_file_replaces_no_other_products_and_outlasts_a_refresh(root):
    (fixes := root.parent / "fixes").mkdir()
    (fixes / "f.csv").write_text("id,media,description\nnew,000.mp4,Another dress.\n")
    (fixes / "000.mp4").write_text("another video")
    poet("update", fixes / "f.csv", "--merge")
    poet("update")
    items = curated(root)
    contents = [(root / "data/raw/shop" / items[name].media[0]).read_text() for name in ("000", "new")]
    assert contents == ["video 000", "another video"]


def test_new_traffic_moves_no_row(tmp_path, monkeypatch):
    def export(day, ids):
        (tmp_path / f"2026-03-0{day}.csv").write_text("id,pv,clicks\n" + "".join(f"{i},200000,20000\n" for i in ids))

    texts = described(120, products_per_text=3)
    export(1, [name for name in texts if int(name) % 3])
    poet("init", tmp_path / "w", "--catalog", write(tmp_path / "shop.csv", texts), "--traffic", tmp_path / "2026*.csv")
    monkeypatch.chdir(tmp_path / "w")
    before = {name: item.split for name, item in curated(tmp_path / "w").items()}
    export(2, texts)
    poet("update")
    assert before.items() < {name: item.split for name, item in curated(tmp_path / "w").items()}.items()


def test_a_catalogue_inside_the_workspace_moves_with_it(tmp_path, monkeypatch):
    (tmp_path / "a").mkdir()
    poet("init", tmp_path / "a", "--catalog", write(tmp_path / "a/shop.csv", described(30)))
    write((tmp_path / "a").rename(tmp_path / "b") / "shop.csv", described(31))
    monkeypatch.chdir(tmp_path / "b")
    assert "1 rows added" in poet("update")


def test_a_mix_of_languages_is_named_and_one_is_picked(tmp_path, caplog):
    texts = described(60) | {f"zh{number}": f"第{number}条红色连衣裙。" for number in range(40)}
    catalog = write(tmp_path / "shop.csv", texts)
    message = r"40% of the descriptions are Chinese and 60% English.*--language zh"
    poet("check", catalog, "--skip-media")
    assert re.search(message, caplog.text)
    with pytest.raises(PoetError, match=message):
        poet("init", tmp_path / "w", "--catalog", catalog)
    poet("init", tmp_path / "w", "--catalog", catalog, "--language", "zh")
    assert set(curated(tmp_path / "w")) == {f"zh{number}" for number in range(40)}
    assert [row["kind"] for row in read_json_lines(tmp_path / "w/data/curated/shop/dropped.jsonl")] == ["language"] * 60


def test_check_and_init_say_what_this_much_data_gives(tmp_path):
    catalog = write(tmp_path / "shop.csv", described(80))
    for command in (["check", catalog, "--skip-media"], ["init", tmp_path / "w", "--catalog", catalog]):
        assert "products to train on are seldom enough" in poet(*command)
    assert "are enough to learn" in poet("check", write(tmp_path / "large.csv", described(1700)), "--skip-media")


@pytest.mark.parametrize(("rows", "shares"), [(600, (0.15, 0.2)), (1400, (0.1, 0.25)), (2600, (0.05, 0.3))])
def test_a_small_catalogue_validates_on_more_rows_and_trains_on_as_many(rows, shares, tmp_path):
    text = "".join(f"{name},{name}.mp4,,{description}\n" for name, description in described(rows).items())
    (tmp_path / "shop.csv").write_text(HEADER + text)
    plan = WorkspacePlan()
    with open_source(tmp_path / "shop.csv", Dataset()) as source:
        plan.add_catalog(source, Dataset(), None)
    assert (plan.params["split"]["val"], plan.params["split"]["test"]) == shares
