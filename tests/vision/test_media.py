"""A product's files, from the catalogue to the caption: those that are bad, are no media, or are refused by S3."""

import json
import shutil
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import numpy as np
import pytest
import torch
from PIL import Image

from poet import Captioner, PoetError
from poet.catalog.media_finder import MediaFinder
from poet.catalog.source import open_source
from poet.features.extraction import fill_cache
from poet.features.store import FeatureCache
from poet.settings import Dataset, Parts, Vision
from poet.utils.files import read_json_lines
from poet.utils.storage import AccessDenied, Folder
from poet.vision.extractor import fit_extractor
from poet.workspace.importing import import_catalog
from tests.support import poet

GONE = "gone.jpg: no such file"
TALL = "tall.jpg: one side is more than 16 times the other"


@pytest.fixture
def shop(tmp_path, monkeypatch):
    folder = tmp_path / "shop"
    folder.mkdir()
    for colour in ("red", "green"):
        Image.new("RGB", (60, 80), colour).save(folder / f"{colour}.jpg")
    Image.new("RGB", (75, 1500), "pink").save(folder / "tall.jpg")
    monkeypatch.chdir(folder)
    return folder


def write_catalog(folder, *cells):
    rows = [f"{number},{cell},A dress.\n" for number, cell in enumerate(cells)]
    (folder / "catalog.csv").write_text("".join(["id,media,description\n", *rows]))
    return folder / "catalog.csv"


def test_check_keeps_a_product_with_a_bad_file_and_names_the_file(shop, caplog):
    found = json.loads(poet("check", write_catalog(shop, "gone.jpg|red.jpg|tall.jpg", "tall.jpg", "a.jpg"), "--json"))
    assert [item["id"] for item in found["kept"]] == ["0", "1"]
    assert found["dropped"] == [{"id": "2", "row": 4, "reason": "a.jpg: no such file"}]
    assert caplog.messages == [f"row 2, id '0' is kept without {GONE} | {TALL}"]


def test_a_caption_comes_from_the_good_files_and_the_others_are_named(shop, shop_model, caplog):
    captioner = Captioner.load(shop_model)
    expected = captioner.caption("red.jpg")
    assert "not read" not in caplog.text
    assert captioner.caption(["gone.jpg", "red.jpg", "tall.jpg"]) == expected
    assert f"Media that was not read: {GONE} | {TALL}" in caplog.messages
    assert poet("caption", "red.jpg", "tall.jpg", "--model", shop_model) == f"{expected}\n"
    assert f"Media that was not read: {TALL}" in caplog.messages

    catalog = write_catalog(shop, "gone.jpg|red.jpg|tall.jpg", "tall.jpg")
    poet("caption", catalog, "--out", "out.jsonl", "--model", shop_model)
    mixed, tall = read_json_lines(shop / "out.jsonl")
    assert mixed["caption"] == expected
    assert mixed["unread_media"] == [GONE, TALL]
    assert tall["caption"]
    assert "unread_media" not in tall


def test_only_media_is_copied_into_a_workspace(shop, small_shop, tmp_path, caplog):
    for name in ("notes.txt", "id_rsa"):
        (tmp_path / name).write_text("private")
    (shop / "link.jpg").symlink_to(tmp_path / "id_rsa")
    shutil.copy(shop / "red.jpg", shop / "photo")
    shutil.copy(small_shop / "videos/00000.mp4", shop / "video.mp4_720p")
    (shop / "alias.jpg").symlink_to(shop / "photo")
    np.save(shop / "frames.npy", np.ones((1, 2)))
    private = ["../notes.txt", f"{tmp_path}/id_rsa", "link.jpg"]
    catalog = write_catalog(shop, *private, "../notes.txt|green.jpg", "photo|alias.jpg|video.mp4_720p", "frames.npy")
    with open_source(catalog, Dataset()) as source:
        import_catalog(source, tmp_path / "raw/catalog.csv")
    copied = {path.name for path in (tmp_path / "raw").rglob("[!.]*") if path.is_file()}
    assert copied == {"catalog.csv", "green.jpg", "photo", "alias.jpg", "video.mp4_720p", "frames.npy"}
    assert caplog.messages == [f"{name} is not a video or a photo, and is left out" for name in private]
    dropped = json.loads(poet("check", catalog, "--json", "--skip-media"))["dropped"]
    assert [row["reason"] for row in dropped] == [f"media {name} is not a video or a photo" for name in private]


def test_a_link_in_a_folder_of_clips_must_lead_to_media(shop, tmp_path):
    (tmp_path / "notes.txt").write_text("private")
    (shop / "7.jpg").symlink_to(tmp_path / "notes.txt")
    with pytest.raises(PoetError, match=r"7\.jpg is not a video or a photo"):
        MediaFinder(clips=shop)({"id": "7"})


class RefusingHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = b"<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"
        self.send_response(403)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET


@pytest.fixture
def refusing_s3(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), RefusingHandler) as server:
        Thread(target=server.serve_forever).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "expired")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "expired")
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield
        server.shutdown()


def test_refused_keys_stop_whatever_reads_media(refusing_s3, shop, shop_model, tiny_backbone, tmp_path):
    media = [shop / "red.jpg", "s3://shop/a.jpg"]
    catalog = write_catalog(shop, "red.jpg|s3://shop/a.jpg")
    vision = Vision(backbone=str(tiny_backbone))
    cache = FeatureCache(Folder(tmp_path / "cache"))
    for read in (
        lambda: Captioner.load(shop_model).caption(media),
        lambda: poet("caption", catalog, "--out", "out.csv", "--model", shop_model),
        lambda: poet("check", catalog),
        lambda: fit_extractor([media], vision, Parts(), tmp_path / "extractor", torch.device("cpu")),
        lambda: fill_cache({"ab": [(file, "") for file in media]}, shop_model / "extractor", cache),
    ):
        with pytest.raises(AccessDenied):
            read()
    assert not (shop / "out.csv").exists()
    assert not cache.keys()
