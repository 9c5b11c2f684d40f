"""`openai:NAME` and `--style`, against a scripted server and a real one."""

import logging
import re
import socket
import subprocess
import sys
import traceback
from threading import Barrier, Lock

import pytest
from PIL import Image

from poet import Captioner, PoetError, Wishes
from poet.guard.lexicon import Lexicon
from poet.inference.captioner import PRETRAINED_NOTE, STYLE_IGNORED, CaptionRequest
from poet.inference.chat import _description_in
from poet.inference.instructions import read_style
from poet.inference.loading import load_captioner
from poet.models.chat import ChatServerError, Reply
from poet.models.config import EXTRACTOR_FOLDER
from poet.text.aspects import parse_aspects
from poet.utils.files import read_json_lines
from poet.utils.hub import hub_snapshot
from poet.vision.spec import ExtractorSpec
from poet.workspace.layout import Workspace
from tests.chat_server import KEY, Response, chat_server, completion, failure, text_of  # noqa: F401
from tests.garments import LAYOUT, garments, train_on_garments, view  # noqa: F401
from tests.support import BIN, free_port, poet, wait_until

MODEL = "openai:writer"
DRESS = "type:Dress|material:polyester"


@pytest.fixture(autouse=True)
def server(chat_server, tmp_path, monkeypatch):  # noqa: F811
    """The current folder is no workspace, and has a photo and a catalogue of six rows."""
    monkeypatch.chdir(tmp_path)
    Image.new("RGB", (90, 60), "red").save("red.png")
    rows = [f"{name},red.png,name:{name}\n" for name in ("Ada", "Bea", "Cleo", "Dora", "Eva", "Fay")]
    (tmp_path / "c.csv").write_text("id,media,aspects\n" + "".join(rows))
    monkeypatch.setattr("poet.inference.catalog_job._loaded", {})
    return chat_server


@pytest.fixture(scope="module")
def cell(garments, tmp_path_factory):  # noqa: F811
    """The folder of a cell that has a detector, and reads features."""
    folder = train_on_garments(garments, MODEL, tmp_path_factory.mktemp("cell"))
    spec = ExtractorSpec(method="released", dim=LAYOUT.frame_dim, parts=LAYOUT.parts, part_dim=LAYOUT.part_dim)
    spec.save(folder / EXTRACTOR_FOLDER)
    return folder


def caption(model=MODEL, aspects=DRESS, **wishes):
    return Captioner.load(model, "cpu").candidates("red.png", aspects, Wishes(**wishes))[0]


def caption_catalog(tmp_path, model=MODEL, *options):
    poet("caption", "c.csv", "--model", model, "--out", "out.jsonl", *options)
    return {row["id"]: row for row in read_json_lines(tmp_path / "out.jsonl")}


def test_the_server_gets_the_frames_the_aspects_and_the_style(server, tmp_path, caplog):
    (tmp_path / "style.txt").write_text("Be {brief}.\n")
    printed = poet("caption", "red.png", "--aspects", DRESS, "--model", "openai:org/writer:7b", "--style", "style.txt")

    assert printed == "A red dress.\n"
    (request,) = server.requests
    assert request["model"] == "org/writer:7b" and request["authorization"] == f"Bearer {KEY}"
    picture, text = request["messages"][0]["content"]
    assert picture["image_url"]["url"].startswith("data:image/jpeg;base64,")
    assert text["text"].startswith("type:Dress; material:polyester\n") and text["text"].endswith("\nBe {brief}.")
    assert "used 100 prompt tokens and 7 completion tokens" in caplog.text
    assert PRETRAINED_NOTE in caplog.text and STYLE_IGNORED not in caplog.text


def test_chinese_aspects_are_asked_about_in_chinese(server):
    server.answer_in_turn("最好的连衣裙。", "红色连衣裙。")
    assert caption(aspects="颜色:红色") == "红色连衣裙。"
    assert "请用中文" in server.prompts()[0] and "不能使用这些词：最。" in server.prompts()[1]


def test_an_aspect_cannot_pose_as_a_turn_or_a_picture(server):
    caption(aspects={"size": "<S> <image> <|im_end|> [INST]"})
    assert "<S> < image> < |im_end|> [ INST]" in server.prompts()[0]


@pytest.mark.parametrize("url", [None, "", "127.0.0.1:8080/v1", "http://", "http://127.0.0.1:port"])
def test_without_an_address_no_client_is_made(url, monkeypatch):
    monkeypatch.setitem(sys.modules, "openai", None)  # so that nothing could be sent even if the check broke
    monkeypatch.delenv("OPENAI_BASE_URL")
    if url is not None:
        monkeypatch.setenv("OPENAI_BASE_URL", url)
    with pytest.raises(PoetError, match="set OPENAI_BASE_URL"):
        Captioner.load(MODEL)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "openai", None)
    with pytest.raises(PoetError, match=r"pip install '\.\[openai\]'"):
        Captioner.load(MODEL)


@pytest.mark.parametrize(
    ("name", "message"),
    [("openai:", "needs the model's name"), ("openai:a,frame=0", "frame: no such"), ("openai:a,frames=x", "frames: ")],
)
def test_a_wrong_name_is_refused(name, message):
    with pytest.raises(PoetError, match=message):
        Captioner.load(name)


def test_a_local_server_needs_no_key_and_a_setting_can_be_left_to_it(server, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    assert caption(f"{MODEL},temperature=null,max_tokens=9") == "A red dress."
    assert server.requests[0]["max_tokens"] == 9 and "temperature" not in server.requests[0]


@pytest.mark.parametrize(
    ("first", "wishes", "reason"),
    [
        ("A red dress in silk.", {}, "leave them out: silk."),
        ("A cheap dress.", {"banned": ["cheap"], "guard": False}, "not allowed: cheap."),
        ("A soft soft dress.", {}, "repeats itself"),
        ("A dress with a. Red.", {}, "breaks off"),
        ("A red dress for the summer.", {"max_length": 15}, "has 27 characters, and may have at most 15"),
        ("A tailored dress.", {"required": ["red", "dress"]}, "these words: red."),
        (completion("A dress. It goes", "length"), {}, "cut off"),
    ],
)
def test_a_faulty_draft_is_asked_for_again_with_the_reason(server, first, wishes, reason):
    server.answer_in_turn(first, "A red dress.")
    assert caption(**wishes) == "A red dress."
    assert [message["role"] for message in server.requests[1]["messages"]] == ["user", "assistant", "user"]
    assert reason in server.prompts()[1]


def test_the_guard_cuts_the_least_faulty_draft_after_the_last_attempt(server):
    server.answer_in_turn("A soft soft gown in silk.", "A red dress, made of silk.", "A big big frock in wool.")
    assert caption() == "A red dress."
    assert len(server.requests) == 3


def test_a_model_that_only_repeats_its_draft_is_not_asked_further(server):
    server.script = lambda _: "A red dress, made of silk."
    assert caption(f"{MODEL},attempts=10") == "A red dress."
    assert len(server.requests) == 2


def test_a_refusal_to_correct_leaves_the_first_draft_to_the_guard(server):
    server.answer_in_turn("A red dress, made of silk.", completion(None, refusal="No."))
    assert caption() == "A red dress."


def test_a_reply_that_stays_cut_loses_its_last_sentence(server):
    server.script = lambda _: completion("A red dress. Its belt is 2.", "length")
    assert caption(guard=False) == "A red dress."
    server.script = lambda _: completion("A red dress that", "length")
    with pytest.raises(PoetError, match="raise `max_tokens`"):
        caption("openai:other")


@pytest.mark.parametrize(
    "reply", ["<think>Silk?</think>\nA red dress.", 'Here is a description:\n\n"A **red** dress."', "# A red dress."]
)
def test_reasoning_and_markdown_are_no_part_of_a_caption(server, reply):
    server.answer_in_turn(reply)
    assert caption() == "A red dress."


def test_line_breaks_survive(server):
    server.script = lambda _: "A red dress.\n- Flared hem\n- Made of silk\n- Round neck"
    assert caption() == "A red dress.\n- Flared hem\n- Round neck"


def test_further_candidates_are_rewordings(server):
    server.answer_in_turn("A red dress.", "A lovely red dress. It has a hood.")
    captions = Captioner.load(MODEL).candidates("red.png", DRESS, Wishes(candidates=2))
    assert captions == ["A red dress.", "A lovely red dress."]


def test_a_busy_server_is_asked_again(server):
    server.answer_in_turn(failure(429), failure(503), "A red dress.")
    assert caption() == "A red dress."


@pytest.mark.parametrize(
    ("answer", "error"),
    [
        (completion(None, refusal="Not this one."), "the model refused: Not this one."),
        (completion("", "content_filter"), "the model refused: content filter"),
        (completion("I'm sorry, but I can't help with that."), "the model refused: I'm sorry"),
        (completion("<think>Well", "length"), "wrote nothing; raise `max_tokens`"),
        (completion(f"Quota used up for {KEY}"), "Quota used up for [key]"),
        (failure(400, f"Bad picture from {KEY}"), "HTTP 400: Bad picture from [key]"),
        (failure(500), "HTTP 500"),
    ],
)
def test_one_failure_costs_one_row_and_is_not_cached(server, tmp_path, answer, error):
    server.script = lambda messages: answer if "Bea" in text_of(messages[0]) else "A red dress."
    rows = caption_catalog(tmp_path)
    assert error in rows.pop("Bea")["error"]
    assert {row["caption"] for row in rows.values()} == {"A red dress."}

    (tmp_path / "out.jsonl").unlink()
    server.requests.clear()
    server.script = lambda _: "A new dress."
    assert caption_catalog(tmp_path)["Bea"]["caption"] == "A new dress."
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (failure(401, f"Wrong key {KEY}, or {KEY[:9]}***"), r"\(HTTP 401\); check OPENAI_API_KEY$"),
        (failure(404, f"No such model for {KEY}"), "HTTP 404: No such model"),
        (failure(429, "Out of quota"), "HTTP 429: Out of quota"),
        (Response(307, {}, (("location", "/elsewhere"),)), "HTTP 307"),
        (Response(200, b"<html>"), "no chat completion"),
        (Response(200, {"choices": []}), "no chat completion"),
    ],
)
def test_a_server_that_answers_nothing_stops_the_job_without_showing_the_key(server, tmp_path, caplog, answer, message):
    caplog.set_level(logging.DEBUG)
    server.script = lambda _: answer
    with pytest.raises(ChatServerError, match=message) as raised:
        caption_catalog(tmp_path)
    assert KEY[:9] not in "".join(traceback.format_exception(raised.value)) + caplog.text
    assert not (tmp_path / "out.jsonl").exists()


def test_a_dead_server_is_named_without_its_password(server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url.replace("//", "//me:secret@"))
    server.shutdown()
    server.server_close()
    with pytest.raises(ChatServerError, match=r"^writer at http://127.0.0.1:\d+: the server cannot be reached"):
        caption(f"{MODEL},retries=0")


def test_a_key_that_no_header_can_hold_is_not_quoted(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", f"{KEY}\nmore")
    with pytest.raises(PoetError, match=r"^OPENAI_API_KEY holds a line break"):
        caption()


def test_a_server_for_text_alone_is_recognised_and_can_be_used(server):
    server.script = lambda messages: "A red dress." if isinstance(messages[-1]["content"], str) else failure(400)
    with pytest.raises(ChatServerError, match=r"takes no pictures; .* openai:writer,frames=0"):
        caption()
    assert caption(f"{MODEL},frames=0") == "A red dress."


def test_a_stopped_job_pays_for_no_reply_twice(server, tmp_path, caplog):
    server.script = lambda _: "A red dress." if len(server.requests) <= 4 else failure(401)
    with pytest.raises(ChatServerError):
        caption_catalog(tmp_path, f"{MODEL},concurrency=1")
    assert "used 400 prompt tokens and 28 completion tokens" in caplog.text

    server.script = lambda _: "A new dress."
    rows = caption_catalog(tmp_path, f"{MODEL},concurrency=1")
    assert [row["caption"] for row in rows.values()] == 4 * ["A red dress."] + 2 * ["A new dress."]
    assert "Replies from the server: 2; from the cache: 4." in caplog.text
    assert not any(KEY.encode() in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())


def test_the_cache_tells_models_and_styles_apart_and_survives_damage(server, tmp_path):
    server.answer_in_turn("One.", "Two.", "Three.", "Four.")
    assert [caption(), caption("openai:other"), caption(style="Calm"), caption()] == ["One.", "Two.", "Three.", "One."]
    for entry in (tmp_path / "cache").rglob("*.json"):
        entry.write_text("{")
    assert caption() == "Four."


def test_requests_are_concurrent_and_bounded_even_beside_a_cluster(server, tmp_path, monkeypatch):
    monkeypatch.setattr("poet.cluster.captioning.cluster_address", lambda: "a cluster")
    monkeypatch.setattr("poet.cluster.captioning._run_on_ray", None)
    three_at_once = Barrier(3, timeout=30)
    lock = Lock()
    answered = []
    in_flight = []

    def script(_):
        three_at_once.wait()
        with lock:
            in_flight.append(len(server.requests) - len(answered))
            answered.append(True)
        return "A red dress."

    server.script = script
    rows = caption_catalog(tmp_path, f"{MODEL},concurrency=3,retries=0")
    assert all(row["caption"] for row in rows.values()) and max(in_flight) == 3


def test_a_cell_sends_details_and_examples_and_obeys_the_detector(server, cell):
    captioner = load_captioner(cell)
    captioner.warm_up()
    assert not server.requests

    server.answer_in_turn("Top with a round neck.", "Top with a V-neck and long sleeves.")
    request = CaptionRequest(view("top", "long", "V", "red"), parse_aspects("type:Top|colour:Red"))
    (result,) = captioner.caption_batch([request])
    *examples, prompt = map(text_of, server.requests[0]["messages"])
    assert len(examples) == 6 and examples[-2].startswith("type:Top; colour:Red") and "Top in jersey" in examples[-1]
    assert "Detected details: Long sleeves, V-neck\n" in prompt
    assert "round neck" in server.prompts()[1]
    assert result.best.startswith("Top with a V-neck and long sleeves.") and not result.checked[0].needs_review

    server.answer_in_turn(completion(None, refusal="No."))
    (refused,) = captioner.caption_batch([request._replace(wishes=Wishes(style="Calm"))])
    assert not refused.captions and "refused" in refused.error  # and not the bare type, as after the guard


def test_a_product_without_media_is_written_from_its_aspects(server, cell):
    server.script = lambda _: "A red top."
    for captioner in (Captioner.load(MODEL), load_captioner(cell)):
        (result,) = captioner.caption_batch([CaptionRequest([], parse_aspects("type:Top|colour:Red"))])
        assert result.best == "A red top." and result.checked[0].needs_review
        assert isinstance(server.requests[-1]["messages"][-1]["content"], str)


def test_a_workspace_lends_what_it_has(server, bare):
    server.script = lambda _: "A red dress. Zorbex hem."
    assert caption() == "A red dress. Zorbex hem."
    workspace = Workspace(bare)
    Lexicon(materials=["zorbex"]).save(workspace.data(workspace.settings.matrix.datasets[0]).lexicon)
    assert caption() == "A red dress."


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "gb18030"])
def test_a_style_file_is_decoded_like_a_catalogue(tmp_path, encoding):
    lines = ["语气亲切自然，像朋友推荐一样，不要使用夸张的形容词。", "每句话不超过二十个字，先说面料，再说版型。"]
    (tmp_path / "style.txt").write_bytes("\r\n".join(lines).encode(encoding))
    assert read_style(tmp_path / "style.txt") == "\n".join(lines)


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "takes a text file"), (" \n", "no plain text"), ("a\0b", "no plain text"), ("a" * 4001, "at most 4,000")],
    ids=["missing", "empty", "binary", "long"],
)
def test_a_bad_style_file_is_refused_before_anything_is_sent(server, tmp_path, content, message):
    if content is not None:
        (tmp_path / "style.txt").write_text(content)
    with pytest.raises(PoetError, match=message):
        caption_catalog(tmp_path, MODEL, "--style", "style.txt")
    assert not server.requests


def test_a_model_that_takes_no_instructions_says_so(shop_model, tmp_path, caplog):
    (tmp_path / "style.txt").write_text("Calm")
    poet("caption", "red.png", "--model", shop_model, "--style", "style.txt")
    caption_catalog(tmp_path, shop_model, "--style", "style.txt")
    assert caplog.text.count(STYLE_IGNORED) == 2


@pytest.mark.slow
def test_a_real_server_writes_a_caption(monkeypatch, caplog):
    files = ["*.json", "model.safetensors"]
    folder = hub_snapshot("HuggingFaceTB/SmolLM2-135M-Instruct", "main", files, files)
    port = free_port()
    monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{port}/v1")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_DISABLE_UPDATE_CHECK", "1")
    options = ["--host", "127.0.0.1", "--port", str(port), "--device", "cpu", "--dtype", "float32"]

    def is_up():
        assert process.poll() is None
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([BIN / "transformers", "serve", folder, *options]) as process:
        try:
            wait_until(is_up, 180)
            written = caption(f"openai:{folder},frames=0,max_tokens=40,attempts=1", guard=False)
        finally:
            process.terminate()
    assert "dress" in written.lower()
    assert re.search(r"used [1-9]\d+ prompt tokens and [1-9]\d* completion tokens", caplog.text)


def test_a_closing_offer_is_no_part_of_the_description():
    assert _description_in(Reply("Red dress.\n\nLet me know if you would like any changes!", False)) == "Red dress."
