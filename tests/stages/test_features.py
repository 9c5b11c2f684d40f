"""The features stage on real Ray, with media that cannot be read."""

import os

import pytest
from PIL import Image

from poet.cluster.tasks import CRASHED
from poet.details.detector import Detector
from poet.features.extraction import fill_cache
from poet.features.store import FeatureStore
from poet.stages import curate, details, features, part_media, parts
from poet.utils.files import read_json_lines
from poet.workspace.layout import Workspace
from tests.support import set_params

pytestmark = pytest.mark.slow

TOO_LONG = "one side is more than 16 times the other"
# A sitecustomize.py that ends its process as a faulty decoder would: at once, and with no exception to catch.
CRASH_ON_OPEN = """
import os, signal, sys

def crash(event, arguments):
    if event == "open" and str(arguments[0]).endswith("crash.jpg"):
        os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(crash)
"""


@pytest.fixture
def workspace(bare, tiny_backbone):
    """A workspace whose data set `mine` has three photos, and no catalogue yet."""
    set_params(bare, vision={"backbone": str(tiny_backbone), "frames": 2, "size": 56}, parts={"method": "none"})
    set_params(bare, datasets={"mine": {"catalog": "catalog.csv"}}, filter={"enabled": False})
    set_params(bare, features={"max_failed": 0.25})
    workspace = Workspace(bare)
    raw = workspace.data("mine").raw
    raw.mkdir(parents=True)
    for colour in ("red", "green", "blue"):
        Image.new("RGB", (60, 80), colour).save(raw / f"{colour}.jpg")
    return workspace


def extract(workspace, **training_media):
    """Run the stages up to `features` on these training items, by id, and on one item of each other split."""
    rows = [f"{item_id},{media},A dress.,train" for item_id, media in training_media.items()]
    lines = ["id,media,description,split", *rows, "coat,green.jpg,A coat.,val", "hat,blue.jpg,A hat.,test"]
    (workspace.data("mine").raw / "catalog.csv").write_text("\n".join(lines))
    for stage in (curate, part_media, parts, features):
        stage.run(workspace, "mine")


def test_the_features_stage_names_unread_files_even_from_the_cache(workspace, capsys):
    data = workspace.data("mine")
    listing = data.features / "unread.jsonl"
    Image.new("RGB", (75, 1500), "pink").save(data.raw / "tall.jpg")

    extract(workspace, dress="gone.jpg|red.jpg|tall.jpg")
    output = capsys.readouterr().out
    assert "extracted 3, reused 0, set aside 0" in output
    assert "1 of 3 items are used without some of" in output
    reasons = ["gone.jpg: no such file", f"tall.jpg: {TOO_LONG}"]
    assert list(read_json_lines(listing)) == [{"id": "dress", "unread_media": reasons}]
    assert len(FeatureStore(data.features)["dress"]) == 1

    (data.raw / "tall.jpg").rename(data.raw / "detail.jpg")
    extract(workspace, dress="red.jpg|detail.jpg")
    assert "extracted 0, reused 3" in capsys.readouterr().out
    assert list(read_json_lines(listing)) == [{"id": "dress", "unread_media": [f"detail.jpg: {TOO_LONG}"]}]


def test_a_data_set_may_gain_its_first_media(workspace, monkeypatch):
    monkeypatch.setattr("poet.cluster.tasks.extract_into_cache", fill_cache)  # the other tests cover Ray
    data = workspace.data("mine")
    for media, frames in (("", 0), ("red.jpg", 1)):
        rows = [f"dress,{media},a:b,A dress.,train", "top,,a:c,A top.,train", "coat,green.jpg,a:b,A coat.,val"]
        lines = ["id,media,aspects,description,split", *rows, "hat,,a:b,A hat.,test"]
        (data.raw / "catalog.csv").write_text("\n".join(lines))
        for stage in (curate, part_media, parts, features, details):
            stage.run(workspace, "mine")
        store = FeatureStore(data.features)
        assert [len(store[item_id]) for item_id in ("dress", "top", "coat", "hat")] == [frames, 0, frames, 0]
        assert Detector.is_saved_in(data.detector) == bool(frames)


def test_a_file_that_crashes_the_decoder_is_set_aside_and_the_rest_are_extracted(workspace, monkeypatch, capsys):
    data = workspace.data("mine")
    Image.new("RGB", (60, 80), "black").save(data.raw / "crash.jpg")
    hooks = workspace.root / "hooks"
    hooks.mkdir()
    (hooks / "sitecustomize.py").write_text(CRASH_ON_OPEN)
    monkeypatch.setenv("PYTHONPATH", str(hooks), prepend=os.pathsep)  # for Ray's workers, and not this process
    monkeypatch.setenv("RAY_OVERRIDE_RESOURCES", '{"CPU": 1}')  # so that the good items share the bad one's task
    monkeypatch.setattr("poet.cluster.tasks.RETRIES", 1)  # each try starts a worker, which takes seconds

    extract(workspace, dress="red.jpg", fatal="crash.jpg")

    assert "extracted 3, reused 0, set aside 1" in capsys.readouterr().out
    assert list(read_json_lines(data.failed)) == [{"id": "fatal", "reason": f"crash.jpg: {CRASHED}"}]
    store = FeatureStore(data.features)
    assert [len(store[item_id]) for item_id in ("dress", "coat", "hat")] == [1, 1, 1]
    assert "fatal" not in store
