"""`poet serve`, from an HTTP client and from a browser."""

import shutil
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import httpx
import psutil
import pytest
from mlflow import MlflowClient

from benchmarks.untrained import untrained_qwen
from poet import Captioner, PoetError, Wishes
from poet.inference.captioner import PRETRAINED_NOTE
from poet.models.config import WEIGHTS_FILE
from tests.media_server import media_server
from tests.support import environment, free_port, listening, on_loopback, poet, wait_until
from tests.web.browser import chromium

pytestmark = pytest.mark.slow
TOKEN = "a-secret-of-enough-length"
QUEUE = 40


@contextmanager
def serve(model, folder, **variables):
    """Yield a client of `poet serve`, and check that all of its processes end with it."""
    port = free_port()
    command = ["poet", "serve", f"--model={model}", f"--port={port}", "--max-upload=1", f"--max-queue={QUEUE}"]
    env = environment(POET_TOKEN=TOKEN, **variables)
    log = folder / "stderr.txt"
    with log.open("w") as stderr:
        process = psutil.Popen(command, cwd=folder, env=env, stdout=subprocess.PIPE, stderr=stderr, text=True)
    assert any("Ctrl-C" in line for line in process.stdout), log.read_text()
    headers = {"Authorization": f"Bearer {TOKEN}"}
    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=60) as client:
            client.process = process
            client.log = log
            yield client
    finally:
        started = process.children(recursive=True)
        process.terminate()
    assert not psutil.wait_procs([process, *started], 30)[1]


@pytest.fixture(scope="module")
def registry(shop_model, tmp_path_factory):
    """An MLflow in which `models:/shop@live` is the shop's model."""
    uri = f"sqlite:///{tmp_path_factory.mktemp('registry')}/mlflow.db"
    client = MlflowClient(uri, uri)
    client.create_registered_model("shop")
    publish(client, shop_model)
    return client


def publish(registry, folder):
    version = registry.create_model_version("shop", folder.as_uri())
    registry.set_registered_model_alias("shop", "live", version.version)


@pytest.fixture(scope="module")
def server(registry, tmp_path_factory):
    folder = tmp_path_factory.mktemp("serve")
    with serve("models:/shop@live", folder, MLFLOW_TRACKING_URI=registry.tracking_uri) as client:
        yield client


@pytest.fixture
def video(small_shop):
    return small_shop / "videos/00001.mp4"


def ask(server, content, name="a.mp4", **fields):
    return server.post("/captions", files={"media": (name, content)}, data=fields)


def test_it_listens_on_loopback_and_describes_itself(server):
    assert on_loopback(listening(server.process))
    assert httpx.get(server.base_url.join("/health")).json() == {"status": "ok"}
    schema = server.get("/openapi.json").json()
    assert "413" in schema["paths"]["/captions"]["post"]["responses"]
    assert {"confidence", "needs_review", "doubts"} < set(schema["components"]["schemas"]["Captions"]["required"])


def test_the_token_is_demanded(server, shop_model, monkeypatch):
    for path in ("/", "/openapi.json", "/info", "/static/base.css"):
        assert httpx.get(server.base_url.join(path), headers={"Authorization": "Bearer wrong"}).status_code == 401
    monkeypatch.delenv("POET_TOKEN", raising=False)
    with pytest.raises(PoetError, match="set POET_TOKEN"):
        poet("serve", "--model", shop_model, "--host", "0.0.0.0")


def test_concurrent_clients_each_get_what_the_python_api_gives(server, small_shop, shop_model):
    fabrics = ["真丝", "亚麻", "纯棉", "雪纺"]
    captioner = Captioner.load(shop_model)
    asked = [(small_shop / f"videos/{i:05}.mp4", f"材质:{fabrics[i % 4]}", 1 + i % 3) for i in range(64)]

    def served(file, aspects, count):
        return ask(server, file.read_bytes(), aspects=aspects, candidates=count, banned=["剪裁"] * (count == 2)).json()[
            "candidates"
        ]

    with ThreadPoolExecutor(32) as pool:
        found = list(pool.map(served, *zip(*asked, strict=True)))
    assert found == [captioner.candidates(f, a, Wishes(count, ["剪裁"] * (count == 2))) for f, a, count in asked]
    assert len({captions[0] for captions in found}) > 8


def test_each_candidate_has_its_confidence_and_doubts(server, video, shop_model):
    reply = ask(server, video.read_bytes(), aspects="材质:真丝", candidates=3, required=["送礼", "羊毛"]).json()
    described = Captioner.load(shop_model).describe(video, "材质:真丝", Wishes(3, required=["送礼，羊毛"]))
    assert "送礼" in reply["caption"] and reply["doubts"][0]["text"] == "羊毛"
    assert reply["captions"] == [caption.to_json() for caption in described]
    assert reply["captions"][0].items() <= reply.items()


def test_a_product_without_media_is_captioned_from_its_aspects(server, shop_model):
    reply = server.post("/captions", data={"aspects": "材质:真丝"}).json()
    (caption,) = Captioner.load(shop_model).describe(None, "材质:真丝")
    assert caption.to_json().items() <= reply.items()


def test_bad_input_gets_its_reason_and_no_path_is_read(server, video):
    playlist = f"ffconcat version 1.0\nfile '{video}'\n".encode()
    answers = {
        "a.mp4: the file is empty": ask(server, b""),
        "not a readable video": ask(server, playlist, name=str(video)),
        "paths and URLs are not read": server.post("/captions", data={"media": str(video)}),
        "no aspects to write from": server.post("/captions", data={"candidates": 1}),
        "candidates:": ask(server, video.read_bytes(), candidates=99),
        "start like a list": ask(server, video.read_bytes(), aspects='["a'),
    }
    for reason, answer in answers.items():
        assert answer.status_code == 422 and reason in answer.json()["detail"], answer.text


def test_no_url_is_fetched_for_a_client(server, video):
    with media_server() as other:
        url = other.url("/a.mp4", video.read_bytes())
        playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{url}\n#EXT-X-ENDLIST\n".encode()
        answers = [server.post("/captions", data={"media": url}), ask(server, playlist, name=f"{url}.m3u8")]
    assert [answer.status_code for answer in answers] == [422, 422]
    assert not other.connections


def test_a_bad_file_among_good_ones_is_named(server, video):
    answer = server.post("/captions", files=[("media", ("封面.jpg", b"")), ("media", ("a.mp4", video.read_bytes()))])
    alone = ask(server, video.read_bytes()).json()
    assert answer.json() == alone | {"unread_media": ["封面.jpg: the file is empty"]}
    assert alone["unread_media"] == []


def begin_upload(server, length):
    """Only the head of a request."""
    connection = socket.create_connection(("127.0.0.1", server.base_url.port), timeout=30)
    head = f"Authorization: Bearer {TOKEN}\r\nContent-Type: multipart/form-data; boundary=b\r\nContent-Length: {length}"
    connection.sendall(f"POST /captions HTTP/1.1\r\nHost: localhost\r\n{head}\r\n\r\n".encode())
    return connection


def test_limits_refuse_before_the_body_is_sent(server, video):
    with begin_upload(server, 10**10) as connection:
        assert b" 413 " in connection.recv(100)
    head = b'--b\r\nContent-Disposition: form-data; name="media"; filename="a"\r\n\r\n'
    undeclared = server.post(
        "/captions",
        content=iter([head, *[b"x" * 10**5] * 12]),
        headers={"Content-Type": "multipart/form-data; boundary=b"},
    )
    assert undeclared.status_code == 413
    with ExitStack() as stack:
        for _ in range(QUEUE):
            stack.enter_context(begin_upload(server, 1000))
        # One more each time, since the probe itself may have held the last place.
        wait_until(lambda: stack.enter_context(begin_upload(server, 1000)) and ask(server, b"").status_code == 503, 20)
        assert server.get("/health").status_code == 200
        assert server.post("/elsewhere").status_code == 404  # only a request for captions needs a place
    wait_until(lambda: ask(server, video.read_bytes()).status_code == 200, 20)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_page_works_with_the_token_as_a_password(server, video, shop_model):
    from playwright.sync_api import expect

    with chromium() as browser:
        page = browser.new_page(locale="zh-CN", http_credentials={"username": "anyone", "password": TOKEN})
        page.goto(str(server.base_url))
        expect(page.locator("#version")).to_have_text("模型：models:/shop/1")
        page.locator("input[type=file]").set_input_files(video)
        page.get_by_label("商品属性").fill("材质:真丝")
        page.get_by_role("button", name="生成").click()
        captions = Captioner.load(shop_model).candidates(video, "材质:真丝")
        expect(page.locator("poet-caption .text")).to_have_text(captions)


def test_another_sites_form_is_refused(server):
    answer = server.post("/captions", data={"aspects": "材质:真丝"}, headers={"Sec-Fetch-Site": "cross-site"})
    assert answer.status_code == 403


def test_it_follows_its_alias_past_a_broken_version_and_drops_no_request(
    server, registry, video, shop_model, checked_model, tmp_path
):
    broken = shutil.copytree(shop_model, tmp_path / "broken")
    (broken / WEIGHTS_FILE).write_bytes(b"cut short")
    answers = []
    done = threading.Event()

    def keep_asking():
        while not done.wait(0.1):
            answers.append(ask(server, video.read_bytes(), aspects="材质:真丝").raise_for_status().json())

    with ThreadPoolExecutor(2) as pool:
        clients = [pool.submit(keep_asking) for _ in range(2)]
        try:
            publish(registry, broken)
            wait_until(lambda: "models:/shop/2 could not be loaded" in server.log.read_text(), 60)
            publish(registry, checked_model)
            wait_until(lambda: answers and answers[-1]["version"] == "models:/shop/3", 60)
        finally:
            done.set()
    assert [client.exception() for client in clients] == [None, None]
    assert server.get("/info").json()["version"] == "models:/shop/3"

    models = {"models:/shop/1": shop_model, "models:/shop/3": checked_model}
    expected = {version: Captioner.load(folder).describe(video, "材质:真丝")[0] for version, folder in models.items()}
    assert {answer["version"] for answer in answers} == set(models)
    assert all(answer["captions"] == [expected[answer["version"]].to_json()] for answer in answers)

    registry.set_registered_model_alias("shop", "live", "1")  # a rollback is followed too
    wait_until(lambda: server.get("/info").json()["version"] == "models:/shop/1", 60)


def test_it_serves_a_model_from_the_hub(video, tmp_path):
    model = untrained_qwen("qwen2_vl", tmp_path / "qwen")
    with serve(model, tmp_path) as server:
        reply = ask(server, video.read_bytes(), aspects="material:cotton", guard=False).json()
    assert reply["caption"] == Captioner.load(model).caption(video, "material:cotton", guard=False)
    assert reply["note"] == PRETRAINED_NOTE
