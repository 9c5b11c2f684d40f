"""What a review reads and serves: media, dropped catalogues, downloads, and its limits."""

import csv
import io
import shutil

import pytest
from fastapi.testclient import TestClient
from PIL import Image

from poet.errors import PoetError
from poet.settings import Dataset
from poet.web.service import Limits
from tests.media_server import media_server, photo
from tests.review.support import Reviewer, review_app, reviewing
from tests.support import poet

SHOPIFY = """Handle,Title,Body (HTML),Vendor,Type,Option1 Name,Option1 Value
gale,Gale,,Acme,dress,Size,M
hale,Hale,<p>Old.</p>,Acme,top,Size,M
"""


def shade_of(reviewer, product, number=0):
    """Return the shade of one of a product's photos, or None if it is not served."""
    reply = reviewer.client.get(f"{reviewer.path}/products/{product['key']}/media/{number}/picture")
    return Image.open(io.BytesIO(reply.content)).getpixel((0, 0))[0] if reply.status_code == 200 else None


def test_only_what_decodes_as_the_products_media_is_served(model, small_shop, tmp_path):
    (tmp_path / "a.tiff").write_bytes(photo(200, "TIFF"))
    (tmp_path / "notes.mp4").write_text("private")
    video = shutil.copy(small_shop / "videos/00001.mp4", tmp_path / "b.mp4")
    (tmp_path / "c.csv").write_text(
        "id,media,aspects\n1,a.tiff|b.mp4|notes.mp4,type:top\n2,gone.jpg,type:top\n,a.tiff,x\n"
    )
    with reviewing(tmp_path / "c.csv", model) as reviewer:
        product, failed = reviewer.products().values()
        media = f"{reviewer.path}/products/{product['key']}/media"
        assert product["media"][:2] == [{"name": "a.tiff", "kind": "photo"}, {"name": "b.mp4", "kind": "video"}]
        assert shade_of(reviewer, product) == pytest.approx(200, abs=3)
        assert (
            reviewer.client.get(f"{media}/1/video", headers={"Range": "bytes=0-9"}).content == video.read_bytes()[:10]
        )
        for route in ("0/video", "2/video", "2/picture", "3/picture", "-1/picture"):
            assert reviewer.client.get(f"{media}/{route}").status_code == 404

        assert "no such file" in failed["error"]
        assert reviewer.decide("2", text="Written by hand.")["status"] == "edited"
        assert reviewer.client.get("/catalogs").json()["catalogs"][0]["reasons"] == ["row 4: id is empty"]


def test_a_dropped_catalogue_opens_no_path_and_fetches_no_address(model, tmp_path):
    (tmp_path / "private.png").write_bytes(photo(50))
    with media_server() as server:
        linked = server.url("/linked.png", photo(100))
        (tmp_path / "c.csv").write_text(f"id,media,aspects\n1,{linked},type:top\n")
        forbidden = [tmp_path / "private.png", "../../../../private.png", "private.png", server.url("/b.png", photo(1))]
        rows = [f"{number},{name},type:top" for number, name in enumerate([linked, "photos/own.png", *forbidden])]
        sheet = ("../dropped.csv", "\n".join(["id,media,aspects", *rows]))

        with reviewing(tmp_path / "c.csv", model, reading=Dataset(allow_hosts=["127.0.0.1"])) as first:
            dropped = first.drop(sheet, ("own.png", photo(150))).json()
            reviewer = Reviewer(first.client, dropped["key"])
            products = list(reviewer.products().values())
            assert [shade_of(reviewer, product) for product in products[:2]] == pytest.approx([100, 150], abs=3)
            for product in products[2:]:
                assert product["media"] == [] and product["draft"] and "not dropped" in product["dead_links"][0]
            assert first.client.get(f"{first.path}/products/{products[1]['key']}").status_code == 404
            assert first.drop(sheet, ("own.png", photo(150))).json() == dropped
        assert [path for path, _ in server.requests] == ["/linked.png"]


def test_a_bad_drop_gets_its_reason_and_leaves_nothing(reviewer, tmp_path):
    replies = {
        "drop one catalogue": reviewer.drop(("a.png", photo(1))),
        "same name": reviewer.drop(("a.csv", "id"), ("x/a.png", b""), ("y/a.png", b"")),
        "a.csv is empty": reviewer.drop(("a.csv", b"")),
        "lists no product": reviewer.drop(("a.csv", "id,aspects\n")),
        "at most 1 MB": reviewer.drop(("a.csv", b"x" * 2 * 10**6)),
    }
    for reason, reply in replies.items():
        assert reply.status_code in (413, 422) and reason in reply.json()["detail"]
    assert len(reviewer.client.get("/catalogs").json()["catalogs"]) == 1
    assert list((tmp_path / ".poet/review/uploads").iterdir()) == []


def test_an_export_downloads_as_its_platforms_import_file(reviewer):
    assert reviewer.client.get(f"{reviewer.path}/import-file").status_code == 422
    dropped = reviewer.drop(("products_export.csv", SHOPIFY)).json()
    assert dropped["has_import_file"]
    reviewer = Reviewer(reviewer.client, dropped["key"])
    reviewer.decide("hale", text="Soft & light.")
    content = reviewer.client.get(f"{reviewer.path}/import-file").content.decode("utf-8-sig")
    (row,) = csv.DictReader(io.StringIO(content))
    assert (row["Handle"], row["Body (HTML)"]) == ("hale", "<p>Soft &amp; light.</p>")


def test_it_has_the_servers_token_and_stays_on_loopback_without_one(catalog, model, monkeypatch):
    with review_app(catalog, model, Limits(10**6, 4, token="a-secret-of-enough-length")) as app:
        for path in ("/", "/catalogs", "/catalogs/1/accepted.csv", "/catalogs/1/products/1/media/0/picture"):
            assert TestClient(app).get(path).status_code == 401
        assert TestClient(app).get("/catalogs", auth=("", "a-secret-of-enough-length")).status_code == 200
    monkeypatch.delenv("POET_TOKEN", raising=False)
    with pytest.raises(PoetError, match="set POET_TOKEN"):
        poet("review", catalog, "--model", model, "--host", "0.0.0.0")
