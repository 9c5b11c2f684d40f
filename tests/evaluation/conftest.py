import pytest

from poet.utils.files import write_json_lines
from tests.support import poet


@pytest.fixture
def empty_path(monkeypatch, tmp_path):
    """A folder that is all of PATH, so that there is no Java unless a test puts one there."""
    monkeypatch.setenv("PATH", str(tmp_path))
    return tmp_path


@pytest.fixture
def poet_score(tmp_path):
    """A function that runs `poet score` on two lists of (id, text), and returns its output."""

    def run_on(predictions, references, *options):
        for name, rows in (("p.jsonl", predictions), ("r.jsonl", references)):
            write_json_lines(tmp_path / name, ({"id": item_id, "caption": text} for item_id, text in rows))
        return poet("score", tmp_path / "p.jsonl", tmp_path / "r.jsonl", *options)

    return run_on
