"""A caption's confidence and doubts reach each interface."""

import io
import json
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from openpyxl import load_workbook
from openpyxl.cell.rich_text import TextBlock
from PIL import Image

from poet import Caption, Captioner, Doubt, PoetError
from poet.inference import catalog_io, catalog_job
from poet.inference.captioner import CaptionResult, LoadOptions
from poet.inference.doubts import mark_doubts
from poet.vision.frames import sample_frames
from tests.inference.test_catalog_job import read
from tests.support import poet
from tests.web.explanations import explained

NOT_CLEAR = "not clear in the photo"
UNFAMILIAR = "no product like this in training"
SURE = Caption("Plain top.", 0.95)
DOUBTED = Caption("=Flared red V-neck <b> dress.", 0.4, (Doubt("red", NOT_CLEAR), Doubt("V-neck", NOT_CLEAR)))
STRANGE = Caption("Boxy jumper.", 0.05, (Doubt("Boxy jumper.", UNFAMILIAR),))
CAPTIONS = {"top": [SURE, DOUBTED], "dress": [DOUBTED], "boots": [STRANGE], "nothing": []}
COLOURS = {"red": (255, 0, 0), "green": (0, 255, 0), "blue": (0, 0, 255)}
CATALOG = """id,media,aspects
1,red.png|green.png|blue.png,type:top
2,clip.gif,type:dress
3,gone.png,type:top
4,blue.png,type:boots
"""


class ScriptedCaptioner(Captioner):
    """Gives the captions of the type that the aspects name."""

    def read_media(self, files):
        return sample_frames(files, 3)

    def generate(self, requests):
        raise AssertionError("an interface must call caption_batch")

    def caption_batch(self, requests):
        chosen = [CAPTIONS[request.aspects[0].value][: request.wishes.candidates] for request in requests]
        return [CaptionResult([caption.text for caption in captions], [], [], captions) for captions in chosen]


@pytest.fixture
def captioner(tmp_path, monkeypatch):
    """Every command uses it, in a folder with a catalogue."""
    monkeypatch.chdir(tmp_path)
    pictures = [Image.new("RGB", (240, 320), colour) for colour in COLOURS.values()]
    for name, picture in zip(COLOURS, pictures, strict=True):
        picture.save(f"{name}.png")
    pictures[0].save("clip.gif", save_all=True, append_images=pictures[1:], duration=500)
    (tmp_path / "c.csv").write_text(CATALOG)
    (tmp_path / "model").mkdir()

    options = LoadOptions("cpu")
    captioner = ScriptedCaptioner(tmp_path / "model", options)
    monkeypatch.setattr("poet.tracking.resolve.open_captioner", lambda *_, **__: captioner)
    for module in ("poet.cli.catalog_captions", "poet.tracking.resolve"):
        monkeypatch.setattr(f"{module}.resolve_model", lambda *_: nullcontext((captioner.folder, options)))
    monkeypatch.setattr(catalog_job, "inspect_model", lambda _: SimpleNamespace(note=""))
    monkeypatch.setattr(catalog_job, "_load_once", lambda _: captioner)
    return captioner


def thumbnails(sheet):
    """The colour of the picture over each row of the column `thumbnail`."""
    column = [cell.value for cell in sheet[1]].index("thumbnail")
    found = {}
    for image in sheet._images:
        assert (image.anchor._from.col, image.width, image.height) == (column, 90, 120)
        pixel = Image.open(io.BytesIO(image._data())).getpixel((0, 0))
        found[image.anchor._from.row] = list(COLOURS)[np.argmax(pixel)]
    return found


@pytest.mark.parametrize(
    ("text", "doubted", "marked"),
    [
        ("Flared red top, red hem.", ["red"], ["red", "red"]),
        ("Long puff sleeves.", ["Long puff", "puff sleeves"], ["Long puff sleeves"]),
        ("蓝色V领长袖连衣裙。", ["长袖", "蓝色"], ["蓝色", "长袖"]),
        ("大V领(深)。", ["领(深)"], ["领(深)"]),
        ("Boxy jumper.", ["Boxy jumper.", "Boxy"], ["Boxy"]),
    ],
)
def test_only_the_doubted_words_are_marked(text, doubted, marked):
    runs = mark_doubts(Caption(text, 0.5, tuple(Doubt(words, NOT_CLEAR) for words in doubted)))
    assert "".join(run.text for run in runs) == text
    assert [run.text for run in runs if run.is_marked] == marked


def test_json_lines_have_the_doubts_of_each_candidate(captioner, tmp_path):
    printed = poet("caption", "c.csv", "--out", "out.jsonl", "--candidates", 2)
    assert printed == "Wrote 3 captions to out.jsonl; 2 need review; 1 row has an `error`\n"
    top, dress, gone, boots = read(tmp_path / "out.jsonl")
    assert [Caption.from_json(row) for row in (top, dress, boots)] == [SURE, DOUBTED, STRANGE]
    assert top["needs_review"] is False and top["doubts"] == []
    assert {name: top[f"{name}_2"] for name in DOUBTED.to_json()} == DOUBTED.to_json()
    assert (dress["confidence_2"], dress["needs_review_2"], dress["doubts_2"]) == (None, None, [])
    assert (gone["confidence"], gone["needs_review"], gone["doubts"]) == (0, True, [])


@pytest.mark.parametrize(("suffix", "separator"), [(".csv", "|"), (".parquet", "|"), (".xlsx", "\n")])
def test_a_table_has_the_doubts_as_text(suffix, separator, captioner, tmp_path):
    poet("caption", "c.csv", "--out", f"out{suffix}")
    rows = read(tmp_path / f"out{suffix}")
    assert [float(row["confidence"]) for row in rows] == [0.95, 0.4, 0, 0.05]
    assert [str(row["needs_review"]) for row in rows] == ["False", "True", "True", "True"]
    both = f"red: {NOT_CLEAR}{separator}V-neck: {NOT_CLEAR}"
    assert [row["doubts"] or "" for row in rows] == ["", both, "", UNFAMILIAR]


@pytest.mark.parametrize("first", [".csv", ".jsonl", ".parquet", ".xlsx"])
@pytest.mark.parametrize("second", [".parquet", ".xlsx"])
def test_the_output_can_be_captioned_again_and_is_still_a_catalogue(first, second, captioner, tmp_path):
    poet("caption", "c.csv", "--out", f"once{first}", "--candidates", 2)
    poet("caption", f"once{first}", "--out", f"twice{second}")
    _, dress, _, _ = read(tmp_path / f"twice{second}")
    assert dress["caption (input)"].lstrip("'") == dress["caption"] == DOUBTED.text
    assert "V-neck" in str(dress["doubts (input)"])
    assert "Wrote 3 captions" in poet("caption", f"twice{second}", "--out", "thrice.jsonl")


def test_a_workbook_marks_doubted_words_and_shows_each_product(captioner):
    poet("caption", "c.csv", "--out", "out.xlsx")
    sheet = load_workbook("out.xlsx", rich_text=True).active
    _, top, dress, _, boots = (cell.value for cell in sheet["D"])
    assert (top, boots) == (SURE.text, STRANGE.text)
    assert [str(run) for run in dress] == ["=Flared ", "red ", "V-neck", " <b> dress."]  # Excel drops a lone space
    assert [isinstance(run, TextBlock) and run.font.b for run in dress] == [False, True, True, False]
    assert [cell.fill.fill_type for cell in sheet["G"][1:]] == [None, "solid", "solid", "solid"]
    assert thumbnails(sheet) == {1: "red", 2: "green", 4: "blue"}


def test_only_the_first_rows_of_a_long_workbook_have_thumbnails(captioner, monkeypatch, caplog):
    monkeypatch.setattr(catalog_io, "MAX_THUMBNAILS", 2)
    monkeypatch.setattr(catalog_job, "MAX_THUMBNAILS", 2)
    poet("caption", "c.csv", "--out", "out.xlsx")
    assert list(thumbnails(load_workbook("out.xlsx").active)) == [1, 2]
    assert "Only the first 2 rows have a thumbnail." in caplog.messages


def test_a_model_that_reads_features_gets_no_thumbnails(captioner, tmp_path):
    captioner.read_media = lambda files: np.zeros((1, 4), np.float16)
    poet("caption", "c.csv", "--out", "out.xlsx")
    assert "thumbnail" not in read(tmp_path / "out.xlsx")[0]


def test_one_products_doubts_stay_off_standard_output(captioner, caplog):
    assert poet("caption", "red.png", "--aspects", "type:top", "--candidates", 2) == f"{SURE.text}\n{DOUBTED.text}\n"
    assert caplog.messages == [
        "Caption 1 has confidence 95% and no doubts.",
        f"Caption 2 has confidence 40% and needs review (red: {NOT_CLEAR} | V-neck: {NOT_CLEAR}).",
    ]


def test_json_is_printed_for_one_product(captioner):
    reply = json.loads(poet("caption", "red.png", "--aspects", "type:top", "--candidates", 2, "--json"))
    assert SURE.to_json().items() <= reply.items()
    assert reply["candidates"] == [SURE.text, DOUBTED.text]
    assert reply["captions"] == [SURE.to_json(), DOUBTED.to_json()]
    with pytest.raises(PoetError, match="--json is for one product"):
        poet("caption", "c.csv", "--out", "out.csv", "--json")


def test_the_explanations_file_holds_the_doubts(captioner, tmp_path):
    poet("explain", "red.png", "--aspects", "type:dress", "--language", "zh")
    assert explained(tmp_path / "explanation.html")["caption"] == DOUBTED.to_json()
    page = (tmp_path / "explanation.html").read_text()
    assert 'data-language="zh"' in page and "V-neck &lt;b&gt; dress." in page and "<b>" not in page


def test_mlflows_model_returns_what_its_signature_says(captioner):
    from poet.tracking.pyfunc import PoetModel
    from poet.tracking.registry import SIGNATURE

    model = PoetModel()
    model.captioner = captioner
    table = model.predict(None, pd.DataFrame({"media": "red.png", "aspects": ["type:dress", "type:nothing"]}))
    assert list(table.columns) == SIGNATURE.outputs.input_names()
    dress, nothing = table.to_dict("records")
    assert dress == DOUBTED.to_json() | {"note": ""}
    assert (nothing["caption"], nothing["needs_review"], nothing["doubts"]) == ("", True, [])
