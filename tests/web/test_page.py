"""The page of `poet serve` and the file of `poet explain`, in a browser, at a desktop's size and at a phone's."""

import shutil
import wave
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from poet import Caption, Captioner, Wishes
from poet.inference.captioner import CaptionRequest, CaptionResult
from poet.inference.explanation import Explanation, Goal, Word
from poet.inference.view import ExplanationView
from poet.text.aspects import parse_aspects
from poet.web.api import make_app
from poet.web.explanation_file import render_explanation
from poet.web.service import Limits
from tests.inference.test_adapted import PROSE
from tests.language_models import captioner_of
from tests.support import poet
from tests.web.browser import SIZES, LocalModel, chromium, hosted, low_contrast, scrolls_sideways

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")]
both_sizes = pytest.mark.parametrize("size", SIZES)

ASPECTS = "类型:连衣裙 材质:针织 颜色:白色 颜色:黑色"
MARKUP = "<img src=x onerror=document.title='run'"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def models(shop_model, checked_model, tmp_path_factory):
    english = captioner_of(tmp_path_factory.mktemp("english"), "adapted", PROSE)
    return {"zh": Captioner.load(shop_model), "checked": Captioner.load(checked_model), "en": english}


@pytest.fixture(scope="module")
def server():
    server = SimpleNamespace(model=None)
    with hosted(make_app(lambda: server.model, Limits(upload_bytes=10**6, queue=4))) as server.address:
        yield server


@pytest.fixture
def open_page(browser, server, models):
    """Open the page. In the end no script has failed, the policy has blocked nothing and no other host was asked."""
    faults = []

    def open_page(size="desktop", model="zh"):
        server.model = LocalModel(models[model])
        locale = "en-GB" if model == "en" else "zh-CN"
        page = browser.new_context(locale=locale, permissions=["clipboard-read"], **SIZES[size]).new_page()
        own = (server.address, "blob:", "data:")
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
        page.on("request", lambda request: request.url.startswith(own) or faults.append(request.url))
        reply = page.goto(server.address)
        assert "default-src 'none'" in reply.headers["content-security-policy"]
        expect(page.locator("#version")).to_contain_text("local")
        return page

    yield open_page
    for context in browser.contexts:
        context.close()
    assert faults == []


@pytest.fixture
def videos(small_shop):
    return [small_shop / f"videos/0000{number}.mp4" for number in (1, 2)]


@pytest.fixture
def photos(tmp_path):
    for colour in ("red", "green", "blue"):
        Image.new("RGB", (60, 80), colour).save(tmp_path / f"{colour}.png")
    return [tmp_path / f"{colour}.png" for colour in ("red", "green", "blue")]


def add(page, *files):
    page.locator("input[type=file]").set_input_files(files)


def names(page):
    return page.locator("poet-media li .hint")


def aspects_field(page):
    return page.locator("poet-aspects textarea")


def captions(page):
    return page.locator("poet-caption .text")


def press_write(page):
    page.locator("button.primary").click()


def write(page):
    with page.expect_response("**/captions"):
        press_write(page)
    expect(page.locator("#status")).to_be_hidden()


def was_sent(server, *files):
    """Whether the last request held the frames of exactly these files."""
    return np.array_equal(server.model.requests[-1].pictures, server.model.captioner.read_media(files))


def test_write_waits_for_the_next_products_video_and_sends_it_alone(open_page, server, videos, tmp_path):
    page = open_page()
    add(page, videos[0])
    write(page)

    uploads = []
    page.route("**/preview", lambda route: uploads.append(route))
    second = shutil.copy(videos[1], tmp_path / "second.avi")  # a browser leaves this type to the server
    add(page, second)
    press_write(page)
    expect(page.get_by_text("正在检查 second.avi")).to_be_visible()
    page.wait_for_timeout(300)
    assert len(server.model.requests) == 1

    uploads[0].continue_()
    expect(captions(page)).to_have_count(3)
    assert was_sent(server, second)


def test_files_that_were_put_aside_come_back_for_the_same_product(open_page, videos, photos):
    page = open_page()
    add(page, videos[0])
    write(page)
    add(page, photos[0])
    expect(names(page)).to_have_text(["red.png"])
    page.get_by_role("button", name="是同一个商品").click()
    expect(names(page)).to_have_text([videos[0].name, "red.png"])


def test_after_a_refused_file_neither_it_nor_the_last_products_video_is_sent(open_page, server, videos, tmp_path):
    page = open_page()
    add(page, videos[0])
    aspects_field(page).fill(ASPECTS)
    write(page)
    (tmp_path / "broken.mp4").write_text("Not found")
    add(page, tmp_path / "broken.mp4")
    write(page)
    assert was_sent(server) and not server.model.requests[-1].unread_media

    add(page, videos[1])
    write(page)
    assert was_sent(server, videos[1]) and not server.model.requests[-1].unread_media


@both_sizes
def test_a_new_product_starts_empty_and_can_be_undone(size, open_page, videos):
    page = open_page(size)
    add(page, videos[0])
    aspects_field(page).fill(ASPECTS)
    write(page)
    page.get_by_role("button", name="新商品").click()
    expect(page.locator("poet-media li, poet-caption, .chip")).to_have_count(0)
    press_write(page)
    expect(page.locator("#error")).to_have_text("请先添加视频、图片或商品属性。")

    page.get_by_role("button", name="撤销").click()
    expect(names(page)).to_have_text([videos[0].name])
    expect(aspects_field(page)).to_have_value(ASPECTS)
    expect(captions(page)).to_have_count(3)


@both_sizes
def test_photos_gather_with_previews_and_can_be_removed(size, open_page, server, photos):
    page = open_page(size)
    red, green, blue = photos
    add(page, red)
    add(page, green)
    write(page)
    add(page, blue)
    expect(names(page)).to_have_text(["red.png", "green.png", "blue.png"])
    expect(page.locator(".thumbnail img").last).to_have_js_property("naturalWidth", 60)
    page.get_by_role("button", name="移除 green.png").click()
    write(page)
    assert was_sent(server, red, blue)


@both_sizes
def test_work_survives_a_lost_network_a_change_of_language_and_a_reload(size, open_page, server, videos):
    page = open_page(size)
    page.context.set_offline(True)
    add(page, videos[0])
    aspects_field(page).fill(ASPECTS)
    page.get_by_label("必含关键词").fill("送礼")
    press_write(page)
    expect(page.locator("#status")).to_contain_text("无法连接服务器")
    page.context.set_offline(False)
    expect(captions(page).first).to_contain_text("送礼")
    page.locator("poet-caption textarea").first.fill("改过的文案")
    written = captions(page).all_text_contents()

    for step in (page.get_by_role("button", name="English").click, page.reload):
        step()
        expect(page.get_by_label("Required keywords")).to_have_value("送礼")
        expect(names(page)).to_have_text([videos[0].name])
        expect(aspects_field(page)).to_have_value(ASPECTS)
        expect(captions(page)).to_have_text(written)
        expect(page.locator(".doubt").last).to_have_text("not checked against the photo")
    write(page)
    assert was_sent(server, videos[0])
    page.get_by_role("button", name="Undo").click()
    expect(captions(page).first).to_have_text("改过的文案")


def test_a_bad_file_is_refused_at_once_in_the_pages_language(open_page, photos, tmp_path):
    (tmp_path / "empty.jpg").touch()
    (tmp_path / "notes.txt").write_text("Not found")
    (tmp_path / "large.mp4").write_bytes(bytes(10**6 + 1))
    with wave.open(str(tmp_path / "song.wav"), "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(8000))
    shutil.copy(tmp_path / "song.wav", tmp_path / "song.mp4")
    reasons = {
        "empty.jpg": "文件是空的",
        "notes.txt": "不是可以读取的视频或图片",
        "large.mp4": "一个商品的文件最多 1 MB",
        "song.wav": "这是音频，没有画面",
        "song.mp4": "文件里没有画面",
    }
    page = open_page("phone")
    for name, reason in reasons.items():
        add(page, tmp_path / name)
        expect(page.locator(".refusal")).to_have_text([f"未添加 {name}：{reason}"])
    assert low_contrast(page) == []
    page.get_by_role("button", name="English").click()
    expect(page.locator(".refusal")).to_have_text("song.mp4 was not added: it has no video track")

    add(page, photos[0])
    expect(names(page)).to_have_text(["red.png"])
    expect(page.locator(".refusal")).to_have_count(0)

    photos[0].unlink()
    press_write(page)
    expect(page.locator(".refusal")).to_contain_text("red.png was not added: it has been moved")


def test_the_servers_errors_are_in_the_pages_language(open_page):
    page = open_page()
    aspects_field(page).fill('["a')
    expect(page.locator("poet-aspects .notice")).to_have_text("商品属性的开头像列表或字典，但格式不完整")
    aspects_field(page).fill(ASPECTS)
    page.get_by_label("必含关键词").fill(",".join(map(str, range(21))))
    press_write(page)
    expect(page.locator("#error")).to_have_text("必含关键词最多 20 个")
    page.route("**/captions", lambda route: route.fulfill(status=500, body="Internal Server Error"))
    press_write(page)
    expect(page.locator("#error")).to_have_text("服务器出错了。")


@both_sizes
def test_a_tapped_word_shows_its_frames_region_and_aspects(size, open_page, videos, tmp_path):
    page = open_page(size)
    add(page, videos[0])
    aspects_field(page).fill(ASPECTS)
    write(page)
    for card in page.locator(".candidate").all():
        text = card.locator("textarea").input_value()
        card.get_by_text("文案依据").click()
        expect(card.locator(".words")).to_have_text(text)
        quoted = ["已写入文案" if aspect[3:] in text else "未直接写入" for aspect in ASPECTS.split()]
        expect(card.locator(".uses .badge")).to_have_text(quoted)

    card = page.locator(".candidate").first
    card.get_by_text("文案依据").click()
    card.get_by_role("radio", name="针织").click()
    expect(card.locator(".panel .title")).to_contain_text("针织")
    expect(card.locator(".panel .quoted")).to_have_text("材质:针织")
    expect(card.locator(".panel .picture canvas")).to_have_count(3)
    expect(card.locator(".panel .bar")).to_have_count(3)
    expect(card.locator(".panel")).to_be_in_viewport(ratio=0.99)
    assert not scrolls_sideways(page)
    assert low_contrast(page) == []
    page.screenshot(path=tmp_path / "page.png", full_page=True)


def test_doubts_are_marked_and_go_when_their_words_are_edited_away(open_page, models, videos):
    page = open_page(model="checked")
    add(page, videos[0])
    aspects_field(page).fill(ASPECTS)
    write(page)
    caption = models["checked"].describe(videos[0], ASPECTS.split(), Wishes(3))[0]
    card = page.locator(".candidate").first
    expect(card.locator(".confidence")).to_have_text(f"置信度 {caption.confidence:.0%}")
    expect(card.locator(".doubt")).to_have_text([doubt.text + doubt.reason for doubt in caption.doubts])
    assert set(card.locator("mark").all_text_contents()) == {doubt.text for doubt in caption.doubts} != set()
    assert low_contrast(page) == []

    card.locator("textarea").fill(caption.text.replace(caption.doubts[0].text, ""))
    expect(card.locator(".doubt")).to_have_count(len(caption.doubts) - 1)


@both_sizes
def test_an_english_shop_taps_types_edits_and_copies(size, open_page, photos, tmp_path):
    page = open_page(size, "en")
    assert low_contrast(page) == []
    with page.expect_file_chooser() as choosing:
        page.get_by_role("button", name="Add a video or photos").click()
    choosing.value.set_files(photos[0])
    aspects_field(page).fill(f"name:Zephyr type:dress colour:Dark Blue material:cotton\n{MARKUP}")
    expect(page.locator(".chip")).to_have_text(["nameZephyr", "typedress", "colourDark Blue", "materialcotton", MARKUP])
    aspects_field(page).press("Enter")
    expect(captions(page).first).to_have_text("Zephyr is a dark blue dress in soft cotton jersey with pockets.")
    expect(page.locator(".unread")).to_have_text("red.png was not read: this model was trained without media")

    card = page.locator(".candidate").first
    card.get_by_text("Why this caption").click()
    card.get_by_role("radio", name="blue").click()
    expect(card.locator(".quoted")).to_have_text("colour:Dark Blue")
    card.locator("textarea").fill(f"Mine. {MARKUP}>")
    card.get_by_role("button", name="Copy").click()
    expect(card.get_by_role("button", name="Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == f"Mine. {MARKUP}>"
    assert page.title() == "Poet" and not scrolls_sideways(page)
    page.screenshot(path=tmp_path / "page.png", full_page=True)


@pytest.mark.parametrize("has_media", [True, False])
def test_the_explanations_file_stands_alone(has_media, browser, shop_model, videos, tmp_path):
    file = tmp_path / "why.html"
    options = ["--aspects", f"材质:针织|<script>:x|{MARKUP}", "--model", shop_model, "--out", file, "--language", "en"]
    printed = poet("explain", *videos[:has_media], *options)
    with browser.new_context(locale="zh-CN", offline=True, **SIZES["phone"]) as context:
        page = context.new_page()
        page.goto(file.as_uri())
        expect(captions(page)).to_have_text(printed.splitlines()[0])
        expect(page.locator(".doubt")).to_contain_text("not checked against" if has_media else "no photo or video")
        expect(page.locator(".quoted")).to_have_text("材质:针织")
        expect(page.locator(".uses li").last).to_contain_text(MARKUP)
        expect(page.locator(".picture canvas")).to_have_count(3 * has_media)
        assert low_contrast(page) == [] and not scrolls_sideways(page)
        page.screenshot(path=tmp_path / "why.png", full_page=True)


def test_the_file_shows_goals_and_a_filter_that_drops_aspects(browser, tmp_path):
    weights = np.float32([0.25, 0.75])
    goal = Goal(weights, [Word("blue", weights, None, None)], "blue")
    pictures = [np.zeros((8, 8, 3), np.uint8)] * 2
    explanation = Explanation("blue", "", pictures, [], ["colour:blue"], [], [[(0.25, False)]], [[goal]])
    request = CaptionRequest(pictures, parse_aspects("colour:blue"))
    view = ExplanationView.of(request, CaptionResult(["blue"], [], []), explanation)
    (tmp_path / "why.html").write_text(render_explanation(view, Caption("blue", 1), "", "en"), encoding="utf-8")
    with browser.new_context() as context:
        page = context.new_page()
        page.goto((tmp_path / "why.html").as_uri())
        expect(page.locator(".goal figcaption")).to_have_text(["Frame 2 · 75%", "Frame 1 · 25%"])
        expect(page.locator("td")).to_have_text("0.25 dropped")
        expect(page.locator(".uses .badge")).to_have_text("In the caption")

        page.add_style_tag(content="h1 { color: #999 }")
        assert len(low_contrast(page)) == 1  # the check itself can fail, and grey passes only in the dark
