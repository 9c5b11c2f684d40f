import re
import time

from poet.utils import progress as module
from poet.utils.progress import progress


def test_a_log_gets_whole_lines_with_the_time_left(capsys, monkeypatch):
    monkeypatch.setattr(module, "SECONDS_BETWEEN_LINES", 0.01)
    with progress("extracting", "item", 4000, done=1000) as bar:
        for _ in range(2):
            time.sleep(0.02)
            bar.update(500)
    lines = re.sub(r"\d\d:\d\d", "TIME", capsys.readouterr().err)
    assert lines == (
        "extracting: 1,500 of 4,000 (38%) in TIME, about TIME left\n"
        "extracting: 2,000 of 4,000 (50%) in TIME, about TIME left\n"
    )


def test_short_work_leaves_nothing_in_a_log(capsys):
    assert list(progress("rendering", "video", 3, range(3))) == [0, 1, 2]
    assert capsys.readouterr() == ("", "")
