"""The server's messages in Chinese."""

from poet.web.messages import MESSAGES
from tests.support import ROOT


def test_each_translated_message_is_still_one_that_poet_gives():
    files = [file for file in (ROOT / "poet").rglob("*.py") if file.name != "messages.py"]
    source = "".join(file.read_text(encoding="utf-8") for file in files)
    gone = [english for english in MESSAGES if not all(piece in source for piece in english.split("{}"))]
    assert gone == ["image file is truncated"]  # Pillow's own
