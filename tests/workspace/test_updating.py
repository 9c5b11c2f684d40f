"""`poet update`: newer exports, sheets of corrections, and undoing either."""

import pytest

from poet.errors import PoetError
from poet.utils.files import folder_digest
from poet.workspace.layout import Workspace
from tests.support import poet, run, set_params
from tests.workspace.catalogs import HEADER, curated, described, write_catalog


@pytest.fixture
def root(tmp_path, monkeypatch):
    poet("init", tmp_path / "w", "--catalog", write_catalog(tmp_path / "shop.csv", described(120, products_per_text=3)))
    monkeypatch.chdir(tmp_path / "w")
    return tmp_path / "w"


def test_no_new_corrected_removed_or_reordered_row_moves_another(root):
    before = {name: item.split for name, item in curated(root).items()}
    newer = {f"new{number}": f"Dress number {number}." for number in range(40)}
    newer |= dict(reversed(described(120, products_per_text=3).items())) | {"003": "Corrected."}
    del newer["000"]
    assert "40 rows added, 1 changed, 1 removed" in poet("update", write_catalog(root.parent / "new.csv", newer))

    after = {name: item.split for name, item in curated(root).items()}
    del before["000"]
    assert before.items() < after.items()
    assert all(after[f"new{number}"] == after[f"{3 * number + 2:03}"] for number in range(40))
    set_params(root, split={"test": 0.6})
    assert sum(item.split == "test" for item in curated(root).values()) > list(after.values()).count("test")


@pytest.mark.parametrize("rows", [20, 0, 100])
def test_a_large_loss_is_refused_and_changes_nothing(rows, root):
    before = folder_digest(root / "data/raw"), (root / "params.yaml").read_text()
    short = write_catalog(root.parent / "short.csv", described(rows, products_per_text=3))
    with pytest.raises(PoetError, match=f"would lose {120 - rows} of 120 descriptions.*--merge.*--allow-loss"):
        poet("update", short)
    assert (folder_digest(root / "data/raw"), (root / "params.yaml").read_text()) == before
    assert f"{120 - rows} removed" in poet("update", short, "--allow-loss")


@pytest.mark.parametrize("column", ["description", "aspects"])
def test_an_export_that_has_lost_a_column_is_a_loss_too(column, root):
    with pytest.raises(PoetError, match="would lose 120 of 120"):
        poet("update", write_catalog(root.parent / "new.csv", described(120), HEADER.replace(column, "price")))


def test_a_damaged_copy_is_replaced_only_when_told(root):
    (root / "data/raw/shop/shop.csv").write_text("no header\n")
    with pytest.raises(PoetError, match="cannot be read to compare"):
        poet("update", "../shop.csv")
    assert "120 rows added" in poet("update", "../shop.csv", "--allow-loss")


def test_undo_brings_back_the_catalogue_its_edits_its_media_and_its_source(root):
    copy = root / "data/raw/shop/shop.csv"
    copy.write_text(copy.read_text().replace("Dress number 0.", "Edited by hand."))
    before = folder_digest(root / "data/raw"), Workspace(root).settings
    newer = write_catalog(root.parent / "new.csv", described(125))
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
    output = poet("update", "../fixes.csv", "--merge")
    assert "1 rows added, 2 changed, 0 removed.\n  added: x\n  changed: 001, 002" in output
    items = curated(root)
    assert len(items) == 121
    assert items["x"].digests != [""]
    assert (items["001"].descriptions, items["001"].aspects) == (["First fix."], [("size", "M")])

    write_catalog(root.parent / "shop.csv", described(120, products_per_text=3) | {"002": "The shop's own fix."})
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
    fixes = root.parent / "fixes"
    fixes.mkdir()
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
    poet(
        "init",
        tmp_path / "w",
        "--catalog",
        write_catalog(tmp_path / "shop.csv", texts),
        "--traffic",
        tmp_path / "2026*.csv",
    )
    monkeypatch.chdir(tmp_path / "w")
    before = {name: item.split for name, item in curated(tmp_path / "w").items()}
    export(2, texts)
    poet("update")
    assert before.items() < {name: item.split for name, item in curated(tmp_path / "w").items()}.items()


def test_a_catalogue_inside_the_workspace_moves_with_it(tmp_path, monkeypatch):
    (tmp_path / "a").mkdir()
    poet("init", tmp_path / "a", "--catalog", write_catalog(tmp_path / "a/shop.csv", described(30)))
    write_catalog((tmp_path / "a").rename(tmp_path / "b") / "shop.csv", described(31))
    monkeypatch.chdir(tmp_path / "b")
    assert "1 rows added" in poet("update")


def test_update_follows_the_newest_export_and_keeps_clips_and_edits(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, count in (("old.csv", 10), ("new.csv", 12)):
        (tmp_path / name).write_text("id,description\n" + "".join(f"{i},red dress\n" for i in range(count)))
    for i in range(12):
        (tmp_path / f"{i}.mp4").write_bytes(b"video %d" % i)
    assert "2 clips match no row" in poet("init", "w", "--catalog", "old.csv", "--media", ".", "--name", "shop")
    monkeypatch.chdir(tmp_path / "w")
    poet("update", "../new.csv")
    poet("update")
    assert "kept 12 of 12 rows" in run(".", "python", "-m", "poet.stages", "curate", "shop")

    (tmp_path / "w/data/raw/shop/old.csv").write_text("id,description\n1,corrected\n")
    with pytest.raises(PoetError, match="was edited"):
        poet("update")
