"""`poet serve`, from an HTTP client and from a browser."""

import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import httpx
import psutil
import pytest

from poet import Captioner, PoetError, Wishes
from poet.inference.captioner import PRETRAINED_NOTE
from tests.qwen import untrained_qwen
from tests.support import environment, free_port, listening, on_loopback, poet, wait_until

pytestmark = pytest.mark.slow
TOKEN = "a-secret-of-enough-length"
QUEUE = 40


@contextmanager
def serve(model, folder):
    """Yield a client of `poet serve`, and check that all of its processes end with it."""
    port = free_port()
    command = ["poet", "serve", f"--model={model}", f"--port={port}", "--max-upload=1", f"--max-queue={QUEUE}"]
    process = psutil.Popen(command, cwd=folder, env=environment(POET_TOKEN=TOKEN), stdout=subprocess.PIPE, text=True)
    assert any("Ctrl-C" in line for line in process.stdout)
    headers = {"Authorization": f"Bearer {TOKEN}"}
    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=60) as client:
            client.process = process
            yield client
    finally:
        started = process.children(recursive=True)
        process.terminate()
    assert not psutil.wait_procs([process, *started], 30)[1]


@pytest.fixture(scope="module")
def server(shop_model, tmp_path_factory):
    with serve(shop_model, tmp_path_factory.mktemp("serve")) as client:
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
    for path in ("/", "/openapi.json"):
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
def test_the_page_in_a_browser(server, video, shop_model, tmp_path):
    from playwright.sync_api import expect, sync_playwright

    aspects = "材质:真丝\n尺码:S\n<img src=x onerror=document.title='run'"
    hosts = set()
    quiet = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
        page = browser.new_page(locale="zh-CN", http_credentials={"username": "anyone", "password": TOKEN})
        page.on("request", lambda request: hosts.add(httpx.URL(request.url[:200]).host))
        page.goto(str(server.base_url))
        page.get_by_role("button", name="生成").click()
        expect(page.locator(".error")).to_have_text("请先添加视频、图片或商品属性。", timeout=30_000)
        (tmp_path / "bad.jpg").write_text("Not found")
        page.locator("input[type=file]").set_input_files([video, tmp_path / "bad.jpg"])
        expect(page.locator(".chosen")).to_have_text(f"{video.name} · bad.jpg", timeout=30_000)
        page.get_by_label("商品属性").fill(aspects)
        page.get_by_role("button", name="生成").click()
        captions = Captioner.load(shop_model).describe(video, aspects, Wishes(3))
        expect(page.locator(".candidate .caption")).to_have_text([caption.text for caption in captions], timeout=30_000)
        expect(page.locator(".confidence")).to_have_text([f"置信度 {caption.confidence:.0%}" for caption in captions])
        expect(page.locator(".doubt")).to_have_count(sum(len(caption.doubts) for caption in captions))
        expect(page.locator(".unread")).to_contain_text("未读取的文件: bad.jpg: not a readable video or photo")
        expect(page.locator("img.parts")).to_have_count(3)
        expect(page.locator(".aspects .kept").first).to_contain_text("保留")
        expect(page.locator(".why")).to_contain_text("<img src=x onerror")
        page.screenshot(path=tmp_path / "page.png", full_page=True)
        assert page.title() == "Poet"
        page.get_by_role("link", name="English").click()
        expect(page.get_by_role("button", name="Write")).to_be_visible(timeout=30_000)
    assert hosts - {""} == {"127.0.0.1"}


def test_it_serves_a_model_from_the_hub(video, tmp_path):
    model = untrained_qwen("qwen2_vl", tmp_path / "qwen")
    with serve(model, tmp_path) as server:
        reply = ask(server, video.read_bytes(), aspects="material:cotton", guard=False).json()
    assert reply["caption"] == Captioner.load(model).caption(video, "material:cotton", guard=False)
    assert reply["note"] == PRETRAINED_NOTE
