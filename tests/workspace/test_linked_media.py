"""Media by URL, from `poet check` through `init` and `update` to `caption`."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from poet.catalog.local_media import with_local_media
from poet.catalog.source import open_source
from poet.catalog.table import Table
from poet.errors import PoetError
from poet.settings import Dataset
from poet.utils.files import folder_digest, read_json_lines
from poet.workspace.columns import catalog_update
from poet.workspace.fingerprints import _reachable
from poet.workspace.layout import Workspace
from tests.media_server import ALLOW, media_server, photo
from tests.support import ROOT, poet
from tests.workspace.catalogs import HEADER, curated

PRODUCTS = 30


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("POET_MEDIA_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    with media_server() as running:
        yield running


def write_shop(cells, name="shop.csv"):
    rows = "".join(f'{n},"{cell}",size:M,Dress number {n}.\n' for n, cell in enumerate(cells))
    Path(name).write_text(HEADER + rows)
    return Path(name).absolute()


def served_photos(server):
    return [server.url(f"/files/{n}.png?v=1", photo(n)) for n in range(PRODUCTS)]


def contents(root):
    """Return the content of each curated item's files, by its number."""
    raw = root / "data/raw/shop"
    return {int(name): [(raw / file).read_bytes() for file in item.media] for name, item in curated(root).items()}


def test_a_workspace_downloads_once_notices_a_change_and_undoes_it(server, tmp_path, monkeypatch):
    urls = served_photos(server)
    gone = server.url("/gone.png")
    catalog = write_shop([gone, f"{gone}, {urls[1]} {urls[0]}", *urls[2:]])
    poet("check", catalog, *ALLOW)
    poet("init", "w", "--catalog", catalog, *ALLOW)
    root = tmp_path / "w"
    monkeypatch.chdir(root)
    shutil.rmtree(tmp_path / "cache")  # as in a colleague's clone

    asked = len(server.requests)
    expected = {n: [photo(n)] for n in range(PRODUCTS)} | {0: [], 1: [photo(1), photo(0)]}
    assert contents(root) == expected
    assert len(server.requests) == asked
    notes = catalog_update(Workspace(root), "shop").take_export()  # as `poet/refresh` does
    assert notes[-2:] == [f"{gone}: HTTP 404", "No file has changed."]
    assert len(server.sent) == PRODUCTS

    before = folder_digest(root / "data/raw")
    server.url("/files/2.png?v=1", photo(200))
    server.url("/gone.png", photo(201))
    del server.files["/files/3.png?v=1"]
    output = poet("update")
    assert "1 linked files added, 1 changed" in output and "An earlier copy stands in for 1" in output
    assert len(server.sent) == PRODUCTS + 2
    assert contents(root) == expected | {0: [photo(201)], 1: [photo(201), photo(1), photo(0)], 2: [photo(200)]}
    poet("update", "--undo")
    assert folder_digest(root / "data/raw") == before


def test_a_host_is_allowed_later_and_merged_links_outlast_an_update(server, tmp_path, monkeypatch, caplog):
    poet("init", "w", "--catalog", write_shop(served_photos(server)))
    assert "add --allow-host 127.0.0.1" in caplog.text and "aspects alone: 30" in caplog.text
    assert not server.connections
    root = tmp_path / "w"
    monkeypatch.chdir(root)

    fixes = tmp_path / "fixes.csv"
    fixes.write_text(f"id,media\n5,{server.url('/better', photo(500))}\n")
    poet("update", fixes, "--merge", *ALLOW)
    assert {n: files for n, files in contents(root).items() if files} == {5: [photo(500)]}
    poet("update")
    assert contents(root) == {n: [photo(n)] for n in range(PRODUCTS)} | {5: [photo(500)]}
    poet("update", "--undo")
    poet("update", "--undo")
    assert Workspace(root).settings.datasets["shop"].allow_hosts == []


def test_a_folder_stands_for_the_links_and_paths_whose_files_it_has(server, tmp_path, monkeypatch):
    files = {"red dress.png": photo(100), "m/h/x.png": photo(101), "w/b/x.png": photo(102), "3.png": photo(103)}
    for name, content in files.items():
        (tmp_path / "clips" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "clips" / name).write_bytes(content)
    cells = [
        f"{server.url('/cdn/Red%20Dress.png?v=2')}|{server.url('/back.png', photo(0))}",
        "media/m/h/x.png|media/m/h/missing.png",
        server.url("/w/b/x.png"),
        server.url("/matched-by-id.png"),
        "",
    ]
    poet("init", "w", "--catalog", write_shop(cells + served_photos(server)[5:]), "--media", "clips", *ALLOW)
    expected = {0: [photo(100), photo(0)], 1: [photo(101)], 2: [photo(102)], 3: [photo(103)], 4: [], 5: [photo(5)]}
    assert expected.items() <= contents(tmp_path / "w").items()
    assert [path for path, _ in server.requests if not path.startswith("/files/")] == ["/back.png"]

    monkeypatch.chdir(tmp_path / "w")
    (tmp_path / "fixes.csv").write_text("id,media\n1,m/h/x.png\n")
    poet("update", "../fixes.csv", "--merge")
    assert expected.items() <= contents(tmp_path / "w").items()


def test_a_folder_that_has_none_of_the_files_loses_no_row(server, tmp_path):
    (tmp_path / "clips").mkdir()
    poet("init", "w", "--catalog", write_shop(served_photos(server)), "--media", "clips", *ALLOW)
    assert contents(tmp_path / "w") == {n: [photo(n)] for n in range(PRODUCTS)}


def test_skip_media_sends_no_request(server):
    result = json.loads(poet("check", write_shop(served_photos(server)), "--json", "--skip-media", *ALLOW))
    assert len(result["kept"]) == PRODUCTS
    assert not server.connections


def test_only_the_tables_rows_are_fetched_and_their_names_stay_known(server):
    urls = served_photos(server)
    gone = server.url("/gone.png")
    with open_source(write_shop(urls), Dataset()) as source:
        subset = replace(source, table=Table.of(["id", "media"], [["7", [urls[7], gone]]]))
        local = with_local_media(subset, ["127.0.0.1"])
    assert [Path(file).read_bytes() for file in local.references()] == [photo(7)]
    assert len(server.requests) == 2
    assert local.media_by_id() == {"7": [urls[7], gone]}


def test_a_caption_is_that_of_the_local_file_and_a_dead_link_costs_only_itself(server, small_shop, shop_model):
    video = small_shop / "videos/00001.mp4"
    url = server.url("/named-as-a-photo.jpg", video.read_bytes())
    gone = server.url("/gone.png")
    rows = f"1,{video},材质:真丝\n2,{gone}|{url},材质:真丝\n3,{gone},材质:真丝\n4,{gone},\n"
    Path("new.csv").write_text(f"id,media,aspects\n{rows}")
    poet("caption", "new.csv", "--out", "out.jsonl", "--model", shop_model, *ALLOW)
    local, linked, from_aspects, empty = read_json_lines(Path("out.jsonl"))
    assert (linked["caption"], linked["confidence"]) == (local["caption"], local["confidence"])
    assert linked["unread_media"] == from_aspects["unread_media"] == [f"{gone}: HTTP 404"]
    assert from_aspects["caption"] and from_aspects["needs_review"]
    assert "HTTP 404; and there are no aspects" in empty["error"]


def test_a_url_is_no_host(server):
    with pytest.raises(PoetError, match="is not a host"):
        poet("init", "w", "--catalog", write_shop([]), "--allow-host", server.url("/"))


def test_no_stage_and_no_server_imports_the_downloader():
    stages = [f"poet.stages.{file.stem}" for file in (ROOT / "poet/stages").glob("[a-z]*.py")]
    reached = _reachable([*stages, "poet.web.api", "poet.cluster.serving", "poet.tracking.pyfunc"], ignored=())
    assert "poet.catalog.links" in reached
    assert "poet.utils.http" not in reached
