"""The page of `poet review` in a browser, at a desktop's size and at a phone's, with a Chinese and an English model."""

import shutil
from contextlib import ExitStack
from types import SimpleNamespace

import httpx
import openpyxl
import pytest
from playwright.sync_api import expect

from tests.media_server import photo
from tests.review.support import PRODUCTS, Reviewer, english_model, rate, review_app, write_products
from tests.web.browser import SIZES, chromium, hosted, low_contrast, scrolls_sideways

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")]

MARKUP = "<img src=x onerror=document.title='run'"
WORDS = {
    "en": {"locale": "en-GB", "edit": "A cheap dress in silk.", "marks": ["cheap", "silk"], "why": "a banned word"},
    "zh": {"locale": "zh-CN", "edit": "便宜的羊毛连衣裙。", "marks": ["便宜", "羊毛"], "why": "属于禁用词"},
}
NEW_ASPECTS = {"en": ("name:Kite\ntype:dress colour:Green", "Kite"), "zh": ("类型:连衣裙 材质:亚麻", "亚麻")}


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def english(tmp_path_factory):
    return english_model(tmp_path_factory.mktemp("english"))


@pytest.fixture
def review(browser, english, request, tmp_path, monkeypatch):
    """Start a review, and open pages on it. In the end no script has failed, and no other host was asked."""
    monkeypatch.chdir(tmp_path)
    faults = []
    review = SimpleNamespace()

    def start(language="en", products=PRODUCTS):
        catalog = products and write_products(tmp_path / "new.csv", products)
        model = english
        if language == "zh":
            videos = request.getfixturevalue("small_shop") / "videos"
            rows = [f"{n},{videos}/0000{n}.mp4,类型:连衣裙|材质:真丝,旧文案\n" for n in range(4)]
            catalog.write_text("id,media,aspects,description\n" + "".join(rows), encoding="utf-8")
            model = request.getfixturevalue("shop_model")
        review.address = stack.enter_context(hosted(stack.enter_context(review_app(catalog, model))))
        review.api = catalog and Reviewer(stack.enter_context(httpx.Client(base_url=review.address)))

    def open_page(size="desktop", language="en"):
        page = browser.new_context(locale=WORDS[language]["locale"], **SIZES[size]).new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
        own = (review.address, "data:", "blob:")
        page.on("request", lambda sent: sent.url.startswith(own) or faults.append(sent.url))
        page.goto(review.address)
        expect(page.locator("#product:visible, #blank:visible")).to_have_count(1)
        return page

    review.start = start
    review.open = open_page
    with ExitStack() as stack:
        yield review
        for context in browser.contexts:
            context.close()
    assert faults == []


def shows(page, product):
    expect(page.locator("#product-title")).to_contain_text(product["id"])


@pytest.mark.parametrize("language", WORDS)
@pytest.mark.parametrize("size", SIZES)
def test_a_catalogue_is_reviewed_by_keyboard_or_by_touch(size, language, review, tmp_path):
    review.start(language)
    first, second, third, fourth = review.api.products().values()
    page = review.open(size, language)
    draft = page.locator("#draft textarea")

    def use(key, button):
        page.keyboard.press(key) if size == "desktop" else page.tap(button)

    shows(page, first)
    expect(draft).to_have_value(first["draft"])
    expect(page.locator("#present")).to_have_text(first["present"])
    expect(page.locator("#draft .doubt")).to_have_count(len(first["captions"][0]["doubts"]))
    if language == "zh":
        expect(page.locator("#media video")).to_have_js_property("readyState", 4)
    use("2", "#candidates button:nth-child(2)")
    use("a", "#accept")

    shows(page, second)
    use("e", "#edit")
    page.keyboard.press("Control+a")
    page.keyboard.type(WORDS[language]["edit"])
    expect(page.locator("#draft mark")).to_have_text(WORDS[language]["marks"])
    expect(page.locator("#draft .doubt").first).to_contain_text(WORDS[language]["why"])
    assert low_contrast(page) == [] and not scrolls_sideways(page)
    assert page.locator("#actions button").evaluate_all("all => all.every(one => one.scrollWidth <= one.clientWidth)")
    page.click("#use-present")
    expect(draft).to_have_value(second["present"])
    page.locator("#candidates button", has_text=WORDS[language]["edit"]).click()
    draft.focus()
    use("Control+Enter", "#accept")

    shows(page, third)
    use("r", "#reject")
    shows(page, fourth)
    use("u", "#undo")
    shows(page, third)
    use("s", "#skip")

    shows(page, fourth)
    aspects, expected = NEW_ASPECTS[language]
    use("w", "#correct")
    page.locator("#aspects textarea").fill(aspects)
    use("Enter", "#rewrite")
    expect(page.locator("#chips")).to_contain_text(expected)
    rewritten = draft.input_value()
    assert expected in rewritten
    use("h", "#history summary")
    expect(page.locator("#events li p")).to_have_text([rewritten])
    use("a", "#accept")

    expect(page.locator("#blank")).to_have_attribute("data-state", "finished")
    use("d", "#download")
    expect(page.locator("#downloads button").first).to_be_focused()
    with page.expect_download() as download:
        use("Enter", "#downloads button:first-child")
    download.value.save_as(tmp_path / "accepted.xlsx")
    rows = openpyxl.load_workbook(tmp_path / "accepted.xlsx").active.iter_rows(min_row=2, values_only=True)
    assert {name: (text, decision) for name, text, _, decision, _ in rows} == {
        first["id"]: (first["captions"][1]["caption"], "accepted"),
        second["id"]: (WORDS[language]["edit"], "edited"),
        fourth["id"]: (rewritten, "accepted"),
    }
    assert list(review.api.products("skipped")) == [third["id"]]


def test_a_lost_connection_a_reload_and_a_change_of_language_lose_nothing(review):
    review.start()
    page = review.open()
    page.route("**/decisions", lambda route: (route.fetch(), route.abort()))  # only the reply is lost
    page.keyboard.type("ar")
    page.locator("#draft textarea").fill(MARKUP)
    expect(page.locator("#saving")).to_have_text("Offline: 2 to send")

    page.reload()
    page.get_by_role("button", name="中文").click()
    expect(page.locator("#saving")).to_have_text("已离线：2 项待发送")
    expect(page.locator("#draft textarea")).to_have_value(MARKUP)
    page.unroute("**/decisions")
    page.click("#accept")
    expect(page.locator("#saving")).to_have_text("已保存")

    products = review.api.products()
    assert [product["status"] for product in products.values()] == ["accepted", "rejected", "edited", "pending"]
    assert len(review.api.get(f"products/{products['001']['key']}/history")) == 1
    page.click("#views [value=accepted]")
    expect(page.locator("#list")).to_contain_text(MARKUP)


def test_writing_again_keeps_the_typed_text_and_the_place_in_the_queue(review):
    review.start()
    rate({"001": 0.1, "002": 0.2, "003": 0.3, "004": 0.4})
    page = review.open()
    page.keyboard.type("jj")
    page.locator("#draft textarea").fill("My own words.")
    page.click("#correct")
    page.locator("#aspects textarea").fill("name:Kite\ntype:dress")
    page.click("#rewrite")  # the new draft has no confidence, so it goes to the top
    own = page.locator("#candidates button", has_text="My own words.")
    expect(own).to_be_visible()
    page.click("#skip")
    shows(page, {"id": "004"})

    page.click("#views [value=skipped]")
    shows(page, {"id": "003"})
    page.reload()
    own.click()
    expect(page.locator("#draft textarea")).to_have_value("My own words.")


def test_the_slower_of_two_reviewers_is_told_and_keeps_their_text(review):
    review.start()
    page = review.open()
    page.locator("#draft textarea").fill("The slower text.")
    review.api.send(review.api.products()["001"], action="accept", text="Ann's text.", reviewer="Ann")
    expect(page.locator("#views [value=accepted]")).to_have_text("Accepted 1")
    page.click("#accept")
    expect(page.get_by_role("alert")).to_contain_text("Ann changed 001 first")
    expect(page.locator("#announcement")).to_be_empty()
    assert review.api.products()["001"]["text"] == "Ann's text." and low_contrast(page) == []

    page.get_by_role("button", name="Open").click()
    expect(page.locator("#status")).to_contain_text("Ann")
    expect(page.locator("#draft textarea")).to_have_value("The slower text.")
    expect(page.locator("#events")).to_contain_text("Ann's text.")


def test_a_long_queue_is_paged_searched_and_accepted_at_once_on_a_phone(review):
    review.start(products={f"{number:03}": f"type:{'dress' if number % 2 else 'top'}" for number in range(60)})
    rate({f"{number:03}": 0.9 for number in range(50, 60)})
    page = review.open("phone")
    page.tap("#toggle-queue")
    expect(page.locator("#list li")).to_have_count(50)
    page.tap("#more")
    expect(page.locator("#list li")).to_have_count(60)
    page.fill("#search", "type:dress")
    expect(page.locator("#list li")).to_have_count(30)
    assert low_contrast(page) == [] and not scrolls_sideways(page)

    page.get_by_role("button", name="Accept all without doubts (5)").tap()
    page.tap("#confirm")
    expect(page.locator("#progress-text")).to_have_text("5 of 60 decided")
    page.tap("#undo")
    expect(page.locator("#progress-text")).to_have_text("0 of 60 decided")
    page.locator("#list button", has_text="003").tap()
    shows(page, {"id": "003"})


def test_a_catalogue_is_dropped_on_the_page_with_its_photos(review, tmp_path):
    review.start(products=None)
    page = review.open(language="zh")
    (tmp_path / "a.png").write_bytes(photo(9))
    page.set_input_files("#files", tmp_path / "a.png")
    expect(page.get_by_role("alert")).to_contain_text("请一次添加一个商品表")

    files = {"drop.csv": list(b"id,media,aspects\n7,a.png|b.png,type:top\n"), "a.png": list(photo(9))}
    transfer = """(files) => {
        const transfer = new DataTransfer();
        for (const [name, bytes] of Object.entries(files)) transfer.items.add(new File([new Uint8Array(bytes)], name));
        return transfer;
    }"""
    page.dispatch_event("#blank", "drop", {"dataTransfer": page.evaluate_handle(transfer, files)})
    expect(page.locator("#media .stage img")).to_have_js_property("naturalWidth", 900)
    expect(page.locator("#faults")).to_contain_text("b.png: 没有随商品表一起添加")
